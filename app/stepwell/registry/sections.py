"""The sections of the config file. A key that is not declared here is one that stepwell does not act on."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveInt, field_validator, model_validator

Minutes = Annotated[float, Field(gt=0, allow_inf_nan=False)]

_VARIABLE = re.compile(r"\$\{\{\s*env\.(\w+)\s*\}\}")


class Section(BaseModel):
    model_config = ConfigDict(extra="allow", hide_input_in_errors=True)

    guards: ClassVar[tuple[str, ...]] = ()
    """Keys that protect something. Passing over one of them, or a misspelling of one, would leave it open."""

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, given: Any) -> Any:
        return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _refuse_idle_guards(self) -> Section:
        for key in self.model_extra or ():
            if meant := next((guard for guard in self.guards if _resembles(key.lower(), guard)), None):
                hint = f"Did you mean {meant!r}?" if meant in type(self).model_fields else "Remove it to start."
                raise ValueError(f"stepwell does not act on {key!r}, so it would protect nothing. {hint}")
        return self

    def unknown_keys(self) -> Iterator[str]:
        yield from (key for key in self.model_extra or () if key != "$schema")
        for name, value in self:
            children = {f"{name}.{key}": v for key, v in value.items()} if isinstance(value, dict) else {name: value}
            for prefix, child in children.items():
                if isinstance(child, Section):
                    yield from (f"{prefix}.{key}" for key in child.unknown_keys())


def _resembles(key: str, guard: str) -> bool:
    spelt_out = guard == "auth" and key in ("authentication", "authorization")
    return spelt_out or sorted(key.removesuffix("s")) == sorted(guard.removesuffix("s"))


class Policy(Section):
    """A section in which every key protects something."""

    model_config = ConfigDict(extra="forbid")


class GraphEntry(Section):
    path: str
    description: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given


class Auth(Section):
    path: str


class StoreIndex(Section):
    embed: str
    """`provider:model`, or where to find a function or an `Embeddings` object."""
    dims: PositiveInt | None = None
    fields: list[str] = ["$"]


class StoreTtl(Section):
    default_ttl: Minutes | None = None
    refresh_on_read: bool = True
    sweep_interval_minutes: Minutes = 5


class Store(Section):
    index: StoreIndex | None = None
    ttl: StoreTtl = Field(default_factory=StoreTtl)


class ThreadTtl(Section):
    strategy: Literal["delete", "keep_latest"] = "delete"
    default_ttl: Minutes | None = None
    sweep_interval_minutes: Minutes = 5
    sweep_limit: PositiveInt = 1000


class Checkpointer(Section):
    ttl: ThreadTtl = Field(default_factory=ThreadTtl)


class Cors(Policy):
    """Starlette's options. What is `None` is left to the server's defaults."""

    allow_origins: list[str] | None = None
    allow_origin_regex: str | None = None
    allow_methods: list[str] | None = None
    allow_headers: list[str] | None = None
    allow_credentials: bool = False
    expose_headers: list[str] | None = None
    max_age: int = 600

    @field_validator("allow_origin_regex")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            return re.compile(pattern).pattern
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error


class HeaderFilter(Policy):
    """Header names, in which `*` stands for any text."""

    includes: list[str] = Field(default=[], validation_alias=AliasChoices("includes", "include"))
    excludes: list[str] = Field(default=[], validation_alias=AliasChoices("excludes", "exclude"))


class Http(Section):
    app: str | None = None
    cors: Cors = Field(default_factory=Cors)
    mount_prefix: str = ""
    """Empty, or with a slash at the start and none at the end."""
    configurable_headers: HeaderFilter = Field(default_factory=HeaderFilter)
    enable_custom_route_auth: bool = False
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_meta: bool = False
    disable_webhooks: bool = False
    # There are no routes for generative UI, MCP or A2A, so these always hold.
    disable_ui: bool = False
    disable_mcp: bool = False
    disable_a2a: bool = False

    guards = ("auth", "cors")

    @field_validator("mount_prefix")
    @classmethod
    def _one_leading_slash(cls, prefix: str) -> str:
        return f"/{prefix.strip('/')}".rstrip("/")

    @model_validator(mode="after")
    def _refuse_unknown_switches(self) -> Http:
        if switches := [key for key in self.model_extra or () if key.startswith("disable")]:
            known = ", ".join(name for name in Http.model_fields if name.startswith("disable"))
            raise ValueError(f"stepwell does not act on {switches[0]!r}, so it would disable nothing. It has {known}.")
        return self


class WebhookUrls(Policy):
    require_https: bool = False
    allowed_domains: list[str] | None = None
    allowed_ports: list[int] | None = None
    max_url_length: PositiveInt = 4096
    disable_loopback: bool = True
    disable_private_ips: bool = True


class Webhooks(Policy):
    headers: dict[str, str] = Field(default={}, repr=False)
    """In a loaded project, `${{ env.NAME }}` has been filled in."""
    env_prefix: str = "LG_WEBHOOK_"
    url: WebhookUrls = Field(default_factory=WebhookUrls)

    def fill_in(self, environment: Mapping[str, str]) -> None:
        def value_of(variable: re.Match[str]) -> str:
            name = variable[1]
            if not name.startswith(self.env_prefix):
                raise ValueError(f"webhooks.headers uses {name}, which lacks the env_prefix {self.env_prefix!r}.")
            if name not in environment:
                raise ValueError(f"webhooks.headers uses the environment variable {name}, which is not set.")
            return environment[name]

        self.headers = {header: _VARIABLE.sub(value_of, text) for header, text in self.headers.items()}


class RecursionLimit(Policy):
    default: PositiveInt = 25
    max: PositiveInt = 100_000

    def fill_in(self, environment: Mapping[str, str]) -> None:
        """Afterwards, `default` is in `model_fields_set` only if the operator chose it."""
        text = environment.get("STEPWELL_RECURSION_LIMIT", "").strip()
        if text and "default" not in self.model_fields_set:
            if not text.isdecimal() or int(text) < 1:
                raise ValueError(f"STEPWELL_RECURSION_LIMIT must be a positive integer, not {text!r}.")
            self.default = int(text)
        if self.default > self.max:
            raise ValueError(
                f"The default recursion_limit, {self.default}, is above its max, {self.max}. Lower it too."
            )
