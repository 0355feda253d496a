"""`create_agent`: a model, its tools and their middleware, laid out as a graph."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import SystemMessage
from langchain_core.tools import BaseTool

from stepwell.agents.hooks import Hook, HookNode, find_hooks, wrap_tool
from stepwell.agents.middleware.base import HOOKS, AgentMiddleware, Middleware
from stepwell.agents.model_node import ModelNode
from stepwell.agents.models import resolve_model
from stepwell.agents.routing import Route, Routes
from stepwell.agents.state import merge_schemas
from stepwell.agents.structured_output import as_strategy
from stepwell.cache.base import BaseCache
from stepwell.constants import END, START
from stepwell.engine.concurrency import finish
from stepwell.graph.node import Dual
from stepwell.graph.state import CompiledStateGraph, StateGraph
from stepwell.prebuilt.calling import AWAITING, BLOCKING, Logic
from stepwell.prebuilt.tool_node import ToolNode
from stepwell.runtime import Runtime
from stepwell.store.base import BaseStore
from stepwell.types import Checkpointer

RECURSION_LIMIT = 9999

_Hooks = Mapping[str, Sequence[Hook]]
_Router = Callable[[Any], Route]


def create_agent(
    model: str | BaseChatModel,
    tools: Sequence[BaseTool | Callable[..., Any] | dict[str, Any]] | None = None,
    *,
    system_prompt: str | SystemMessage | None = None,
    middleware: Sequence[Middleware] = (),
    response_format: Any = None,
    state_schema: type | None = None,
    context_schema: type | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    interrupt_before: list[str] | None = None,
    interrupt_after: list[str] | None = None,
    debug: bool = False,
    name: str | None = None,
    cache: BaseCache | None = None,
) -> CompiledStateGraph[Any, Any, Any, Any]:
    """Build a graph that calls the model, runs the tools it asks for, and repeats until it has an answer.

    A dict among `tools` describes a tool that the provider runs. `response_format` is a schema or a strategy from
    `structured_output`; the value is returned under `structured_response`. The rest go to `StateGraph.compile`.
    """
    _check(middleware)
    hooks = {hook: find_hooks(middleware, hook) for hook in HOOKS}
    schemas = merge_schemas([each.state_schema for each in middleware], state_schema)
    all_tools = [*(tool for each in middleware for tool in each.tools), *(tools or ())]
    local_tools = [tool for tool in all_tools if not isinstance(tool, dict)]
    tool_node = _AgentTools(local_tools, hooks["wrap_tool_call"], schemas.public_keys)
    layout = _Layout.of(hooks)
    model_node = ModelNode(
        model=resolve_model(model),
        name=name,
        system_message=SystemMessage(system_prompt) if isinstance(system_prompt, str) else system_prompt,
        tools=[*tool_node.tools_by_name.values(), *(tool for tool in all_tools if isinstance(tool, dict))],
        runnable_tools=None if hooks["wrap_tool_call"] else tool_node.tools_by_name,
        response_format=as_strategy(response_format),
        wrappers=hooks["wrap_model_call"],
        steps_for_another_round=layout.steps_for_another_round,
    )
    builder = StateGraph(schemas.state, context_schema, input_schema=schemas.input, output_schema=schemas.output)
    _add_nodes(builder, hooks, model_node, tool_node if local_tools or hooks["wrap_tool_call"] else None)
    _add_edges(builder, layout, hooks, [tool.name for tool in tool_node.tools_by_name.values() if tool.return_direct])
    graph = builder.compile(
        checkpointer,
        store=store,
        interrupt_before=interrupt_before,
        interrupt_after=interrupt_after,
        debug=debug,
        name=name,
        cache=cache,
    )
    return graph.with_config({"recursion_limit": RECURSION_LIMIT, "metadata": {"lc_agent_name": name} if name else {}})


def _check(middleware: Sequence[Middleware]) -> None:
    for each in middleware:
        if not isinstance(each, AgentMiddleware):
            raise TypeError(f"Middleware must be an instance of stepwell's AgentMiddleware, not {each!r}.")
    if repeated := [name for name, count in Counter(each.name for each in middleware).items() if count > 1]:
        raise AssertionError(f"Each middleware needs a name of its own, but there are duplicates of {repeated}.")


class _AgentTools(ToolNode):
    def __init__(self, tools: Sequence[Any], wrappers: Sequence[Hook], public_keys: Collection[str]) -> None:
        super().__init__(
            tools,
            wrap_tool_call=BLOCKING.expose(partial(wrap_tool, wrappers, BLOCKING)),
            awrap_tool_call=partial(wrap_tool, wrappers, AWAITING),
        )
        self._public_keys = public_keys

    def public_keys(self) -> Collection[str]:
        return self._public_keys


@dataclass(frozen=True)
class _Layout:
    """The names of an agent's nodes, in the order they run: `opening`, `loop` for each reply, then `closing`."""

    opening: list[str]
    loop: list[str]
    closing: list[str]

    @classmethod
    def of(cls, hooks: _Hooks) -> _Layout:
        names = {kind: [hook.name for hook in found] for kind, found in hooks.items()}
        loop = [*names["before_model"], "model", *reversed(names["after_model"])]
        return cls(names["before_agent"], loop, names["after_agent"][::-1])

    @property
    def steps_for_another_round(self) -> int:
        """From just after the model: the rest of this loop, the tools, one whole loop, and the closing."""
        return len(self.loop[self.loop.index("model") + 1 :]) + 1 + len(self.loop) + len(self.closing)


