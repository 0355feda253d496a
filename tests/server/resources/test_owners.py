"""Assistants, crons, items and a project's own routes, under auth handlers and a path prefix."""

import httpx
import pytest
from langgraph_sdk import get_sync_client
from langgraph_sdk.errors import ConflictError, NotFoundError

from tests.support.server import Server
from tests.support.system import eventually

NEW_YEAR = "0 0 1 1 *"


@pytest.fixture(scope="module")
def api(configure):
    http = {"app": "./webapp.py:app", "enable_custom_route_auth": True, "mount_prefix": "/api"}
    with Server(configure(auth={"path": "./owners.py:auth"}, http=http), None) as server:
        yield f"{server.url}/api"
        server.stop()
        assert "the project's app has closed" in server.log


@pytest.fixture
def users(api):
    ann, bob = (
        get_sync_client(url=api, api_key=None, headers={"authorization": f"Bearer {n}"}) for n in ("ann", "bob")
    )
    with ann, bob:
        yield ann, bob


def test_an_assistant_is_its_owners(users):
    ann, bob = users
    key = ann.assistants.create("echo")["assistant_id"]
    for attempt in (bob.assistants.get, bob.assistants.update, bob.assistants.delete, bob.assistants.get_versions):
        with pytest.raises(NotFoundError):
            attempt(key)
    with pytest.raises(ConflictError):
        bob.assistants.create("echo", assistant_id=key, if_exists="do_nothing")
    assert (bob.assistants.search(), ann.assistants.count()) == ([], 1)
    assert bob.assistants.get_graph("echo")["nodes"]
    with pytest.raises(NotFoundError):
        bob.crons.create(key, schedule=NEW_YEAR)


def test_a_cron_runs_as_its_author(users):
    ann, bob = users
    with pytest.raises(NotFoundError):
        bob.crons.create_for_thread(ann.threads.create()["thread_id"], "echo", schedule=NEW_YEAR)
    cron = ann.crons.create("echo", schedule="* * * * * *", input={"log": []}, on_run_completed="keep")
    assert (cron["user_id"], cron["metadata"]) == ("ann", {"owner": "ann"}) and "t0p-s3cret" not in str(cron)
    [thread, *_] = eventually(lambda: ann.threads.search(metadata={"graph_id": "echo"}, status="idle"))
    assert thread["values"]["log"][0]["user"] == "ann"
    assert (bob.threads.count(), bob.crons.count()) == (0, 0)
    with pytest.raises(NotFoundError):
        bob.crons.delete(cron["cron_id"])
    ann.crons.delete(cron["cron_id"])


def test_the_store_follows_a_rewritten_namespace(users):
    ann, bob = users
    ann.store.put_item(["notes"], "k", {"n": 1})
    bob.store.delete_item(["notes"], "k")
    assert ann.store.get_item(["notes"], "k")["namespace"] == ["ann", "notes"]
    assert bob.store.get_item(["notes"], "k") is None
    assert (bob.store.search_items([])["items"], bob.store.list_namespaces()["namespaces"]) == ([], [])


def test_the_projects_routes_need_credentials(api):
    assert [httpx.get(api + path).status_code for path in ("/hello", "/anything", "/ok")] == [401, 401, 200]
    assert httpx.get(f"{api}/hello", headers={"authorization": "Bearer ann"}).json()["user"] == "ann"
