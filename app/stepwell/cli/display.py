"""How `stepwell run` shows a run: for a person, or as lines of JSON."""

import json
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TextIO

from pydantic import ValidationError
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from stepwell.engine.host import Namespace, RunResult
from stepwell.registry.loading import describe_failure
from stepwell.runs import wire
from stepwell.types import Interrupt, StreamMode

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
LIVE_CHARACTERS = 600


class Display(ABC):
    """A run's listener, which is also told how each turn ends."""

    modes: Sequence[StreamMode]

    def __init__(self, results: TextIO) -> None:
        self._results = results

    def running(self) -> AbstractContextManager[object]:
        return nullcontext()

    def values(self, ns: Namespace, values: Any, interrupts: tuple[Interrupt, ...], checkpoint_id: str | None) -> None:
        self.chunk("values", ns, values)

    @abstractmethod
    def chunk(self, mode: str, ns: Namespace, data: Any) -> None: ...

    @abstractmethod
    def question(self, asked: Interrupt) -> None: ...

    @abstractmethod
    def rejected(self, error: ValidationError) -> None: ...

    @abstractmethod
    def breakpoint(self, before: Sequence[str]) -> None: ...

    @abstractmethod
    def waiting(self, result: RunResult) -> None: ...

    @abstractmethod
    def failed(self, error: Exception) -> None: ...

    @abstractmethod
    def finished(self, output: Any) -> None: ...


class JsonLines(Display):
    modes = ("updates", "messages", "custom")

    def chunk(self, mode: str, ns: Namespace, data: Any) -> None:
        self._results.write(json.dumps(wire.plain({"event": mode, "ns": ns, "data": data})) + "\n")
        self._results.flush()

    def question(self, asked: Interrupt) -> None:
        self.chunk("question", (), asked)

    def rejected(self, error: ValidationError) -> None:
        self.chunk("rejected", (), error)

    def breakpoint(self, before: Sequence[str]) -> None:
        self.chunk("breakpoint", (), before)

    def waiting(self, result: RunResult) -> None:
        self.chunk("waiting", (), result.output)

    def failed(self, error: Exception) -> None:
        self.chunk("error", (), error)

    def finished(self, output: Any) -> None:
        self.chunk("result", (), output)


class Progress(Display):
    """Progress goes to standard error, so that the result can be piped."""

    modes = ("tasks", "messages", "custom")

    def __init__(self, results: TextIO) -> None:
        super().__init__(results)
        self._console = Console(stderr=True, highlight=False)
        self._spinner = Spinner("dots", style="cyan")
        self._lock = threading.Lock()
        self._started: dict[str, tuple[str, float]] = {}
        self._tokens = ""

    def running(self) -> AbstractContextManager[object]:
        self._started, self._tokens = {}, ""
        return Live(console=self._console, get_renderable=self._now, transient=True, refresh_per_second=15)

    def chunk(self, mode: str, ns: Namespace, data: Any) -> None:
        if mode == "messages":
            self._tokens = (self._tokens + getattr(data[0], "text", ""))[-LIVE_CHARACTERS:]
        elif mode == "custom":
            self._line(_text("  ", "", _compact(data), "dim"))
        elif "input" in data:
            with self._lock:
                name = " > ".join([*(part.partition(":")[0] for part in ns), data["name"]])
                self._started[data["id"]] = name, time.perf_counter()
        else:
            self._task_ended(data)

    def _task_ended(self, task: dict[str, Any]) -> None:
        with self._lock:
            name, start = self._started.pop(task["id"], (task["name"], time.perf_counter()))
        self._tokens = ""
        if task["interrupts"]:
            return
        mark, style = ("x", "red") if task["error"] else ("+", "green")
        update = wire.plain(task["result"])
        messages = update.pop("messages") if isinstance(update, dict) and "messages" in update else []
        summary = _compact(update) if update else ""
        self._line(_text(f"{mark} {name}", style, f"  {time.perf_counter() - start:.2f}s  {summary}".rstrip(), "dim"))
        # A subgraph returns its whole conversation, of which only the end is news.
        for message in messages[-1:] if isinstance(messages, list) else [messages]:
            self._console.print(_text("", "", _said(message), ""))

    def _now(self) -> RenderableType:
        with self._lock:
            self._spinner.text = _text(", ".join(name for name, _ in self._started.values()), "cyan", "", "")
        return Group(self._spinner, _text("", "", self._tokens, "")) if self._tokens else self._spinner

    def _line(self, text: Text) -> None:
        self._console.print(text, no_wrap=True, overflow="ellipsis")

    def _say(self, mark: str, style: str, text: str) -> None:
        self._console.print(_text(mark, style, text, ""), soft_wrap=True)

    def question(self, asked: Interrupt) -> None:
        self._say("? ", "bold yellow", asked.value if isinstance(asked.value, str) else _pretty(asked.value))

    def rejected(self, error: ValidationError) -> None:
        problems = (" ".join([*map(str, each["loc"]), each["msg"]]) for each in error.errors())
        self._say("x ", "red", "; ".join(problems))

    def breakpoint(self, before: Sequence[str]) -> None:
        self._say("? ", "bold yellow", f"Paused before {', '.join(before)}.")

    def waiting(self, result: RunResult) -> None:
        self._say("stepwell: ", "", f"The input ended while {', '.join(result.next)} was waiting.")
        self.finished(result.output)

    def failed(self, error: Exception) -> None:
        self._say("stepwell: ", "", f"The run failed. {describe_failure(error)}")

    def finished(self, output: Any) -> None:
        print(_CONTROL.sub(lambda found: json.dumps(found[0])[1:-1], _pretty(output)), file=self._results)


def _text(first: str, first_style: str, second: str, second_style: str) -> Text:
    """A model's or a user's text is neither markup nor terminal codes."""
    return Text.assemble((_CONTROL.sub("?", first), first_style), (_CONTROL.sub("?", second), second_style))


def _compact(value: Any) -> str:
    return json.dumps(wire.plain(value), ensure_ascii=False)


def _pretty(value: Any) -> str:
    return json.dumps(wire.plain(value), ensure_ascii=False, indent=2)


def _said(message: Any) -> str:
    if not isinstance(message, dict):
        return message if isinstance(message, str) else _compact(message)
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(block.get("text", "") if isinstance(block, dict) else str(block) for block in content)
    calls = [f"{call['name']}({_compact(call['args'])})" for call in message.get("tool_calls", ())]
    return "\n".join(filter(None, [str(content), *calls]))
