"""One contract for both dispatchers, and then what only the shared one can promise."""

import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from pgqueuer.adapters.persistence.qb import QueryBuilderEnvironment
from pgqueuer.domain.settings import DBSettings

from stepwell.db import DatabaseUnavailable, open_database
from stepwell.runs import dispatch
from stepwell.runs.cluster import Cluster
from stepwell.runs.dispatch import Job
from stepwell.runs.tasks import Tasks
from tests.support.postgres import empty_tables, query

pytestmark = pytest.mark.anyio
LEASE = 0.5


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Desk:
    """A dispatcher, and the keys that it has delivered."""

    def __init__(self, database):
        self.database, self.dispatcher = database, Cluster(database, LEASE).dispatcher
        self.seen, self.room = [], {"a": 1000, "b": 1000}

    async def offer(self, *jobs):
        await self.database.write(self.dispatcher.offer, jobs)
        self.dispatcher.committed(jobs)

    @asynccontextmanager
    async def serving(self, then=None):
        async def handle(job):
            self.seen.append(job.key)
            return await then(job) if then else None

        async with Tasks() as tasks:
            tasks.start(self.dispatcher.serve({"a": handle, "b": handle}, self.room.get))
            yield

    async def delivers(self, count):
        async with asyncio.timeout(15):
            while len(self.seen) < count:
                await asyncio.sleep(0.005)
        await asyncio.sleep(0.1)
        return self.seen


@pytest.fixture(scope="module")
def shared_url(new_database):
    with new_database("postgres") as url:
        yield url


@pytest.fixture
async def new_desk(shared_url):
    empty_tables(shared_url)
    async with AsyncExitStack() as stack:

        async def create(url=shared_url):
            database = open_database(url)
            stack.push_async_callback(database.close)
            await database.migrate()
            return Desk(database)

        yield create


@pytest.fixture(params=["local", "pgqueuer"])
async def desk(request, new_desk):
    return await (new_desk(":memory:") if request.param == "local" else new_desk())


async def test_jobs_arrive_once_and_in_order(desk):
    keys = [f"job é {n}" for n in range(250)]
    await desk.offer(*(Job("a", key) for key in keys[:200]))
    async with desk.serving():
        await desk.offer(*(Job("a", key) for key in keys[200:]))
        assert await desk.delivers(250) == keys


async def test_a_job_is_rolled_back_with_its_transaction(desk):
    def fail(connection):
        desk.dispatcher.offer(connection, [Job("a", "undone")])
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await desk.database.write(fail)
    await desk.offer(Job("a", "kept"))
    async with desk.serving():
        assert await desk.delivers(1) == ["kept"]


async def test_a_delayed_job_is_never_early_and_holds_up_no_other(desk):
    async with desk.serving():
        began = time.monotonic()
        await desk.offer(Job("a", "next year", 3e7), Job("a", "later", 0.5), Job("a", "now"))
        assert await desk.delivers(2) == ["now", "later"]
        assert time.monotonic() - began >= 0.6


async def test_reminders_are_kept_once_until_they_are_done(desk):
    reminder = Job("a", "key", reminder=True)
    await desk.offer(reminder, reminder, Job("b", "key", reminder=True))
    await desk.offer(reminder)
    async with desk.serving():
        assert len(await desk.delivers(2)) == 2
        async with asyncio.timeout(15):
            while len(desk.seen) == 2:
                await desk.offer(reminder)
                await asyncio.sleep(0.05)


async def test_a_job_comes_again_until_its_handler_is_done(desk, monkeypatch, caplog):
    monkeypatch.setattr(dispatch, "FAILURE_DELAY", 0)
    monkeypatch.setattr(dispatch, "OUTAGE_DELAY", 0)
    verdicts = [0.05, 0, DatabaseUnavailable("away"), ValueError("a bug"), None]

    async def handle(job):
        if isinstance(verdict := verdicts.pop(0), Exception):
            raise verdict
        return verdict

    async with desk.serving(handle):
        await desk.offer(Job("a", "key"))
        assert await desk.delivers(5) == ["key"] * 5
    assert "a bug" in caplog.text


