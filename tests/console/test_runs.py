"""Starting, watching and stopping runs, and answering their questions."""

from playwright.sync_api import expect

from tests.console.support import CONFIG, expect_node, expect_status, follow, press, say, type_into, values_shown


def test_a_run_starts_from_a_form_and_its_question_takes_a_typed_answer(page, visit, server):
    visit("new?assistant=approval")
    type_into(page, "order", "A-17")
    type_into(page, "amount", "250")
    press(page, "Start run")
    expect(page.get_by_label("Question")).to_contain_text("Refund 250.00 for order A-17?")
    expect_node(page, "review", "paused")
    type_into(page, "Answer", "80")
    page.keyboard.press("Enter")
    expect_node(page, "pay", "done")
    expect_node(page, "decline", "")
    assert values_shown(page, server) == {"order": "A-17", "amount": 80, "status": "paid"}


def test_tokens_arrive_and_nodes_light_up_across_a_reload(page, visit, tmp_path):
    visit("new?assistant=gated")
    type_into(page, "messages", str(tmp_path / "open"))
    press(page, "Start run")
    for reload in (True, False):
        expect(page.locator('[data-role="ai"] .text')).to_have_text("First half,")
        expect_node(page, "prepare", "done")
        expect_node(page, "inner:speak", "running")
        if reload:
            page.reload()
    follow(page, "Events")
    expect(page.locator(".events")).to_contain_text("warming up")
    follow(page, "Chat")
    (tmp_path / "open").touch()
    expect_status(page, "Idle")
    expect(page.locator('[data-role="ai"] .text')).to_have_text("First half, second half.")


def test_a_finished_run_still_shows_its_events_and_the_inside_of_its_subgraph(page, visit, thread):
    visit("threads/" + thread("support", say("It broke"), stream_mode="updates", stream_subgraphs=True))
    expect_node(page, "investigate:read_policy", "done")
    expect_node(page, "refund", "")
    follow(page, "Events")
    expect(page.locator(".event header").first).to_have_text("updatetriage")


def test_a_cancelled_run_keeps_its_words_and_can_continue(page, visit, thread, tmp_path):
    visit(
        "threads/"
        + thread("gated", say(tmp_path / "open"), wait=False, stream_mode="messages-tuple", stream_subgraphs=True)
    )
    expect(page.locator('[data-role="ai"]')).to_contain_text("First half,")
    expect_node(page, "inner", "running")
    press(page, "Cancel run")
    expect(page.locator('[data-role="ai"]')).to_contain_text("Cut short")
    (tmp_path / "open").touch()
    press(page, "Continue")
    expect_status(page, "Idle")
    expect(page.locator('[data-role="ai"] .said')).to_have_text("First half, second half.")


def test_the_step_limit_stops_a_run_that_then_goes_on(page, visit, server):
    visit("new?assistant=counter")
    for label, text in {"n": "0", "goal": "9", "seen": "[", "Step limit": "2"}.items():
        type_into(page, label, text)
    press(page, "Start run")
    expect(page.locator(".problem")).to_contain_text("seen is not valid JSON")
    type_into(page, "seen", "[]")
    press(page, "Start run")
    expect(page.get_by_label("Error")).to_contain_text("GraphRecursionError")
    assert values_shown(page, server)["n"] == 2
    press(page, "One step")
    expect_status(page, "Paused")
    assert values_shown(page, server)["n"] == 3
    type_into(page, "Step limit", "10")
    press(page, "Continue")
    expect_status(page, "Idle")
    assert values_shown(page, server)["n"] == 9


def test_parallel_questions_each_get_their_own_answer_in_the_same_context(page, visit, thread, server):
    visit("threads/" + thread("panel", {"votes": {}}, context={"topic": "drinks"}))
    press(page, "coffee")
    expect(page.get_by_label("Question")).to_have_count(1)
    expect(page.get_by_label("Question")).to_contain_text("What does right say?")
    press(page, "No")
    expect_status(page, "Idle")
    assert values_shown(page, server)["votes"] == {"left": ["drinks", "coffee"], "right": ["drinks", False]}


