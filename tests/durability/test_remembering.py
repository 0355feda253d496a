"""A process saves a run's changes from what it remembers of the thread, which another may have changed since."""

import random
from types import SimpleNamespace

import pytest

from tests.core.project import write_config
from tests.support.server import Server


@pytest.fixture(scope="module")
def pair(new_database, tmp_path_factory):
    config = write_config(tmp_path_factory.mktemp("remembering"))
    with new_database("postgres") as url, Server(config, url) as a, Server(config, url) as b:
        yield SimpleNamespace(a=a, b=b)
        assert "Traceback" not in a.log + b.log


def test_neither_undoes_what_the_other_wrote(pair):
    rng, metadata, log = random.Random(3), {}, []
    thread = pair.a.client.threads.create()["thread_id"]
    for turn in range(80):
        client = rng.choice([pair.a, pair.b]).client
        match rng.choice(["run", "run", "patch", "edit"]):
            case "run":
                log.append(turn)
                assert client.runs.wait(thread, "echo", input={"value": turn})["log"] == log
            case "patch":
                metadata[f"key{turn}"] = turn
                client.threads.update(thread, metadata={f"key{turn}": turn})
            case "edit" if log:
                log.append(-turn)
                client.threads.update_state(thread, {"log": [-turn]})
    found = pair.b.client.threads.get(thread)
    assert found["values"]["log"] == log
    assert metadata.items() <= found["metadata"].items()
    assert len(pair.a.client.runs.list(thread, limit=100)) == sum(turn >= 0 for turn in log)


def test_a_question_that_was_answered_elsewhere_is_not_answered_again(pair):
    thread = pair.a.client.threads.create()["thread_id"]
    [asked] = pair.a.client.runs.wait(thread, "two_questions", input={})["__interrupt__"]
    answer = {"answers": {asked["id"]: "yes"}}
    assert pair.b.http.post(f"/threads/{thread}/resume", json=answer).status_code == 200
    assert pair.a.http.post(f"/threads/{thread}/resume", json=answer).status_code == 409
    assert pair.a.client.threads.get(thread)["values"]["log"] == [["quote", "yes"]]


def test_a_question_that_was_asked_elsewhere_can_be_answered(pair):
    thread = pair.a.client.threads.create()["thread_id"]
    pair.a.client.runs.wait(thread, "two_questions", input={}, interrupt_before=["quote"])
    pair.b.client.runs.wait(thread, "two_questions")
    assert pair.a.client.runs.wait(thread, "two_questions", command={"resume": 1})["log"] == [["quote", 1]]


def test_a_thread_that_was_deleted_elsewhere_stays_deleted(pair):
    thread = pair.a.client.threads.create()["thread_id"]
    pair.a.client.runs.wait(thread, "five", input={})
    pair.b.client.threads.delete(thread)
    assert pair.a.http.post(f"/threads/{thread}/runs/wait", json={"assistant_id": "five"}).status_code == 404
    pair.b.client.threads.create(thread_id=thread)
    assert pair.a.client.runs.wait(thread, "five", input={})["log"] == [*"abcde"]


def test_the_next_run_sees_an_assistant_that_was_changed_elsewhere(pair):
    assistant = pair.a.client.assistants.create("identity", config={"configurable": {"user_id": 1}})["assistant_id"]

    def run():
        return pair.a.http.post("/runs/wait", json={"assistant_id": assistant, "input": {}, "on_completion": "keep"})

    assert [run().json()["value"]["user_id"] for _ in range(2)] == [1, 1]
    pair.b.client.assistants.update(assistant, config={"configurable": {"user_id": 2}})
    assert run().json()["value"]["user_id"] == 2
    pair.b.client.assistants.delete(assistant)
    assert run().status_code == 404


def test_a_node_that_changes_its_config_changes_nothing_for_later_runs(pair):
    client = pair.a.client
    assistant = client.assistants.create("meddler", config={"configurable": {"seen": []}})["assistant_id"]
    thread = client.threads.create()["thread_id"]
    assert [client.runs.wait(thread, assistant, input={})["value"] for _ in range(3)] == [["mine"]] * 3
    assert client.threads.get(thread)["config"] == {"configurable": {"seen": []}}
