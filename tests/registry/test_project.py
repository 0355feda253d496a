import json
import os
from pathlib import Path

import pytest

from stepwell.registry.project import ProjectError, load_project

GRAPHS = {"graphs": {"agent": "./agent.py:graph"}}


def load(write, **keys):
    write({"stepwell.json": GRAPHS | keys})
    return load_project(None)


def test_defaults_are_safe_and_always_present(write):
    project = load(write, http=None, store={"ttl": None})
    assert project.auth is None
    assert (project.recursion_limit.default, project.recursion_limit.max) == (25, 100_000)
    assert project.webhooks.url.disable_loopback and project.webhooks.url.disable_private_ips
    assert project.http.cors.allow_origins is None
    assert project.store.ttl.default_ttl is project.checkpointer.ttl.default_ttl is None
    assert project.ignored == []


def test_our_config_file_is_preferred_and_paths_start_at_the_file(write):
    root = write({"langgraph.json": {"graphs": {"theirs": "a.py:g"}}, "sub/other.json": GRAPHS})
    assert list(load_project(None).graphs) == ["theirs"]
    assert list(load(write).graphs) == ["agent"]
    assert load_project(Path("sub/other.json")).path(".\\src\\a.py") == root / "sub/src/a.py"


def test_keys_that_are_not_acted_on_are_named(write):
    project = load(
        write,
        **{"$schema": "schema.json"},
        graphs={"a": {"path": "a.py:g", "description": "Answers", "colour": "red"}},
        python_version="3.12",
        auth={"path": "auth.py:auth", "disable_studio_auth": True},
        checkpointer={"serde": {}, "ttl": {"default_ttl": 5}},
        http={"logging_headers": {}, "mount_prefix": "api/", "configurable_headers": {"include": ["x-*"]}},
    )
    assert sorted(project.ignored) == [
        "auth.disable_studio_auth",
        "checkpointer.serde",
        "graphs.a.colour",
        "http.logging_headers",
        "python_version",
    ]
    assert (project.http.mount_prefix, project.http.configurable_headers.includes) == ("/api", ["x-*"])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"encryption": {"path": "e.py:e"}}, "does not act on 'encryption'"),
        ({"auht": {"path": "a.py:a"}}, "Did you mean 'auth'"),
        ({"Auth": {"path": "a.py:a"}}, "Did you mean 'auth'"),
        ({"authentication": {"path": "a.py:a"}}, "Did you mean 'auth'"),
        ({"http": {"auth": {"path": "a.py:a"}}}, "does not act on 'auth'"),
        ({"auth": {}}, "auth.path: Field required"),
        ({"auth": "a.py:a"}, "auth: Input should be an object"),
        ({"http": {"disable_stores": True}}, "'disable_stores'"),
        ({"http": {"cors": {"allow_origin": ["*"]}}}, "http.cors.allow_origin: stepwell does not act"),
        ({"http": {"cors": {"allow_origin_regex": "("}}}, "not a regular expression"),
        ({"webhooks": {"url": {"blocked_domains": []}}}, "webhooks.url.blocked_domains"),
        ({"webhooks": {"headers": {"x": "${{ env.HOME }}"}}}, "lacks the env_prefix"),
        ({"webhooks": {"headers": {"x": "${{ env.LG_WEBHOOK_UNSET }}"}}}, "LG_WEBHOOK_UNSET, which is not set"),
        ({"checkpointer": {"ttl": {"strategy": "burn"}}}, "checkpointer.ttl.strategy"),
        ({"recursion_limit": {"default": 0}}, "recursion_limit.default"),
        ({"recursion_limit": {"default": 50, "max": 10}}, "above its max"),
        ({"env": {"STEPWELL_RECURSION_LIMIT": "many"}}, "positive integer, not 'many'"),
        ({"env": ["A=1"]}, "env: give the path"),
        ({"graphs": {}}, "names no graphs"),
    ],
)
def test_a_bad_or_idle_key_stops_the_start(write, keys, message):
    with pytest.raises(ProjectError, match=message):
        load(write, **keys)


def test_harmless_lookalikes_of_guards_are_only_named(write):
    assert load(write, author="someone", authors=[], path="x").ignored == ["author", "authors", "path"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{\r\n  "graphs": {"a" "a.py:g"}\r\n}', r"stepwell.json, line 2, column 18"),
        ("[]", "must hold a JSON object"),
        ('{"graphs": {"a": "a.py:x", "a": "a.py:y"}}', "'a' is given twice"),
        ('{"graphs": {"é": "a.py:x"}}'.encode("cp1252"), "Save it as UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_says_where(write, content, message):
    write({"stepwell.json": content})
    with pytest.raises(ProjectError, match=message):
        load_project(None)


def test_a_missing_file_says_what_to_do(write):
    with pytest.raises(ProjectError, match="stepwell init"):
        load_project(None)
    with pytest.raises(ProjectError, match=r"nope\.json: No such file"):
        load_project(Path("nope.json"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows(write, encoding):
    text = json.dumps({"graphs": {"café": "a.py:g"}, "env": ".\\conf\\é.env"}, indent=2, ensure_ascii=False)
    dotenv = 'FIRST=é\r\n# note\r\nexport SECOND="two words"\r\n'.encode("utf-8-sig")
    write({"stepwell.json": text.replace("\n", "\r\n").encode(encoding), "conf/é.env": dotenv})
    project = load_project(None)
    project.activate()
    assert (list(project.graphs), os.environ["FIRST"], os.environ["SECOND"]) == (["café"], "é", "two words")


def test_the_real_environment_wins(write, monkeypatch):
    monkeypatch.setenv("COLOUR", "real")
    load(write, env={"COLOUR": "file", "SIZE": 3, "LOUD": True}).activate()
    assert [os.environ[name] for name in ("COLOUR", "SIZE", "LOUD")] == ["real", "3", "true"]


def test_the_env_file_feeds_the_config(write):
    write({".env": "STEPWELL_RECURSION_LIMIT=80\nLG_WEBHOOK_TOKEN=hush"})
    project = load(write, webhooks={"headers": {"authorization": "Bearer ${{ env.LG_WEBHOOK_TOKEN }}"}})
    assert project.recursion_limit.default == 80
    assert project.webhooks.headers == {"authorization": "Bearer hush"}
    assert "hush" not in repr(project)
    assert load(write, recursion_limit={"default": 7}).recursion_limit.default == 7


@pytest.mark.parametrize(
    ("argument", "graph_id", "path"),
    [
        ("chat.py:graph", "chat", "{root}/chat.py:graph"),
        ("chat.py", "chat", "{root}/chat.py:graph"),
        ("chat.py:agent", "agent", "{root}/chat.py:agent"),
        ("desk/__init__.py", "desk", "{root}/desk/__init__.py:graph"),
        ("help=chat.py:agent", "help", "{root}/chat.py:agent"),
        ("./a=b/chat.py", "chat", "{root}/a=b/chat.py:graph"),
        ("pkg.mod:graph", "mod", "pkg.mod:graph"),
    ],
)
def test_command_line_graphs_need_no_file(write, argument, graph_id, path):
    root = write({})
    assert {k: v.path for k, v in load_project(None, [argument]).graphs.items()} == {graph_id: path.format(root=root)}


def test_command_line_graphs_keep_the_files_auth(write):
    load(write, auth={"path": "auth.py:auth"})
    project = load_project(None, ["extra.py"])
    assert (list(project.graphs), project.auth.path) == (["agent", "extra"], "auth.py:auth")
    with pytest.raises(ProjectError, match="Two graphs would have the id 'chat'"):
        load_project(None, ["a/chat.py", "b/chat.py"])