def _add_nodes(
    builder: StateGraph[Any, Any, Any, Any], hooks: _Hooks, model: ModelNode, tools: ToolNode | None
) -> None:
    builder.add_node("model", _node(model))
    if tools is not None:
        builder.add_node("tools", tools)
    # A turn that jumps past the model must not return the structured response of the turn before.
    reset = {"structured_response": None} if model.response_format else {}
    for kind in ("before_agent", "before_model", "after_model", "after_agent"):
        for hook in hooks[kind]:
            node = HookNode(hook, on_skipping_model=reset if kind.startswith("before") else {})
            builder.add_node(hook.name, _node(node), trace_policy=hook.middleware.trace_policy)


def _node(logic: Logic[Any]) -> Dual:
    def sync(state: Any, runtime: Runtime[Any]) -> Any:
        return finish(logic(BLOCKING, state, runtime))

    async def async_(state: Any, runtime: Runtime[Any]) -> Any:
        return await logic(AWAITING, state, runtime)

    return Dual(sync, async_)


def _add_edges(builder: StateGraph[Any, Any, Any, Any], layout: _Layout, hooks: _Hooks, direct: list[str]) -> None:
    tools = ["tools"] if "tools" in builder.nodes else []
    routes = Routes(layout.loop[0], [*layout.closing, END][0], "tools" if tools else None, frozenset(direct))
    jumps = {hook.name: hook.jumps for found in hooks.values() for hook in found}
    jumps["model"] = [target for hook in hooks["wrap_model_call"] for target in hook.jumps]

    def connect(source: str, onward: _Router, targets: list[str]) -> None:
        end = END if source in layout.closing else routes.end
        places = {"end": [end], "model": [routes.model], "tools": [*tools, routes.model]}
        targets = [*targets, *(place for jump in jumps.get(source, ()) for place in places[jump])]
        router = (lambda state: routes.jump(state, end) or onward(state)) if jumps.get(source) else onward
        builder.add_conditional_edges(source, _inline(router), list(dict.fromkeys(targets)))

    for source, target in [*pairwise([START, *layout.opening, *layout.loop]), *pairwise([*layout.closing, END])]:
        if jumps.get(source):
            connect(source, partial(lambda target, _: target, target), [target])
        else:
            builder.add_edge(source, target)
    connect(layout.loop[-1], routes.after_model, [*tools, routes.model, routes.end])
    if tools:
        connect("tools", routes.after_tools, [routes.model, routes.end])


def _inline(router: _Router) -> Dual:
    """These routers never block, so the async API need not give them a thread."""

    async def async_(state: Any) -> Route:
        return router(state)

    return Dual(lambda state: router(state), async_)
