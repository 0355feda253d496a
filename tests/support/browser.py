"""A real Chromium. A test module gets its fixtures with `from tests.support.browser import page  # noqa: F401`."""

import shutil
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import sync_playwright

from tests.support.system import unavailable


@pytest.fixture
def page():
    """A tab in a new browser. An uncaught error in a page's script fails the test."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not executable:
        unavailable("needs Chromium on PATH")
    # Playwright keeps an event loop running in this thread, which no later test may inherit.
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=executable) as browser:
        tab, errors = browser.new_page(), []
        tab.set_default_timeout(20_000)
        tab.on("pageerror", lambda error: errors.append(error))
        yield tab
    assert not errors


@contextmanager
def static_site(folder):
    """Serves a folder from a loopback origin of its own, and gives its URL."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as site:
        threading.Thread(target=site.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://localhost:{site.server_port}"
        finally:
            site.shutdown()
