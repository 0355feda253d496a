"""Finding things on the page, as a user would."""

from pathlib import Path

from playwright.sync_api import expect

CONFIG = Path(__file__).with_name("stepwell.json")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def follow(scope, name):
    scope.get_by_role("link", name=name, exact=True).click()


def type_into(scope, label, text):
    scope.get_by_label(label, exact=True).fill(text)


def expect_status(page, status):
    expect(page.locator(".bar .status")).to_have_text(status)


def expect_node(page, path, state):
    expect(page.locator(f'[data-node="{path}"]')).to_have_attribute("data-state", state)


def values_shown(page, server):
    """What the server holds for the thread that the page is on."""
    return server.http.get(f"/threads/{page.locator('.bar .id').inner_text()}/state").json()["values"]


def say(text):
    return {"messages": [{"role": "user", "content": str(text)}]}