def test_a_question_with_a_schema_is_a_form(page, visit, thread, server):
    visit("threads/" + thread("booking", {"votes": {}}))
    page.get_by_label("day", exact=True).select_option(label="Friday")
    type_into(page, "parcels", "3")
    press(page, "Answer")
    expect_status(page, "Idle")
    assert values_shown(page, server)["votes"] == {"day": "Friday", "parcels": 3}


def test_a_late_click_does_not_answer_the_next_question(page, visit, thread, server):
    thread_id = thread("approval", {"order": "A-17", "amount": 250})
    visit(f"threads/{thread_id}")
    expect(page.get_by_label("Question")).to_be_visible()
    held = []
    page.route("**/resume/stream", lambda route: held.append(route))
    with page.expect_request("**/resume/stream") as sent:
        press(page, "Yes")
    [asked] = sent.value.post_data_json["answers"]
    server.http.post(f"/threads/{thread_id}/resume", json={"answers": {asked: False}}).raise_for_status()
    server.http.post(f"/threads/{thread_id}/runs/wait", json={"assistant_id": "approval", "input": {"amount": 900}})
    expect(page.get_by_label("Question")).to_contain_text("Refund 900.00")
    with page.expect_response("**/resume/stream") as reply:
        held[0].continue_()
    assert reply.value.status == 409
    expect(page.locator(".notice")).to_be_visible()
    assert server.client.threads.get(thread_id)["status"] == "interrupted"


def test_a_review_of_several_calls_waits_for_a_decision_on_each(page, visit, thread, server):
    review = {
        "action_requests": [{"name": "send", "args": {"to": to}} for to in ("ann", "bob")],
        "review_configs": [{"action_name": "send", "allowed_decisions": ["approve", "reject"]}],
    }
    visit("threads/" + thread("echo", {"value": review}))
    first, second = (page.locator(".review", has_text=to) for to in ("ann", "bob"))
    expect(first.get_by_role("button")).to_have_text(["Approve", "Reject"])
    press(first, "Approve")
    press(first, "Reject")
    press(second, "Approve")
    press(first, "Confirm")
    expect_status(page, "Idle")
    assert values_shown(page, server)["value"] == {"decisions": [{"type": "reject"}, {"type": "approve"}]}


def test_a_run_is_picked_up_again_after_the_server_is_killed(page, serve, tmp_path):
    server = serve(CONFIG, None)
    page.goto(f"{server.url}/console#/new?assistant=gated")
    type_into(page, "messages", str(tmp_path / "open"))
    press(page, "Start run")
    expect(page.locator('[data-role="ai"]')).to_contain_text("First half,")
    server.kill()
    (tmp_path / "open").touch()
    server.start()
    expect_status(page, "Idle")
    expect(page.locator('[data-role="ai"] .said')).to_have_text("First half, second half.")


def test_a_chat_shows_tool_calls_and_reviews_them(page, visit, thread):
    visit("threads/" + thread("agent", say("Refund order A-17")))
    expect(page.locator(".call > summary")).to_have_text('refund_orderorder: "A-17"')
    press(page, "Approve")
    expect(page.locator('[data-role="tool"]')).to_contain_text("Order A-17 has been refunded.")
    for decision, label, text, result in [
        ("Edit", "Arguments", '{"order": "B-42"}', "Order B-42 has been refunded."),
        ("Reject", "Reason", "Twice is enough", "Twice is enough"),
    ]:
        expect_status(page, "Idle")
        type_into(page, "Message", "Refund order A-17")
        page.keyboard.press("Enter")
        press(page, decision)
        type_into(page, label, text)
        press(page, "Confirm")
        expect(page.locator('[data-role="tool"]').last).to_contain_text(result)