async def test_only_as_many_are_taken_as_there_is_room_for(desk):
    async def handle(job):
        desk.room[job.kind] -= 1

    desk.room["a"] = 2
    async with desk.serving(handle):
        await desk.offer(*(Job("a", str(n)) for n in range(5)), Job("b", "other"))
        assert sorted(await desk.delivers(3)) == ["0", "1", "other"]
        desk.room["a"] = 10
        desk.dispatcher.wake()
        assert (await desk.delivers(6))[3:] == ["2", "3", "4"]


async def test_slow_jobs_are_bounded_and_hold_up_no_other_kind(desk, monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_AT_ONCE", 2)
    release = asyncio.Event()

    async def handle(job):
        if job.kind == "a":
            await release.wait()

    async with desk.serving(handle):
        await desk.offer(*(Job("a", str(n)) for n in range(3)), Job("b", "other"))
        assert sorted(await desk.delivers(3)) == ["0", "1", "other"]
        release.set()
        assert (await desk.delivers(4))[3:] == ["2"]


async def test_a_job_that_is_cut_short_is_given_back(desk):
    await desk.offer(Job("a", "key"))
    async with desk.serving(lambda job: asyncio.sleep(60)):
        await desk.delivers(1)
    async with desk.serving():
        assert await desk.delivers(2) == ["key", "key"]


async def test_processes_share_jobs_and_leave_no_rows(new_desk, shared_url):
    one, other = await new_desk(), await new_desk()
    other.seen = one.seen
    keys = [str(n) for n in range(400)]
    await one.offer(*(Job("a", key) for key in keys))
    async with one.serving(), other.serving():
        assert sorted(await one.delivers(400)) == sorted(keys)
    assert not query(shared_url, "SELECT id FROM stepwell.pgqueuer UNION ALL SELECT id FROM stepwell.pgqueuer_log")


async def test_a_dead_process_loses_its_job_and_a_slow_one_keeps_it(new_desk, shared_url):
    slow, other = await new_desk(), await new_desk()
    await slow.offer(Job("a", "slow"))
    async with slow.serving(lambda job: asyncio.sleep(60)):
        await slow.delivers(1)
        slow.room.update(a=0, b=0)
        await other.offer(Job("a", "orphan"))
        query(shared_url, "UPDATE stepwell.pgqueuer SET status = 'picked' WHERE payload = 'orphan'")
        async with other.serving():
            assert await other.delivers(1) == ["orphan"]


async def test_a_job_that_was_retried_elsewhere_meanwhile_can_still_be_given_back(new_desk, shared_url):
    desk, status = await new_desk(), "SELECT status::text FROM stepwell.pgqueuer"
    await desk.offer(Job("a", "slow"))
    async with desk.serving(lambda job: asyncio.sleep(60)):
        await desk.delivers(1)
        query(shared_url, "UPDATE stepwell.pgqueuer SET status = 'queued', attempts = 1, queue_manager_id = NULL")
        while query(shared_url, status) != [("picked",)]:
            await asyncio.sleep(0.05)
        await asyncio.sleep(0.2)
    assert query(shared_url, status) == [("queued",)]


async def test_delivery_goes_on_after_its_connection_is_cut(new_desk, shared_url):
    desk = await new_desk()
    async with desk.serving():
        await desk.offer(Job("a", "before"))
        await desk.delivers(1)
        others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        query(shared_url, f"SELECT pg_terminate_backend(pid) {others}")
        await desk.offer(Job("a", "after"))
        assert "after" in await desk.delivers(2)


async def test_the_installed_tables_are_those_that_pgqueuer_expects(new_desk, shared_url):
    desk = await new_desk()
    connection = await desk.database.connect()
    await connection.execute(QueryBuilderEnvironment(settings=DBSettings(db_schema="theirs")).build_install_query())
    await connection.close()
    columns = """SELECT table_name, column_name, udt_name FROM information_schema.columns
        WHERE table_schema = $1 AND table_name IN ('pgqueuer', 'pgqueuer_log') ORDER BY 1, 2"""
    assert query(shared_url, columns, "stepwell") == query(shared_url, columns, "theirs") != []
