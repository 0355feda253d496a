"""What a run was asked to do, and how that becomes a graph's arguments."""

from typing import Any, Literal

import msgspec
from langchain_core.runnables import RunnableConfig

from stepwell.runs.access import User
from stepwell.runs.errors import Invalid
from stepwell.runs.records import Assistant, Json, Run, Thread
from stepwell.types import Command, Durability, Send

Strategy = Literal["enqueue", "reject", "interrupt", "rollback"]
SERVER_KEYS = {"thread_id", "run_id", "assistant_id", "graph_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map"}
SERVER_PREFIXES = ("__", "langgraph_auth_")
NO_USER: Json = {"langgraph_auth_user": None, "langgraph_auth_user_id": None, "langgraph_auth_permissions": ()}


class RunRequest(msgspec.Struct):
    """All JSON. Once admitted it includes what the assistant and the thread contribute."""

    input: Any = None
    command: Json | None = None
    config: Json = {}
    context: Any = None
    metadata: Json = {}
    checkpoint_id: str | None = None
    checkpoint_ns: str = ""
    checkpoint_map: Json | None = None
    limit_source: str | None = None
    interrupt_before: list[str] | Literal["*"] | None = None
    interrupt_after: list[str] | Literal["*"] | None = None
    stream_mode: list[str] = msgspec.field(default_factory=lambda: ["values"])
    subgraphs: bool = False
    resumable: bool = False
    multitask_strategy: Strategy = "enqueue"
    after_seconds: float = 0
    durability: Durability = "async"
    webhook: str | None = None
    user: Json | None = None

    @property
    def resumes(self) -> bool:
        return self.command is not None and "resume" in self.command

    def given(self) -> Json:
        """The fields that differ from their defaults."""
        values = zip(self.__struct_fields__, msgspec.structs.astuple(self), _DEFAULTS, strict=True)
        return {name: value for name, value, default in values if value != default}

    def inherit(self, assistant: Assistant, thread: Thread) -> RunRequest:
        configurable = {**assistant.config.get("configurable", {}), **self.config.get("configurable", {})}
        config = {**assistant.config, **self.config}
        if configurable:
            config["configurable"] = configurable
        source = "the request" if "recursion_limit" in self.config else "the assistant"
        context = self.context
        if isinstance(context, dict | None):
            # Older clients put a run's context in `configurable`, which must still beat the assistant's.
            overridden = self.config.get("configurable", {})
            inherited = {key: overridden.get(key, value) for key, value in assistant.context.items()}
            context = {**inherited, **(context or {})} or None
        if isinstance(self.context, dict):
            configurable.update({key: value for key, value in self.context.items() if key in configurable})
        names = {"graph_id": assistant.graph_id, "assistant_id": assistant.id}
        return msgspec.structs.replace(
            self,
            config=config,
            context=context,
            metadata={**assistant.metadata, **thread.metadata, **self.metadata, **names},
            limit_source=source if "recursion_limit" in config else None,
        )

    def engine_modes(self) -> list[Any]:
        modes = {mode.removesuffix("-tuple") for mode in self.stream_mode}
        # These modes repeat the state, which the log can store as a reference only beside its `values` event.
        return sorted(modes | {"values"} if modes & {"tasks", "checkpoints", "debug"} else modes)

    def graph_input(self) -> Any:
        return self.input if self.command is None else to_command(self.command)

    def graph_config(self, run: Run) -> RunnableConfig:
        """`context` and `configurable` mirror each other, so that graphs written for either get both."""
        names = {"thread_id": run.thread_id, "run_id": run.id, "assistant_id": run.assistant_id}
        names["graph_id"] = run.graph_id
        context = clients_keys(self.context) if isinstance(self.context, dict) else {}
        configurable = {**context, **self.config.get("configurable", {}), **names}
        configurable |= NO_USER if self.user is None else User(self.user).configurable()
        if not run.consumed:
            address = {key: getattr(self, key) for key in ("checkpoint_id", "checkpoint_ns", "checkpoint_map")}
            configurable.update({key: value for key, value in address.items() if value})
        config: Any = {**self.config, "configurable": configurable}
        config["metadata"] = {**clients_keys({**self.config.get("metadata", {}), **self.metadata}), **names}
        return config  # type: ignore[no-any-return]


_DEFAULTS = msgspec.structs.astuple(RunRequest())


def to_command(command: Json) -> Command[Any]:
    goto = [to if isinstance(to, str) else Send(to["node"], to["input"]) for to in command.get("goto", ())]
    return Command(**{**command, "goto": goto})


def clients_keys(configurable: Json) -> Json:
    """Without the keys that only the server may set."""
    return {
        key: value
        for key, value in configurable.items()
        if key not in SERVER_KEYS and not key.startswith(SERVER_PREFIXES)
    }


def clean_config(config: Json, max_steps: int, recursion_limit: Any = None) -> Json:
    """A client's config, checked. `recursion_limit` is the one given beside it, if any."""
    configurable = config.get("configurable") or {}
    if "recursion_limit" in configurable:
        raise Invalid("recursion_limit belongs at the top of the body or in config, not in config.configurable")
    limits = [limit for limit in (recursion_limit, config.get("recursion_limit")) if limit is not None]
    for limit in limits:
        if type(limit) is not int or not 1 <= limit <= max_steps:
            raise Invalid(f"recursion_limit must be an integer from 1 to {max_steps}, not {limit!r:.40}")
    if len(set(limits)) > 1:
        raise Invalid(f"recursion_limit is given twice, as {limits[0]} and as {limits[1]}")
    known = ("tags", "metadata", "run_name", "max_concurrency")
    cleaned = {key: config[key] for key in known if config.get(key) is not None}
    others = {key: value for key, value in config.items() if key not in (*known, "configurable", "recursion_limit")}
    if configurable := clients_keys({**others, **configurable}):
        cleaned["configurable"] = configurable
    if limits:
        cleaned["recursion_limit"] = limits[0]
    return cleaned
