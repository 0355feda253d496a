"""A graph's run from start to finish, with the person at the terminal answering its questions."""

import asyncio
import json
import sys
import uuid
from typing import Any

from langchain_core.runnables import RunnableConfig
from pydantic import ValidationError

from stepwell.checkpoint.sql import SqlSaver
from stepwell.cli.display import Display
from stepwell.engine.host import Host, RunResult
from stepwell.registry.project import Project
from stepwell.runs.server import Server
from stepwell.runtime import ServerInfo
from stepwell.settings import Settings
from stepwell.types import Command, Interrupt

FINISHED, FAILED, WAITING = 0, 1, 3
_YES_OR_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


class TerminalRun:
    def __init__(
        self, graph_id: str, project: Project, settings: Settings, display: Display, context: Any, limit: int | None
    ) -> None:
        self._services = Server(project, settings.model_copy(update={"database_url": ":memory:"})).services
        self._graph_id, self._display, self._context, self._limit = graph_id, display, context, limit
        self._thread_id = str(uuid.uuid4())

    def play(self, given: Any) -> int:
        """The exit code. Questions are asked between turns of the event loop, so that Ctrl-C works at the prompt."""
        with asyncio.Runner() as runner:
            runner.run(self._services.database.migrate())
            try:
                result = runner.run(self._turn(given))
                while result.next:
                    asked = [each for task in result.interrupts.values() for each in task]
                    try:
                        reply = self._ask(asked, result)
                    except EOFError:
                        self._display.waiting(result)
                        return WAITING
                    result = runner.run(self._resume(reply, asked, result))
            except Exception as error:
                self._display.failed(error)
                return FAILED
            finally:
                runner.run(self._services.database.close())
        self._display.finished(result.output)
        return FINISHED

    def _ask(self, asked: list[Interrupt], paused: RunResult) -> Command[Any] | None:
        if not asked:
            self._display.breakpoint(paused.next)
            _read_line("Press Enter to continue. ")
            return None
        # One at a time, because an answer may be rejected, or may make the other questions needless.
        question = asked[0]
        self._display.question(question)
        kind = (question.response_schema or {}).get("type")
        return Command(resume={question.id: _as_answer(_read_line("[y/n] " if kind == "boolean" else "> "), kind)})

    async def _resume(self, reply: Command[Any] | None, asked: list[Interrupt], paused: RunResult) -> RunResult:
        try:
            return await self._turn(reply)
        except ValidationError as error:
            async with self._services.open_graph(self._graph_id, "threads.read", self._config()) as graph:
                still_open = [each.id for each in (await graph.aget_state(self._config())).interrupts]
            if not asked or asked[0].id not in still_open:
                raise
            self._display.rejected(error)
            return paused

    async def _turn(self, given: Any) -> RunResult:
        services, config = self._services, self._config()
        saver = SqlSaver(services.database)
        async with services.open_graph(
            self._graph_id, "threads.create_run", config, saver, context=self._context
        ) as graph:
            source = None
            if limit := (self._limit, "--recursion-limit") if self._limit else services.default_limit(graph):
                config["recursion_limit"], source = limit
            info = ServerInfo(services.default_assistants[self._graph_id], self._graph_id)
            host = Host(self._display, info, limit_source=source, limit_is_default=not self._limit)
            with self._display.running():
                return await graph.arun(
                    given, config, host=host, context=self._context, stream_mode=self._display.modes, subgraphs=True
                )

    def _config(self) -> RunnableConfig:
        names = {"thread_id": self._thread_id, "graph_id": self._graph_id, "run_id": str(uuid.uuid4())}
        return {"configurable": {**(self._context if isinstance(self._context, dict) else {}), **names}}


def _read_line(prompt: str) -> str:
    print(prompt, end="", file=sys.stderr, flush=True)
    line = sys.stdin.readline()
    if not (line and sys.stdin.isatty()):
        print(line.strip(), file=sys.stderr)
    if not line:
        raise EOFError
    return line.strip()


def _as_answer(text: str, kind: str | None) -> Any:
    """JSON if it is JSON, and otherwise text, unless the question says what it wants."""
    if kind == "boolean" and text.lower() in _YES_OR_NO:
        return _YES_OR_NO[text.lower()]
    try:
        return text if kind == "string" else json.loads(text)
    except ValueError:
        return text
