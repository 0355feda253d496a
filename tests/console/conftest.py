import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.support import CONFIG
from tests.support.server import Server
from tests.support.system import unavailable


@pytest.fixture(scope="package")
def server(new_database):
    with new_database("sqlite") as url, Server(CONFIG, url) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium") or shutil.which("chromium-browser")):
        unavailable("needs Chromium on PATH")
    expect.set_options(timeout=20_000)
    # Playwright keeps an event loop running in this thread, which no later module may inherit.
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as chromium:
        yield chromium


@pytest.fixture
def page(browser):
    """A tab in which a script error, an alert, a breach of the content security policy or a foreign request fails."""
    problems = []
    with browser.new_context(viewport={"width": 1360, "height": 800}) as context:
        tab = context.new_page()
        tab.set_default_timeout(20_000)
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("dialog", lambda dialog: problems.append(dialog.message))
        tab.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        tab.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url))
        yield tab
    assert not problems


@pytest.fixture
def thread(server):
    """`thread(graph, input, **run_fields)` runs a graph on a new thread, and gives the thread's id."""

    def run(graph, given, *, wait=True, **fields):
        thread_id = server.client.threads.create()["thread_id"]
        body = {"assistant_id": graph, "input": given, **fields}
        server.http.post(f"/threads/{thread_id}/runs{'/wait' if wait else ''}", json=body).raise_for_status()
        return thread_id

    return run


@pytest.fixture
def visit(page, server):
    return lambda route: page.goto(f"{server.url}/console#/{route}")
