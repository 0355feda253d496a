"""The thread list and the inbox."""

import uuid

from playwright.sync_api import expect

from tests.console.support import expect_status, follow, press, say, type_into, values_shown


def test_threads_are_searched_filtered_and_paged(page, visit, thread, server):
    for _ in range(55):
        server.client.threads.create(metadata={"team": "blue sky"})
    failed = thread("counter", {"n": 13, "goal": 777})
    chat = thread("agent", say("Where is B-42?"))
    rows = page.locator("a.row")

    def search(text):
        type_into(page, "Search", text)
        page.keyboard.press("Enter")

    visit("threads")
    expect(rows.first).to_contain_text("30 metres of rope")
    search('team="blue sky"')
    expect(page.locator(".pager")).to_contain_text("50 of 55")
    follow(page, "Next")
    page.reload()
    expect(rows).to_have_count(5)
    search(chat)
    expect(rows).to_contain_text([chat[:8]])
    search("counter values.goal=777")
    expect(rows).to_contain_text(["thirteen is unlucky"])
    follow(page, "Idle")
    expect(page.get_by_text("No threads match")).to_be_visible()
    follow(page, "Failed")
    rows.click()
    press(page, "Delete")
    press(page, "Delete thread")
    expect(page.get_by_role("heading", name="Threads")).to_be_visible()
    assert server.http.get(f"/threads/{failed}").status_code == 404


def test_the_inbox_answers_in_one_click_and_keeps_what_is_being_typed(page, visit, thread, server):
    first, second = (thread("approval", {"order": order, "amount": 500}) for order in ("C-1", "C-2"))
    visit("inbox")
    cards = [page.locator(".card", has_text=thread_id) for thread_id in (first, second)]
    type_into(cards[1], "Answer", "12")
    press(cards[0], "Yes")
    expect(cards[0]).to_have_count(0)
    expect(cards[1].get_by_label("Answer")).to_have_value("12")
    press(cards[1], "Answer")
    expect(cards[1]).to_have_count(0)
    for thread_id, amount in ((first, 500), (second, 12)):
        run = server.client.runs.list(thread_id)[0]
        values = server.client.runs.join(thread_id, run["run_id"])
        assert (values["status"], values["amount"]) == ("paid", amount)


def test_the_end_of_a_double_click_answers_nothing(page, visit, thread, server):
    thread_id = thread("approval", {"order": "C-3", "amount": 500})
    visit(f"threads/{thread_id}")
    page.get_by_role("button", name="Yes").dispatch_event("click", {"detail": 2})
    press(page, "No")
    expect_status(page, "Idle")
    assert values_shown(page, server)["status"] == "declined"


def test_a_missing_thread_says_so(page, visit):
    visit(f"threads/{uuid.uuid4()}")
    expect(page.locator("main")).to_contain_text("There is no thread")


def test_the_theme_follows_the_system_until_one_is_chosen(page, visit):
    page.emulate_media(color_scheme="dark")
    visit("threads")
    expect(page.locator(".top")).to_have_css("background-color", "rgb(20, 24, 27)")
    press(page, "Theme")
    page.reload()
    expect(page.locator(".top")).to_have_css("background-color", "rgb(255, 255, 255)")
