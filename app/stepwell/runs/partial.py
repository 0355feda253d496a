"""What a run streamed and did not leave in the state, as after a cancel or a failure."""

import json
from collections import deque
from contextlib import aclosing
from typing import Any, NamedTuple

from stepwell.engine.tokens import messages_in
from stepwell.runs.access import Caller
from stepwell.runs.errors import NotFound
from stepwell.runs.reading import RunReader
from stepwell.runs.records import Json, Run
from stepwell.runs.server import Server
from stepwell.runs.states import Place
from stepwell.runs.tokens import CHUNK, Draft, Token

CUSTOM_CHUNKS = 1000
CUSTOM_BYTES = 4 << 20


class Partial(NamedTuple):
    messages: list[Json]
    custom: list[Any]
    """The latest custom chunks."""
    custom_count: int


async def partial_output(server: Server, caller: Caller, run: Run) -> Partial:
    drafts: dict[str, Draft] = {}
    custom: deque[bytes] = deque()
    count = size = 0
    with server.runs.watch(run, events=True) as watcher:
        reader = RunReader(server.database, watcher, 0)
        await reader.open()
        async with aclosing(reader.batches(wait=False)) as batches:
            async for batch in batches:
                for event in batch:
                    if event.mode == "messages" and (chunk := Token(event.data).message)["type"] == CHUNK:
                        key = chunk["id"]
                        (drafts.get(key) or drafts.setdefault(key, Draft(key))).add(chunk)
                    elif event.mode == "custom":
                        custom.append(event.data)
                        count, size = count + 1, size + len(event.data)
                        while len(custom) > CUSTOM_CHUNKS or size > CUSTOM_BYTES:
                            size -= len(custom.popleft())
                # A run that writes faster than this reads must not keep the reply waiting.
                if not run.finished and batch[-1].seq >= (run.last_event or 0):
                    break
    kept = await _ids_in_state(server, caller, run) if drafts else set()
    lost = [draft.message() for key, draft in drafts.items() if key not in kept]
    messages = [message | {"partial": True} for message in lost if _says_something(message)]
    return Partial(messages, [json.loads(data) for data in custom], count)


async def _ids_in_state(server: Server, caller: Caller, run: Run) -> set[str | None]:
    """As the run left it, and as it is now: a later run may have trimmed a message, or a client added one."""
    ids: set[str | None] = set()
    for checkpoint_id in {None, run.checkpoint_id}:
        try:
            state = await server.states.get(caller, run.thread_id, Place("", checkpoint_id), subgraphs=False)
        except NotFound:
            continue  # It has been pruned.
        ids.update(message.id for message in messages_in(state.values if state else None))
    return ids


def _says_something(message: Json) -> bool:
    return any(message[key] for key in ("content", "tool_calls", "invalid_tool_calls", "additional_kwargs"))
