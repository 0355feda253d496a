"""Assistants: their secrets, versions and searches, and the ones that graphs bring with them."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepwell.runs.write_only import concealed, with_secrets_kept

NAMES = st.sampled_from(["a", "b", "api_key", "token", "listed"])
TREES = st.recursive(st.integers(0, 2), lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner))


@given(st.dictionaries(NAMES, TREES))
def test_writing_back_what_was_read_changes_nothing(context):
    stored = {"context": context}
    assert with_secrets_kept(concealed(stored, ["listed"]), stored, ["listed"]) == stored


def test_a_secret_in_a_list_stays_with_its_item():
    first, second = {"host": "a", "key": "A"}, {"host": "b", "key": "B"}

    def after(models):
        return with_secrets_kept({"context": {"m": models}}, {"context": {"m": [first, second]}}, ())["context"]["m"]

    assert after([{"host": "b"}, {"host": "a"}]) == [second, first]
    assert after([{"host": "b"}]) == [second]
    assert after([{"host": "c"}, {"host": "a"}, {"host": "b"}]) == [{"host": "c"}, first, second]
    assert after([{"host": "a", "n": 1}, {"host": "b"}]) == [{**first, "n": 1}, second]


def test_secrets_are_write_only(client):
    made = client.assistants.create("echo", {"configurable": {"api_key": "hush"}}, context={"db": {"password": "hush"}})
    key = made["assistant_id"]
    patched = client.assistants.update(key, config={"configurable": {"color": "red"}}, context=made["context"])
    shown = [made, patched, client.assistants.get_versions(key), client.assistants.search(limit=100)]
    assert "hush" not in json.dumps(shown)
    assert client.runs.wait(None, key, input={"log": []})["log"] == [{"reversed": "hsuh", "user": None, "color": "red"}]
    client.assistants.update(key, config={"configurable": {"api_key": None}})
    assert client.runs.wait(None, key, input={"log": []})["log"][0]["reversed"] == ""


def test_concurrent_updates_each_get_a_version(client):
    key = client.assistants.create("echo")["assistant_id"]
    with ThreadPoolExecutor(8) as pool:
        made = list(pool.map(lambda n: client.assistants.update(key, metadata={f"k{n}": n})["version"], range(8)))
    assert sorted(made) == list(range(2, 10))
    assert len(client.assistants.get(key)["metadata"]) == 8


def test_going_back_moves_the_labels_and_reuses_no_number(client):
    tag = str(uuid.uuid4())
    key = client.assistants.create("echo", metadata={tag: "old"})["assistant_id"]
    client.assistants.update(key, metadata={tag: "new"})
    client.assistants.set_latest(key, 1)
    assert [client.assistants.count(metadata={tag: age}) for age in ("old", "new")] == [1, 0]
    assert client.assistants.update(key, name="third")["version"] == 3
    assert [v["version"] for v in client.assistants.get_versions(key, metadata={tag: "old"})] == [3, 1]


def test_search_sorts_pages_and_treats_names_as_text(client, http):
    tag = str(uuid.uuid4())
    for name in ("b 100%", "A_1", "c"):
        client.assistants.create("echo", name=name, metadata={"tag": tag})
    query = {"metadata": {"tag": tag}, "sort_by": "name", "sort_order": "asc", "select": ["name"], "limit": 2}
    first = http.post("/assistants/search", json=query)
    assert (first.json(), first.headers["x-pagination-next"]) == ([{"name": "A_1"}, {"name": "b 100%"}], "2")
    assert [client.assistants.count(metadata={"tag": tag}, name=part) for part in ("%", "a_", "_", "z")] == [1, 1, 1, 0]


def test_delete_takes_crons_and_on_request_threads(client, http):
    key = client.assistants.create("echo")["assistant_id"]
    ours, other = (client.threads.create()["thread_id"] for _ in range(2))
    client.runs.wait(ours, key, input={"log": []})
    client.runs.wait(other, "echo", input={"log": []})
    client.crons.create(key, schedule="0 0 1 1 *")
    client.assistants.delete(key, delete_threads=True)
    assert [http.get(f"/threads/{thread}").status_code for thread in (ours, other)] == [404, 200]
    assert client.crons.count(assistant_id=key) == 0
    assert client.assistants.create("echo", assistant_id=key)["version"] == 1


def test_a_factory_is_drawn_with_the_assistants_config(client):
    key = client.assistants.create("factory", {"configurable": {"node": "special"}})["assistant_id"]
    assert "special" in [node["id"] for node in client.assistants.get_graph(key)["nodes"]]


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "/assistants", {"graph_id": "unknown"}, 404),
        ("POST", "/assistants", {"graph_id": "echo", "name": "a\0"}, 422),
        ("POST", "/assistants", {"graph_id": "echo", "name": "\U0001f600" * 501}, 422),
        ("POST", "/assistants", {"graph_id": "echo", "description": "\ud83e"}, 422),
        ("POST", "/assistants", {"graph_id": "echo", "config": {"recursion_limit": 0}}, 422),
        ("POST", "/assistants", {"graph_id": "echo", "metadata": {"\0": "\ud83e"}, "context": {"n": 10**30}}, 200),
        ("POST", "/assistants/search", {"name": "\0"}, 422),
        ("POST", "/assistants/search", {"limit": 10**30}, 422),
        ("POST", "/assistants/search", {"sort_by": "config"}, 422),
        ("POST", "/assistants/echo/latest", {"version": 10**30}, 422),
        ("POST", "/assistants/echo/latest", {"version": 99}, 404),
        ("PATCH", "/assistants/echo", {"graph_id": "fail"}, 409),
        ("DELETE", "/assistants/echo", None, 409),
        ("GET", "/assistants/no%00thing", None, 422),
        ("GET", "/assistants/echo/graph?xray=deep", None, 422),
        ("GET", "/assistants/echo/subgraphs/nowhere", None, 404),
        ("PUT", "/store/items", {"namespace": [], "key": "k", "value": {}}, 400),
        ("PUT", "/store/items", {"namespace": ["x" * 3000], "key": "k", "value": {}}, 422),
        ("PUT", "/store/items", {"namespace": ["a"], "key": "k", "value": {}, "ttl": 1e300}, 422),
        ("PUT", "/store/items", {"namespace": ["\0"], "key": "\ud83e", "value": {"\0": 10**400}}, 204),
        ("POST", "/store/items/search", {"filter": {"\0": {"$gt": 10**400}, "n": 10**400}}, 200),
        ("POST", "/store/items/search", {"filter": {"n": {"$near": 1}}}, 422),
        ("POST", "/store/items/search", {"query": "needs an index"}, 400),
        ("POST", "/store/namespaces", {"prefix": [""]}, 422),
    ],
)
def test_odd_input(http, method, path, body, status):
    response = http.request(method, path, content=body and json.dumps(body))
    assert response.status_code == status, response.text
    assert status < 400 or isinstance(response.json()["detail"], str)


def test_graphs_assistants_follow_the_config(serve, configure, database_url):
    def graphs(description, *others):
        return {"echo": {"path": "./graphs.py:echo", "description": description}} | dict.fromkeys(
            others, "./graphs.py:ask"
        )

    config = configure(graphs=graphs("before", "ask"))
    server = serve(config, database_url)
    retired = server.client.assistants.get("ask")["assistant_id"]
    users = server.client.assistants.create("ask")["assistant_id"]
    configure(config, graphs=graphs("after"))
    server.restart()
    listed = server.client.assistants.search(metadata={"created_by": "system"})
    assert [(found["graph_id"], found["description"]) for found in listed] == [("echo", "after")]
    assert server.http.get(f"/assistants/{retired}").status_code == 404
    assert server.client.assistants.update(users, graph_id="echo")["graph_id"] == "echo"
