"""What callers that give up, locks and a varied load do to Postgres connections."""

import asyncio
import random

import pytest
from sqlalchemy import func, select, text

from stepwell.db import bulk, open_database
from stepwell.db.migrate import upgrade
from stepwell.db.schema.runs import labels, workers

INSERT_WORKERS, INSERT_LABELS = bulk.Insert(workers.c), bulk.Insert(labels.c)
pytestmark = pytest.mark.anyio


def sleep(connection, seconds):
    return connection.execute(select(func.pg_backend_pid(), func.pg_sleep(seconds))).first()[0]


def stored_workers(connection):
    return connection.scalars(select(workers.c.id)).all()


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def database(postgres_url):
    database = open_database(postgres_url, pool_size=1)
    await database.write(upgrade)
    yield database
    await database.close()


async def give_up_on(operation):
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(operation, 0.02)


async def test_a_caller_that_gives_up_does_not_cost_the_connection(database):
    backend = await database.read(sleep, 0)
    await give_up_on(database.read(sleep, 0.1))
    assert await database.read(sleep, 0) == backend


async def test_a_write_whose_caller_gave_up_is_not_committed(database):
    def slow_write(connection):
        sleep(connection, 0.1)
        connection.execute(workers.insert().values(id="late", beat=0))

    await give_up_on(database.write(slow_write))
    assert await database.read(stored_workers) == []


async def test_a_slow_read_whose_caller_gave_up_holds_neither_the_pool_nor_a_close(database):
    backend, tasks = await database.read(sleep, 0), asyncio.all_tasks()
    await give_up_on(database.read(sleep, 600))
    assert await database.read(sleep, 0) != backend
    await give_up_on(database.read(sleep, 600))
    await database.close()
    assert asyncio.all_tasks() <= tasks


async def test_a_lone_write_does_not_wait_long_for_a_lock(database):
    assert await database.write_if(bulk.Commit([(INSERT_WORKERS, [("first", 0)])]))
    holder = await database.connect()
    await holder.execute(f"BEGIN; SELECT FROM {workers.fullname} FOR UPDATE")
    same = (bulk.Unchanged(workers.c.id, workers.c.beat, lock=True), [("first", 0)])
    assert not await database.write_if(bulk.Commit([(INSERT_WORKERS, [("second", 0)])], [same]))
    await holder.close()
    assert await database.read(stored_workers) == ["first"]


async def test_mixed_commits_share_one_plan(database):
    rng, written = random.Random(0), []
    for turn in range(30):
        ids = [f"{turn}.{n}" for n in range(rng.randrange(3))]
        writes = [
            (INSERT_WORKERS, [(key, 0) for key in ids]),
            (INSERT_LABELS, [(b"x", key) for key in ids[turn % 3 :]]),
        ]
        assert await database.write(bulk.run, bulk.Commit(writes, mixed=True))
        written += ids
    plans = text("SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE 'WITH allowed%'")
    assert await database.read(lambda connection: connection.scalar(plans)) == 1
    assert sorted(await database.read(stored_workers)) == sorted(written)
