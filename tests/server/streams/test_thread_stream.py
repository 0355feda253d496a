"""The stream that follows every run of a thread."""

from tests.api.support import data_of, new_id
from tests.server.streams.support import EMPTY, expire, on_sqlite, opened, stream, take, until

ALL = {"stream_modes": "run_modes,state_update"}


def following(http, thread, last=None, **params):
    return opened(http, "GET", f"/threads/{thread}/stream", last, params=params)


def run_is_done(frame):
    return frame.event == "metadata" and frame.data.get("status") == "run_done"


def test_it_gives_each_run_as_the_run_does_and_resumes_anywhere(http, thread):
    stream(http, thread, "drip", {"n": 1}, "custom")
    with following(http, thread, **ALL) as live:
        own = stream(http, thread, "everything", EMPTY, ["messages", "updates"])
        seen = until(live, run_is_done)
    assert seen[:-2] == own
    assert seen[-2].data["values"] == http.get(f"/threads/{thread}/state").json()["values"]
    for index in (0, 1, 2, len(seen) // 2, len(seen) - 2):
        with following(http, thread, seen[index].id, **ALL) as rest:
            assert until(rest, run_is_done) == seen[index + 1 :]


def test_lifecycle_and_state_update(http, thread):
    with following(http, thread, stream_mode=["lifecycle", "state_update"]) as live:
        run = stream(http, thread, "drip", {"n": 1}, "custom")[0].data["run_id"]
        edit = http.post(f"/threads/{thread}/state", json={"values": {"log": ["edited"]}}).json()
        seen = take(live, 4)
    assert data_of(seen, "metadata") == [{"run_id": run, "attempt": 1}, {"status": "run_done", "run_id": run}]
    assert [each["values"]["log"] for each in data_of(seen, "state_update")] == [["dripped"], ["dripped", "edited"]]
    assert seen[-1].data["checkpoint_id"] == edit["checkpoint"]["checkpoint_id"]


@on_sqlite
def test_a_client_that_has_missed_expired_events_is_told(server, http, thread):
    first, second = (stream(http, thread, "drip", {"n": 1}, "custom") for _ in range(2))
    expire(server, thread, first[0].data["run_id"])
    with following(http, thread, first[1].id) as resumed:
        told, *rest = until(resumed, run_is_done)
    assert (told.event, told.data["error"], rest[:-1]) == ("error", "EventsExpired", second)
    with following(http, thread, "-1") as replayed:
        assert until(replayed, run_is_done) == rest


def test_it_ends_when_the_thread_is_deleted(http, thread):
    with following(http, thread) as live:
        http.delete(f"/threads/{thread}")
        assert [(frame.event, frame.data["error"]) for frame in live] == [("error", "NotFound")]


def test_refusals(http, thread):
    assert http.get(f"/threads/{new_id()}/stream").status_code == 404
    assert http.get(f"/threads/{thread}/stream?stream_modes=values").status_code == 422
