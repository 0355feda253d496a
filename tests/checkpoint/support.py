import random
import string
from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import pytest

from stepwell.checkpoint import queries
from stepwell.checkpoint.ids import new_checkpoint_id
from stepwell.db.prepared import Prepared

on_sql = pytest.mark.parametrize("saver", ["sqlite", "postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("saver", ["sqlite"], indirect=True)


def thread(thread_id="t", **more):
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": "", **more}}


@cache
def noise(seed, length):
    """Text that compresses by only a quarter, so that sizes measure what is stored and not how well."""
    return "".join(random.Random(seed).choices(string.ascii_letters + string.digits + " ", k=length))


def checkpoint(**values):
    return {"v": 1, "id": new_checkpoint_id(), "channel_values": values}


def record(saver, states, config=None, start=None, **metadata):
    """Journal one checkpoint for each state, and return their configs."""
    config = config or thread()
    journal, configs = saver.journal(config, start), []
    for step, values in enumerate(states):
        saved = checkpoint(**values)
        journal.put(saved, {"step": step, **metadata}, values.keys())
        configs.append({"configurable": {**config["configurable"], "checkpoint_id": saved["id"]}})
    journal.flush()
    return configs


def values_of(found):
    return found.checkpoint["channel_values"]


def run_sql(saver, operation, *arguments):
    return saver.database.portal.call(saver.database.write(operation, *arguments))


def stored_bytes(saver, thread_id="t"):
    return run_sql(saver, queries.stored_bytes, thread_id)


@contextmanager
def statements():
    """Collects the queries that read rows."""
    with patch.object(Prepared, "rows", autospec=True, side_effect=Prepared.rows) as rows:
        yield rows.call_args_list
