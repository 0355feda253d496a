"""An answer is used once, and only for the question that was open when it arrived."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.support import frames
from tests.core.project import write_config
from tests.support.system import eventually


def ask(client, thread, graph="two_questions", **state):
    return {i["value"]: i["id"] for i in client.runs.wait(thread, graph, input={"log": [], **state})["__interrupt__"]}


def open_questions(client, thread):
    return [i["value"] for i in client.threads.get_state(thread)["interrupts"]]


def resume(http, thread, **body):
    return http.post(f"/threads/{thread}/resume", json=body)


@pytest.mark.parametrize("answer", ["yes", False, 0, None, {}, [], {"a" * 32: "looks like an id"}])
def test_any_value_is_an_answer(client, http, thread, answer):
    ask(client, thread)
    assert resume(http, thread, value=answer).json()["log"] == [["quote", answer]]


def test_a_repeat_by_id_is_refused_and_writes_nothing(client, http, thread):
    answers = {ask(client, thread)["send quote?"]: "yes"}
    assert resume(http, thread, answers=answers).status_code == 200
    before = client.threads.get_history(thread), client.runs.list(thread)
    assert resume(http, thread, answers=answers).status_code == 409
    as_command = {"assistant_id": "two_questions", "command": {"resume": answers}}
    assert http.post(f"/threads/{thread}/runs/wait", json=as_command).status_code == 409
    assert (client.threads.get_history(thread), client.runs.list(thread)) == before
    assert open_questions(client, thread) == ["charge card?"]


@pytest.mark.parametrize("by_id", [True, False])
def test_of_simultaneous_answers_one_is_used(client, http, thread, by_id):
    asked = ask(client, thread, value=1.5)["send quote?"]
    body = {"answers": {asked: "yes"}} if by_id else {"value": "yes"}
    with ThreadPoolExecutor(8) as pool:
        statuses = sorted(pool.map(lambda _: resume(http, thread, **body).status_code, range(8)))
    assert statuses == [200] + [409] * 7
    assert open_questions(client, thread) == ["charge card?"]


def test_a_late_repeat_that_names_its_checkpoint_is_refused(client, http, thread):
    ask(client, thread)
    seen = {"checkpoint_id": client.threads.get_state(thread)["checkpoint_id"], "checkpoint_ns": ""}
    body = {"assistant_id": "two_questions", "input": {}, "command": {"resume": "yes"}, "checkpoint": seen}
    assert [http.post(f"/threads/{thread}/runs/wait", json=body).status_code for _ in range(2)] == [200, 409]
    assert open_questions(client, thread) == ["charge card?"]


def test_a_thread_that_is_not_paused_takes_no_answer(client, http, thread):
    assert resume(http, thread, value=1).status_code == 409
    client.runs.wait(thread, "five", input={"log": []})
    assert [resume(http, thread, **body).status_code for body in ({"value": 1}, {})] == [409, 409]
    assert len(client.runs.list(thread)) == 1


def test_parallel_questions_are_answered_by_id_even_at_once(client, http, thread):
    asked = ask(client, thread, "parallel")
    refused = resume(http, thread, value="either")
    assert (refused.status_code, asked["left"] in refused.json()["detail"]) == (409, True)
    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(lambda name: resume(http, thread, answers={asked[name]: name}).is_success, asked))
    assert client.threads.get_state(thread)["values"]["log"] == [["left", "left"], ["right", "right"]]


def test_to_answer_differently_replay_first(client, http, thread):
    ask(client, thread)
    paused = client.threads.get_state(thread)["checkpoint_id"]
    resume(http, thread, value="red")
    assert resume(http, thread, checkpoint_id=paused).json()["__interrupt__"][0]["value"] == "send quote?"
    assert resume(http, thread, value="blue").json()["log"] == [["quote", "blue"]]


def test_an_edit_leaves_the_question_open_under_its_id(client, http, thread):
    asked = ask(client, thread)["send quote?"]
    client.threads.update_state(thread, {"log": ["edit"]})
    assert resume(http, thread, answers={asked: "y"}, update={"log": ["with"]}).json()["log"] == [
        "edit", "with", ["quote", "y"],
    ]  # fmt: skip


@pytest.mark.parametrize("body", [{"resume": "yes"}, {"value": 1, "answers": {"a" * 32: 1}}, {"answers": {"x": 1}}])
def test_a_misshapen_answer_is_refused_rather_than_dropped(client, http, thread, body):
    ask(client, thread)
    assert resume(http, thread, **body).status_code == 422


def test_marking_a_thread_resolved_finishes_it(client, thread):
    ask(client, thread)
    client.runs.wait(thread, "two_questions", command={"goto": "__end__"})
    assert (client.threads.get(thread)["status"], open_questions(client, thread)) == ("idle", [])


def test_a_pause_survives_a_restart(serve, database_url, tmp_path):
    server = serve(write_config(tmp_path), database_url)
    thread = server.client.threads.create()["thread_id"]
    ask(server.client, thread)
    server.kill()
    server.start()
    body = {"value": "yes", "stream_mode": "updates"}
    with server.http.stream("POST", f"/threads/{thread}/resume/stream", json=body) as response:
        seen = list(frames(response))
    assert [frame.event for frame in seen] == ["metadata", "updates", "updates"]
    assert seen[1].data == {"quote": {"log": [["quote", "yes"]]}}
    assert len({frame.id for frame in seen}) == 3
    eventually(lambda: open_questions(server.client, thread) == ["charge card?"])
