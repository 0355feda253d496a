"""Where the console is served, and to whom."""

import json
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from stepwell.api import create_app
from stepwell.registry.project import load_project
from tests.console.support import expect_status, follow, press, type_into

APPROVAL = Path(__file__).parents[2] / "examples" / "approval.py"


@pytest.fixture
def config(tmp_path):
    def write(**http):
        path = tmp_path / "stepwell.json"
        path.write_text(json.dumps({"graphs": {"approval": f"{APPROVAL}:graph"}, "http": http}))
        return path

    return write


def test_it_works_behind_a_key_and_a_prefix(page, serve, config):
    server = serve(config(mount_prefix="/agents"), None, env={"STEPWELL_API_KEYS": "open-sesame-0123456789"})
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{server.url}/agents/")
    type_into(page, "API key or token", "wrong")
    press(page, "Sign in")
    expect(page.get_by_role("dialog")).to_contain_text("That key was refused")
    type_into(page, "API key or token", "open-sesame-0123456789")
    press(page, "Sign in")
    follow(page, "Start a run")
    type_into(page, "order", "A-17")
    type_into(page, "amount", "250")
    press(page, "Start run")
    press(page, "Yes")
    expect_status(page, "Idle")
    assert not [url for url in urls if "sesame" in url]
    press(page, "Forget key")
    expect(page.get_by_role("dialog", name="Sign in")).to_be_visible()


def test_files_come_with_a_strict_policy_and_are_revalidated(server):
    reply = server.http.get("/console")
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert "unsafe" not in reply.headers["content-security-policy"]
    assert server.http.get("/console", headers={"if-none-match": reply.headers["etag"]}).status_code == 304
    assert server.http.get("/console/..%2F__init__.py").status_code == 404


@pytest.mark.parametrize("path", ["/inner/", "/inner/console", "/inner/console/"])
def test_it_is_found_when_mounted_in_another_app(config, path):
    outer = FastAPI()
    outer.mount("/inner", create_app(load_project(config())))
    client = TestClient(outer)
    reply = client.get(path)
    assert (reply.status_code, reply.url.path) == (200, "/inner/console")
    assert client.get(reply.url.join("console/main.js")).headers["content-type"].startswith("text/javascript")


def test_it_can_be_turned_off(config):
    client = TestClient(create_app(load_project(config(disable_ui=True))))
    assert [client.get(path).status_code for path in ("/", "/console", "/console/main.js")] == [404] * 3
