"""What an operator may set. Each field is also a `STEPWELL_*` environment variable."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


CommaList = Annotated[list[str], NoDecode, BeforeValidator(_split)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STEPWELL_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    config: Path | None = None
    graphs: CommaList = []
    host: str = "127.0.0.1"
    port: int = Field(default=2024, ge=0, le=65535)
    database_url: str | None = Field(default=None, repr=False)
    pool_size: PositiveInt = 10
    workers: PositiveInt = 1
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    log_format: Literal["auto", "text", "json"] = "auto"

    api_keys: CommaList = Field(default=[], repr=False)
    no_auth: bool = False
    allowed_hosts: CommaList = []

    max_body_bytes: PositiveInt = 25 << 20
    max_json_depth: int = Field(default=100, ge=8, le=200)
    max_metadata_bytes: PositiveInt = 64 << 10
    max_page_size: PositiveInt = 1000
    max_batch_size: PositiveInt = 1000
    max_tasks_per_step: PositiveInt = 100_000
    max_state_bytes: PositiveInt = 256 << 20
    max_running: NonNegativeInt = 10_000
    """Runs that one process executes at once. With 0 it leaves them all to other processes."""
    max_queued: PositiveInt = 100_000
    max_queued_per_thread: PositiveInt = 1000
    max_run_seconds: PositiveFloat = 24 * 3600
    max_crashes: PositiveInt = 4

    event_ttl_seconds: PositiveFloat = 3600
    lease_seconds: PositiveFloat = 5
    drain_seconds: PositiveFloat = 25
    heartbeat_seconds: PositiveFloat = 5
