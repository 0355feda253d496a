"""What a thread costs in the whole database, and that deleting it gives all of that back."""

import asyncio
import random

import pytest
from sqlalchemy import inspect, text

from stepwell.db import open_database
from tests.core.project import write_config
from tests.support.system import eventually

KEPT = ("stepwell_version", "stepwell_workers", "stepwell_assistants", "stepwell_assistant_versions")


def table_sizes(url):
    """By table, its rows and the bytes in them."""

    def measure(connection):
        schema = "stepwell" if connection.dialect.name == "postgresql" else "main"
        names = [n for n in inspect(connection).get_table_names(schema) if n.startswith("stepwell_") and n not in KEPT]
        tables = {name: connection.execute(text(f"SELECT * FROM {schema}.{name}")).all() for name in names}
        return {
            name: (len(rows), sum(len(cell) if isinstance(cell, bytes | str) else 8 for row in rows for cell in row))
            for name, rows in tables.items()
        }

    async def read():
        database = open_database(url)
        try:
            return await database.read(measure)
        finally:
            await database.close()

    return asyncio.run(read())


@pytest.mark.parametrize("route", ["wait", "stream"])
def test_storage_follows_the_data_and_a_delete_leaves_no_row(serve, database_url, tmp_path, route):
    server = serve(write_config(tmp_path), database_url)
    before, noise, totals = table_sizes(database_url), random.Random(1), []
    thread = server.client.threads.create(metadata={"tags": ["a", "b"]})["thread_id"]
    for _ in range(2):
        for _ in range(50):
            body = {
                "assistant_id": "counter",
                "input": {"log": [noise.randbytes(1000).hex()]},
                "stream_resumable": True,
            }
            server.http.post(f"/threads/{thread}/runs/{route}", json=body).raise_for_status()
        totals.append(sum(size for _, size in table_sizes(database_url).values()))
    assert totals[1] < 4 * 100 * 2000
    assert totals[1] < 2.1 * totals[0]
    server.client.runs.wait(thread, "two_questions", input={})
    server.client.crons.create_for_thread(thread, "five", schedule="0 0 1 1 *")
    server.client.threads.delete(thread)
    assert table_sizes(database_url) == before


def test_stateless_runs_leave_no_row(serve, database_url, tmp_path):
    server = serve(write_config(tmp_path), database_url)
    before = table_sizes(database_url)
    server.client.runs.wait(None, "five", input={})
    list(server.client.runs.stream(None, "two_questions", input={}))
    eventually(lambda: table_sizes(database_url) == before)


def test_runs_share_the_large_values_that_they_repeat_until_the_last_is_deleted(client, http, thread):
    prompt, document, note = (random.Random(seed).randbytes(10_000).hex() for seed in range(3))
    assistant = client.assistants.create("five", config={"configurable": {"prompt": prompt}})["assistant_id"]
    inputs = [{"value": document, "log": [n]} for n in range(5)] + [{"value": note}]
    for given in inputs:
        run = client.runs.create(thread, assistant, input=given)
        assert client.runs.join(thread, run["run_id"])["value"] == given["value"]

    def stored():
        return http.get(f"/threads/{thread}/storage").json()["run_bytes"] // 10_000

    runs = client.runs.list(thread)[::-1]
    assert [run["kwargs"]["input"] for run in runs] == inputs
    assert stored() == 3
    for run in runs[:4]:
        client.runs.delete(thread, run["run_id"])
    kwargs = client.runs.get(thread, runs[4]["run_id"])["kwargs"]
    assert (kwargs["input"], kwargs["config"]["configurable"]["prompt"]) == (inputs[4], prompt)
    for run, left in zip(runs[4:], (2, 0), strict=True):
        client.runs.delete(thread, run["run_id"])
        assert stored() == left


def test_runs_share_the_start_of_a_list_that_is_sent_again_as_it_grows(client, http, thread):
    lines = [random.Random(seed).randbytes(500).hex() for seed in range(64)]
    inputs = [{"value": lines[: n + 1]} for n in range(64)] + [{"value": lines[:1] * 6}]
    for given in inputs:
        assert client.runs.wait(thread, "five", input=given)["value"] == given["value"]
    assert [run["kwargs"]["input"] for run in client.runs.list(thread, limit=100)[::-1]] == inputs
    assert http.get(f"/threads/{thread}/storage").json()["run_bytes"] < 3 * 64 * 1000
