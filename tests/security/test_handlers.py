"""What auth handlers may return, and which of them runs."""

import uuid

import httpx
import pytest

from tests.core.project import write_config
from tests.support.server import Server

HANDLERS = """
from langgraph_sdk import Auth

auth = Auth()

class Member:
    def __init__(self, identity):
        self.identity, self.permissions, self.session_token = identity, ["write"], "a-token-of-the-user"

@auth.authenticate
def who(headers, method, path):
    name = headers.get(b"x-user", b"").decode()
    if name == "teapot":
        raise Auth.exceptions.HTTPException(418, f"{method} {path}")
    if name == "bug":
        raise KeyError("a detail for the log")
    return Member(name) if name == "writer" else name

@auth.on
async def by_default(ctx, value):
    return False

@auth.on.threads
async def members(ctx, value):
    if ctx.user.identity == "vague":
        return {"members": {"$ne": "x"}}
    return {"members": {"$contains": ctx.user.identity}, "archived": {"$eq": False}}

@auth.on.threads.update
async def anyone(ctx, value):
    return True

@auth.on.threads.create
async def writers(ctx, value):
    assert "write" in ctx.permissions
"""


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    folder = tmp_path_factory.mktemp("handlers")
    (folder / "auth.py").write_text(HANDLERS)
    with Server(write_config(folder, auth={"path": "./auth.py:auth"}), None) as server:

        def send(user, path, **body):
            return httpx.post(server.url + path, json=body, headers={"x-user": user})

        send.server = server
        yield send


def test_the_most_specific_handler_decides(call):
    assert [call(user, "/threads").status_code for user in ("writer", "reader", "")] == [200, 403, 401]
    assert call("writer", "/assistants/search").status_code == 403


def test_filters_are_anded_and_apply_to_searches_and_ids(call):
    shared, _archived, private = (
        call("writer", "/threads", metadata={"members": members, "archived": archived}).json()["thread_id"]
        for members, archived in ((["writer", "reader"], False), (["reader"], True), (["writer"], False))
    )
    assert [thread["thread_id"] for thread in call("reader", "/threads/search").json()] == [shared]
    run = {"assistant_id": "echo", "input": {"value": 1}, "if_not_exists": "create"}
    assert [call("reader", f"/threads/{key}/runs/wait", **run).status_code for key in (shared, private)] == [200, 404]
    assert [call("reader", f"/threads/{key}/state", values={}).status_code for key in (shared, private)] == [200, 404]


def test_a_stateless_run_needs_no_right_to_create_threads_unless_it_keeps_one(call):
    run = {"assistant_id": "echo", "input": {"value": 1}}
    assert call("reader", "/runs/wait", **run).json()["value"] == 1
    assert call("reader", "/runs/wait", **run, on_completion="keep").status_code == 403


def test_a_thread_made_for_a_run_gets_the_metadata_that_the_filter_asks_for(call):
    thread, metadata = uuid.uuid4(), {"members": ["writer"], "archived": False, "of_the_run": 1}
    call("writer", f"/threads/{thread}/runs", assistant_id="echo", if_not_exists="create", metadata=metadata)
    [found] = call("writer", "/threads/search", ids=[str(thread)]).json()
    assert "of_the_run" not in found["metadata"]


def test_a_handlers_own_refusal_is_the_reply(call):
    reply = call("teapot", "/threads")
    assert (reply.status_code, reply.json()) == (418, {"detail": "POST /threads"})


@pytest.mark.parametrize(("user", "logged"), [("bug", "a detail for the log"), ("vague", "$ne")])
def test_a_faulty_handler_lets_nothing_through_and_shows_no_traceback(call, user, logged):
    reply = call(user, "/threads/search")
    assert (reply.status_code, logged in reply.text) == (500, False)
    call("writer", "/threads")
    assert logged in call.server.log
