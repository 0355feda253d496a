"""A secret reaches the node, and nothing else."""

import asyncio
import json

import pytest
import zstandard
from sqlalchemy import inspect, text

from stepwell.checkpoint.envelope import unseal
from stepwell.db import open_database

KEY, PASSWORD, PIN = "sk-example-0123456789", "open-sesame-42", "pin-31415926"
MODES = ["values", "updates", "messages-tuple", "custom", "tasks", "checkpoints", "debug", "events"]
RUN = {
    "assistant_id": "secret",
    "config": {"configurable": {"openai_api_key": KEY, "pin": PIN, "nested": {"Access-Token": KEY}}},
    "context": {"db_password": PASSWORD},
}


def stored_bytes(url):
    """Every value in every table, with whatever is compressed opened up."""

    def dump(connection):
        schema = "stepwell" if connection.dialect.name == "postgresql" else "main"
        tables = inspect(connection).get_table_names(schema)
        return [
            cell
            for name in tables
            for row in connection.execute(text(f"SELECT * FROM {schema}.{name}"))
            for cell in row
        ]

    async def read():
        database = open_database(url)
        try:
            return await database.read(dump)
        finally:
            await database.close()

    cells = [cell if isinstance(cell, bytes) else str(cell).encode() for cell in asyncio.run(read())]
    return b"".join(map(opened, cells))


def opened(cell):
    return unseal(cell) if cell[1:].startswith(zstandard.FRAME_HEADER) else cell


def leaks(*places):
    seen = [place if isinstance(place, bytes) else json.dumps(place).encode() for place in places]
    return [secret for secret in (KEY, PASSWORD, PIN) if any(secret.encode() in place for place in seen)]


@pytest.mark.parametrize("ending", ["finish", "pause", "fail"])
def test_a_runs_secrets_are_in_no_reply_log_or_table(server, as_user, ending):
    user = as_user("first")
    thread = "/threads/" + user.post("/threads").json()["thread_id"]
    stream = user.post(f"{thread}/runs/stream", json={**RUN, "input": {"value": ending}, "stream_mode": MODES})
    assert b"working" in stream.content
    replies = [user.get(f"{thread}{path}").content for path in ("", "/state", "/history", "/runs")]
    assert leaks(stream.content, *replies) == []
    assert leaks(server.log) == []
    stored = stored_bytes(server.database_url)
    assert b"use_secret" in stored
    assert leaks(stored) == []
    assert user.headers["authorization"].split(".")[-1].encode() not in stored


def test_a_queued_run_gets_its_secrets_and_a_resume_must_send_them_again(server, as_user):
    user = as_user("first")
    thread = "/threads/" + user.post("/threads").json()["thread_id"]
    run = user.post(f"{thread}/runs", json={**RUN, "input": {}, "after_seconds": 0.1}).json()
    assert leaks(run) == []
    assert user.get(f"{thread}/runs/{run['run_id']}/join").json()["log"] == [len(KEY), len(PASSWORD)]
    user.post(f"{thread}/runs/wait", json={**RUN, "input": {"value": "pause"}})
    assert user.post(f"{thread}/resume", json={"value": True}).json()["log"][2:] == [0, 0]


def test_a_cancelled_run_that_never_ran_keeps_no_secret(server, as_user):
    user = as_user("first")
    run = user.post("/runs", json={**RUN, "input": {}, "after_seconds": 3600}).json()
    assert leaks(stored_bytes(server.database_url)) == [KEY, PASSWORD, PIN]
    user.post(f"/threads/{run['thread_id']}/runs/{run['run_id']}/cancel?wait=1").raise_for_status()
    assert leaks(stored_bytes(server.database_url)) == []
