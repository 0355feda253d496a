"""What an operator sees of an attempt: its ids on log lines, its spans, and errors free of its secrets."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

from opentelemetry import trace

from stepwell.engine.host import Namespace
from stepwell.errors import GraphBubbleUp
from stepwell.registry.secrets import Redactor
from stepwell.runs import wire
from stepwell.runs.records import Json, Run
from stepwell.runs.request import RunRequest

current_run: ContextVar[Run | None] = ContextVar("stepwell_run", default=None)
_tracer = trace.get_tracer("stepwell")


class Observer:
    def __init__(self, run: Run, request: RunRequest, secret_keys: Collection[str]) -> None:
        self._run = run
        self._redactor = Redactor([request.config, request.context, request.user], secret_keys)
        self._traced = not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)

    def attempt(self) -> AbstractContextManager[object]:
        """Enter it in the attempt's own task."""
        run = self._run
        current_run.set(run)
        names = {"graph_id": run.graph_id, "thread_id": run.thread_id, "run_id": run.id, "attempt": run.attempt}
        return self._watched(f"run {run.graph_id}", names) if self._needed else nullcontext()

    @property
    def around_task(self) -> Callable[[str, Namespace, int], AbstractContextManager[object]] | None:
        """None when there is nothing to do, which lets the engine take its shortest path."""
        return self._task if self._needed else None

    def describe(self, error: BaseException) -> Json:
        described = wire.describe(error)
        return {**described, "message": self._redactor.text(described["message"])}

    @property
    def _needed(self) -> bool:
        return self._traced or bool(self._redactor.secrets)

    def _task(self, node: str, ns: Namespace, step: int) -> AbstractContextManager[object]:
        return self._watched(f"node {node}", {"node": node, "namespace": "|".join(ns), "step": step})

    @contextmanager
    def _watched(self, name: str, names: Json) -> Iterator[None]:
        attributes = {f"stepwell.{key}": value for key, value in names.items()}
        with _tracer.start_as_current_span(
            name, attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                yield
            except GraphBubbleUp:
                raise  # A pause is not a failure.
            except Exception as error:
                self._redactor.scrub(error)
                span.set_status(trace.StatusCode.ERROR, "{error}: {message}".format_map(self.describe(error)))
                raise
