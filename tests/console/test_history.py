"""The timeline, editing and forking."""

import re

from playwright.sync_api import expect

from tests.console.support import expect_node, expect_status, follow, press, say, type_into, values_shown


def test_a_step_shows_its_changes_under_a_link_of_its_own_and_forks(page, visit, thread, server):
    visit("threads/" + thread("counter", {"n": 0, "goal": 3}))
    steps = page.locator(".step")
    expect(steps).to_have_count(5)
    expect(steps.nth(1)).to_have_text(re.compile(r"add_one.*\d m?sn, seen \+1#2"))
    steps.nth(1).click()
    page.reload()
    expect(page.locator("del")).to_have_text(["1"])
    expect(page.locator("ins .literal")).to_have_text(["2", "1"])
    press(page, "Fork from here")
    expect(page.locator(".step[data-aside]")).to_have_count(1)
    expect_status(page, "Idle")
    assert values_shown(page, server)["seen"] == [0, 1, 2]


def test_an_error_shows_its_node_and_an_edit_gets_past_it(page, visit, thread, server):
    visit("threads/" + thread("counter", {"n": 12, "goal": 15}))
    expect(page.get_by_label("Error")).to_have_text("ValueErroradd_onethirteen is unlucky")
    expect_node(page, "add_one", "failed")
    press(page, "Edit state")
    type_into(page, "n", "14")
    press(page, "Save")
    expect(page.locator(".step").first).to_contain_text("State edited")
    press(page, "Continue")
    expect_status(page, "Idle")
    assert values_shown(page, server) == {"n": 15, "goal": 15, "seen": [12, 14]}


def test_the_keyboard_walks_through_history(page, visit, thread):
    visit("threads/" + thread("counter", {"n": 0, "goal": 3}))
    expect(page.locator(".step[aria-current]")).to_contain_text("#3")
    for key, step in [("j", "#2"), ("j", "#1"), ("k", "#2"), ("l", "#3")]:
        page.keyboard.press(key)
        expect(page.locator(".step[aria-current]")).to_contain_text(step)
    page.keyboard.press("i")
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()


def test_long_histories_and_chats_are_drawn_a_piece_at_a_time(page, visit, thread):
    visit("threads/" + thread("counter", {"n": 20, "goal": 90}, recursion_limit=100))
    expect(page.locator(".step")).to_have_count(50)
    press(page, "Load earlier steps")
    expect(page.locator(".step")).to_have_count(72)

    visit("threads/" + thread("echo", {"messages": [{"role": "user", "content": f"m{n}"} for n in range(2000)]}))
    expect(page.get_by_text("m1999", exact=True)).to_be_in_viewport()
    expect(page.locator(".message")).to_have_count(60)
    press(page, "Show earlier messages (1,940)")
    expect(page.locator(".message .text").first).to_have_text("m1700")
    expect(page.get_by_text("m1940", exact=True)).to_be_in_viewport()


def test_numbers_are_exact_in_both_directions(page, visit, thread, server):
    visit("threads/" + thread("echo", {"value": [10**30 + 1, 2.0, 2**53 + 1]}))
    expect(page.get_by_label("Question").locator(".literal")).to_have_text([str(10**30 + 1), "2.0", str(2**53 + 1)])
    type_into(page, "Answer", str(10**40 + 7))
    press(page, "Answer")
    expect_status(page, "Idle")
    assert values_shown(page, server)["value"] == 10**40 + 7


def test_markup_stays_text_in_every_view(page, visit, thread):
    markup = '"><img src=x onerror=alert(1)><script>alert(2)</script>'
    value = {"question": markup, markup: [markup], "__proto__": {"onclick": markup}, "options": [{"onclick": markup}]}
    paused = thread("echo", {**say(markup), "value": value})
    failed = thread("echo", {**say(markup), "value": "raise"})
    tabs = [f"threads/{paused}?tab={tab}" for tab in ("chat", "state", "changes")]
    for route in [*tabs, f"threads/{failed}", f"threads?q={failed}", f"threads?q={paused}", "inbox"]:
        visit(route)
        expect(page.locator("main")).to_contain_text(markup)
        expect(page.locator("main :is(img, script, [onclick], [onerror])")).to_have_count(0)
    follow(page, "New run")
    follow(page, "echo")
    expect(page.locator(".graph")).to_contain_text("<img src=x onerror=alert(1)>")
