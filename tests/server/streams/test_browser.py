"""A page from another origin follows a run in a real browser."""

from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.server.streams.support import on_sqlite
from tests.support.browser import page, static_site  # noqa: F401


@on_sqlite
@pytest.mark.parametrize("transport", ["fetch", "EventSource"])
def test_a_page_that_reloads_mid_run_shows_every_event_once(page, server, thread, gate, transport):  # noqa: F811
    query = urlencode({"api": server.url, "thread": thread, "gate": gate, "transport": transport})
    with static_site(Path(__file__).parent) as site:
        page.goto(f"{site}/page.html?{query}")
        page.locator("li").nth(9).wait_for()
        with page.expect_response(lambda response: "/stream" in response.url and response.request.method == "GET"):
            page.reload()
        assert page.title() != "finished"
        gate.touch()
        page.wait_for_function("document.title === 'finished'")
        assert page.locator("li").all_inner_texts() == [str(index) for index in range(40)]
