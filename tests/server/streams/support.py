import sqlite3
from contextlib import closing, contextmanager
from itertools import islice

import pytest

from tests.api.support import frames

MODES = ["values", "updates", "messages", "messages-tuple", "custom", "tasks", "checkpoints", "debug", "tools"]
CHANNELS = ["lifecycle", "values", "updates", "messages", "tools", "input", "checkpoints", "tasks", "custom"]
EMPTY = {"log": []}
on_sqlite = pytest.mark.parametrize("server", ["sqlite-stepwell"], indirect=True)


@contextmanager
def opened(http, method, path, last=None, **options):
    with http.stream(method, path, headers={"Last-Event-ID": last} if last else None, **options) as response:
        assert response.status_code == 200, response.read()
        yield frames(response)


def started(http, thread, graph, input, modes, **body):
    body |= {"assistant_id": graph, "input": input, "stream_mode": modes}
    return opened(http, "POST", f"/threads/{thread}/runs/stream", json=body)


def stream(http, thread, graph, input, modes, **body):
    with started(http, thread, graph, input, modes, **body) as seen:
        return list(seen)


def rejoin(http, thread, run, last, **params):
    with opened(http, "GET", f"/threads/{thread}/runs/{run}/stream", last, params=params) as seen:
        return list(seen)


def take(seen, count):
    return list(islice(seen, count))


def until(seen, is_last):
    taken = []
    for each in seen:
        taken.append(each)
        if is_last(each):
            return taken
    raise AssertionError(f"The stream closed after {taken[-2:]}")


def expire(server, thread, run):
    with closing(sqlite3.connect(server.database_url.removeprefix("sqlite:///"))) as database, database:
        assert database.execute(
            "DELETE FROM stepwell_events WHERE thread_id = ? AND run_id = ?", (thread, run)
        ).rowcount
