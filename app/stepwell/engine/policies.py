"""What may surround a call of a node or a `@task`. From the outside in: cache, retries, trace, timeout."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from stepwell.constants import CONF
from stepwell.engine.agenda import digest
from stepwell.engine.concurrency import Work
from stepwell.engine.copying import detach
from stepwell.engine.program import Node
from stepwell.engine.scope import Scope
from stepwell.engine.tracing import Observer, Span
from stepwell.errors import GraphBubbleUp, NodeTimeoutError, is_invalid_resume
from stepwell.types import RetryPolicy, TimeoutPolicy, TracePolicy

logger = logging.getLogger("stepwell.engine")

Attempt = Callable[[Scope, Any], Work[Any]]


def cache_namespace(node: Node) -> tuple[str, ...]:
    target = node.action and node.action.target
    owner = target if hasattr(target, "__qualname__") else type(target)
    return "stepwell", f"{owner.__module__}.{getattr(owner, '__qualname__', '')}", node.name


async def supervise(scope: Scope, node: Node, value: Any, attempt: Attempt) -> Any:
    cache = scope.run.settings.cache
    if node.cache is None or cache is None:
        return await _retrying(scope, node, value, attempt)
    raw = node.cache.key_func(value)
    key = cache_namespace(node), digest(raw.hex() if isinstance(raw, bytes) else raw)
    found = cache.get([key]) if scope.blocking else await cache.aget([key])
    if key in found:
        scope.cached = True
        return found[key]
    outcome = await _retrying(scope, node, value, attempt)
    entry = {key: (outcome, node.cache.ttl)}
    cache.set(entry) if scope.blocking else await cache.aset(entry)
    return outcome


async def _retrying(first: Scope, node: Node, value: Any, attempt: Attempt) -> Any:
    if node.timeout:
        attempt = partial(_timed, node.timeout, attempt)
    first.started_at, count = time.time(), 1
    while True:
        scope = first.again(count)
        scope.enter()
        try:
            given = detach(value) if node.retry else value
            if scope.run.span:
                return await traced(scope, node.name, given, attempt, node.trace)
            return await attempt(scope, given)
        except Exception as error:
            policy = next((policy for policy in node.retry if _matches(policy, error)), None)
            if policy is None or count >= policy.max_attempts or scope.run.root.closed:
                raise
            delay = min(policy.max_interval, policy.initial_interval * policy.backoff_factor ** min(count - 1, 64))
            delay += random.random() if policy.jitter else 0
            logger.info("Retrying %r in %.2f seconds, after attempt %d raised %r.", node.name, delay, count, error)
        time.sleep(delay) if scope.blocking else await asyncio.sleep(delay)
        count += 1


def _matches(policy: RetryPolicy, error: Exception) -> bool:
    if isinstance(error, GraphBubbleUp) or is_invalid_resume(error):
        return False
    rule: Any = policy.retry_on
    if isinstance(rule, type):
        return isinstance(error, rule)
    return bool(rule(error)) if callable(rule) else isinstance(error, tuple(rule))


async def traced(scope: Scope, name: str, value: Any, attempt: Attempt, policy: TracePolicy | None = None) -> Any:
    run, policy = scope.run, policy or TracePolicy()
    assert run.span is not None
    callbacks = scope.span.child() if scope.span else run.span.child(f"graph:step:{run.step}")
    config = {"callbacks": callbacks, "metadata": scope.metadata(), CONF: {}}
    inputs = policy.process_inputs(value) if policy.process_inputs else value
    span = scope.span = await Span.start(config, name, inputs, scope.blocking)
    scope.forget_config()
    try:
        outcome = await attempt(scope, value)
    except BaseException as error:
        await span.fail(error)
        raise
    output = policy.process_outputs(scope.result) if policy.process_outputs else scope.result
    if name == scope.node.name:
        await span.stream(output)
    await span.end(output)
    return outcome


class _Watch(Observer):
    """Counts whatever a node's models, tools and chains report as a sign of life."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def _heard(self, *args: Any, **kwargs: Any) -> None:
        self._scope.heartbeat()

    on_chat_model_start = on_llm_start = on_llm_new_token = on_llm_end = _heard
    on_tool_start = on_tool_end = on_chain_start = on_chain_end = on_retriever_end = on_custom_event = _heard


async def _timed(policy: TimeoutPolicy, attempt: Attempt, scope: Scope, value: Any) -> Any:
    if scope.blocking or not (scope.node.action and scope.node.action.async_):
        raise ValueError(f"{scope.node.name!r} has a timeout, which needs an async function and the async API.")
    loop = asyncio.get_running_loop()
    run_limit, idle_limit = policy.seconds()
    began = heard = loop.time()
    timer: asyncio.TimerHandle
    kind: Literal["run", "idle"]

    def beat() -> None:
        nonlocal heard
        heard = loop.time()

    def deadline() -> tuple[float, Literal["run", "idle"]]:
        never = float("inf")
        by_run, by_idle = began + (run_limit or never), heard + (idle_limit or never)
        return (by_run, "run") if by_run <= by_idle else (by_idle, "idle")

    def check() -> None:
        nonlocal timer, kind
        when, kind = deadline()
        if when > loop.time():
            timer = loop.call_at(when, check)
        else:
            timeout.reschedule(when)

    scope.beat = beat
    if idle_limit and policy.refresh_on == "auto":
        scope.watch = _Watch(scope)
    when, kind = deadline()
    timer = loop.call_at(when, check)
    try:
        async with asyncio.timeout(None) as timeout:
            return await attempt(scope, value)
    except TimeoutError:
        if not timeout.expired():
            raise
        elapsed = loop.time() - began
        raise NodeTimeoutError(
            scope.node.name, elapsed, kind=kind, idle_timeout=idle_limit, run_timeout=run_limit
        ) from None
    finally:
        timer.cancel()
