"""When a process counts as dead, and how news reaches the others."""

import asyncio
from contextlib import AsyncExitStack

from hypothesis import given
from hypothesis import strategies as st

from stepwell.db import open_database
from stepwell.db.bus import EVERYTHING, Bus
from stepwell.db.line import Line
from stepwell.db.roster import Silences
from stepwell.runs.tasks import Tasks
from tests.support.postgres import query


def test_a_counter_that_stands_still_for_a_lease_is_dead():
    silences = Silences(5)
    verdicts = [silences.observe({"dead": 7, "alive": look}, 100 + look / 2) for look in range(11)]
    assert verdicts == [[]] * 10 + [["dead"]]


def test_time_in_which_nobody_looked_does_not_count():
    silences = Silences(5)
    assert not any(silences.observe({"quiet": 7}, at) for at in (100, 100.5, 700, 700.5))


def test_an_outage_gives_everyone_a_new_lease():
    silences = Silences(5)
    for look in range(40):
        assert not silences.observe({"quiet": 7}, look / 2)
        if look % 9 == 0:
            silences.forget()


@given(st.lists(st.tuples(st.floats(0, 1000), st.booleans()), max_size=60))
def test_nobody_is_dead_before_a_lease_has_passed_since_their_last_beat(looks):
    silences, at, beat, last_beat = Silences(5), 0, 0, 0
    for pause, beats in looks:
        at += pause
        if beats:
            beat, last_beat = beat + 1, at
        assert not silences.observe({"other": beat}, at) or at - last_beat > 4.999


def test_the_bus_leaves_no_gap_when_a_process_joins_or_loses_its_connection(postgres_url):
    async def until(check):
        async with asyncio.timeout(15):
            while not check():
                await asyncio.sleep(0.005)

    async def scenario():
        async with AsyncExitStack() as stack:
            tasks = await stack.enter_async_context(Tasks())

            def join():
                bus, heard = Bus(Line(open_database(postgres_url), 5)), []
                bus.listeners.append(heard.extend)
                tasks.start(bus.serve())
                return bus, heard

            first, first_heard = join()
            await until(lambda: first_heard)
            first.announce(["while alone"])
            _, heard = join()
            await until(lambda: heard.count(EVERYTHING) >= 2)  # Its own on connecting, and the first's welcome.
            topics = {f"{n:036}" for n in range(1000)}
            first.announce(topics)
            await until(lambda: topics <= set(heard))
            assert set(heard) == topics | {EVERYTHING}
            assert set(first_heard) == {EVERYTHING}

            heard.clear()
            others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            query(postgres_url, f"SELECT pg_terminate_backend(pid) {others}")
            await until(lambda: EVERYTHING in heard)
            await until(lambda: first.announce(["again"]) or "again" in heard)

    asyncio.run(scenario())
