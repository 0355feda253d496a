"""Runs sharing a thread, and what a thread's record says."""

import uuid
from concurrent.futures import ThreadPoolExecutor

from hypothesis import given, settings
from hypothesis import strategies as st

from stepwell.runs import labels


def test_twenty_simultaneous_runs_lose_no_write(client, thread):
    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(lambda n: client.runs.wait(thread, "counter", input={"log": [n]}), range(20)))
    assert sorted(result["value"] for result in results) == list(range(1, 21))
    final = client.threads.get(thread)
    assert (final["status"], final["values"]["value"], sorted(final["values"]["log"])) == ("idle", 20, list(range(20)))


def test_queued_runs_go_in_order_and_each_joins_to_its_own_result(client, thread):
    runs = [client.runs.create(thread, "counter", input={"log": [n]})["run_id"] for n in range(8)]
    assert [client.runs.join(thread, run)["log"] for run in runs[::-1]] == [list(range(n)) for n in range(8, 0, -1)]


def test_simultaneous_edits_are_all_applied(client, thread):
    client.runs.wait(thread, "five", input={})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: client.threads.update_state(thread, {"log": [n]}, as_node="e"), range(4)))
    assert sorted(client.threads.get_state(thread)["values"]["log"][5:]) == [0, 1, 2, 3]


def test_a_failed_run_keeps_its_steps_and_frees_the_thread(client, thread):
    client.runs.wait(thread, "fails", input={"value": "no"}, raise_error=False)
    failed = client.threads.get(thread)
    assert (failed["values"]["log"], failed["error"]) == (["first"], {"error": "ValueError", "message": "no"})
    assert client.runs.wait(thread, "echo", input={"value": "next"})["log"] == ["first", "next"]
    assert (client.threads.get(thread)["status"], client.threads.get(thread)["error"]) == ("idle", None)


def test_the_output_schema_narrows_results_and_streams(client, thread):
    streamed = [part.data for part in client.runs.stream(thread, "narrow", input={"log": []}) if part.event == "values"]
    [run] = client.runs.list(thread)
    assert streamed[-1] == client.runs.join(thread, run["run_id"]) == {"log": ["a"]}
    assert client.runs.wait(None, "narrow", input={"log": []}) == {"log": ["a"]}


def test_an_unknown_checkpoint_is_404_and_changes_nothing(client, http, thread):
    client.runs.wait(thread, "five", input={})
    missing, before = str(uuid.uuid4()), client.threads.get(thread)
    assert http.get(f"/threads/{thread}/state/{missing}").status_code == 404
    for path, body in (("runs/wait", {"assistant_id": "five"}), ("state", {"values": {}}), ("state/checkpoint", {})):
        assert http.post(f"/threads/{thread}/{path}", json={**body, "checkpoint_id": missing}).status_code == 404
    assert client.threads.get(thread) == before


def test_search_by_nested_metadata_values_and_extract(client, http):
    tag = str(uuid.uuid4())
    made = [client.threads.create(metadata={"tag": tag, "team": {"size": n, "tags": ["x", n]}}) for n in (1, 2)]
    first, second = (thread["thread_id"] for thread in made)
    client.runs.wait(first, "echo", input={"value": {"city": "Oslo"}})

    def found(metadata=None, **more):
        rows = http.post("/threads/search", json={"metadata": {"tag": tag, **(metadata or {})}, **more}).json()
        return [row.get("extracted") or row["thread_id"] for row in rows]

    assert found({"team": {"size": 2.0}}) == found({"team": {"tags": [2]}}) == [second]
    assert found({"graph_id": "echo"}) == found(values={"value": {"city": "Oslo"}}) == [first]
    assert found(sort_by="updated_at") == [first, second]
    assert found(ids=[first], extract={"c": "values.log[-1].city", "no": "values.x[9]"}) == [{"c": "Oslo", "no": None}]
    client.threads.update(second, metadata={"team": "none"})
    assert (found({"team": {"size": 2}}), found({"team": "none"})) == ([], [second])
    paged = http.post("/threads/search", json={"metadata": {"tag": tag}, "limit": 1})
    assert paged.headers["x-pagination-next"] == "1"


def test_keep_latest_cuts_history_and_the_pause_still_works(client, http, thread):
    client.runs.wait(thread, "two_questions", input={})
    assert client.threads.prune([thread], strategy="keep_latest") == {"pruned_count": 1}
    assert len(client.threads.get_history(thread)) == 1
    assert http.post(f"/threads/{thread}/resume", json={"value": 1}).json()["log"] == [["quote", 1]]


def test_a_copy_of_a_paused_thread_is_answered_apart(client, http, thread):
    client.runs.wait(thread, "two_questions", input={})
    copy = client.threads.copy(thread)["thread_id"]
    replies = [
        http.post(f"/threads/{key}/resume", json={"value": n}).json()["log"] for n, key in enumerate((thread, copy))
    ]
    assert replies == [[["quote", 0]], [["quote", 1]]]


def test_a_batch_with_one_bad_body_creates_nothing(client, http):
    tag = str(uuid.uuid4())
    good = {"assistant_id": "echo", "input": {"value": tag}, "on_completion": "keep"}
    for bad in ({"assistant_id": str(uuid.uuid4())}, {**good, "metadata": {"big": "x" * 100_000}}):
        assert http.post("/runs/batch", json=[good, bad]).status_code in (404, 422)
    runs = http.post("/runs/batch", json=[good, {**good, "input": {"value": 2}}]).json()
    assert [client.runs.join(run["thread_id"], run["run_id"])["value"] for run in runs] == [tag, 2]
    assert client.threads.count(metadata={"graph_id": "echo"}, values={"value": tag}) == 1


scalars = st.sampled_from([None, True, False, 0, 1, "1", "", "object", "array", "a.b"])
documents = st.dictionaries(
    st.sampled_from("ab"),
    st.recursive(scalars, lambda inner: st.lists(scalars, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner)),
)


def contains(whole, part):
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(key in whole and contains(whole[key], part[key]) for key in part)
    if isinstance(part, list):
        return isinstance(whole, list) and all(any(contains(item, wanted) for item in whole) for wanted in part)
    return (type(whole), whole) == (type(part), part)


@settings(max_examples=300)
@given(documents, documents)
def test_labels_match_exactly_when_metadata_contains_the_filter(metadata, wanted):
    assert (labels.containing("thread", wanted) <= labels.of("thread", metadata)) == contains(metadata, wanted)


def test_a_filter_may_have_thousands_of_keys(client):
    metadata = {f"k{n}": n for n in range(3000)} | {"tag": str(uuid.uuid4())}
    client.threads.create(metadata=metadata)
    assert [client.threads.count(metadata=wanted) for wanted in (metadata, {**metadata, "k7": 8})] == [1, 0]


def test_a_listed_thread_shows_each_run_and_edit_at_once(client, thread):
    def listed():
        first, again = (client.threads.search(ids=[thread])[0]["values"]["log"] for _ in range(2))
        assert first == again
        return first

    client.runs.wait(thread, "echo", input={"value": 1})
    assert listed() == [1]
    client.threads.update_state(thread, {"log": ["edit"]})
    assert listed() == [1, "edit"]
    client.runs.wait(thread, "echo", input={"value": 2})
    assert listed() == [1, "edit", 2]
