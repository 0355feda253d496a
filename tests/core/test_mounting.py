"""The API inside somebody's own FastAPI app."""

from fastapi import FastAPI
from fastapi.testclient import TestClient

from stepwell.api import create_app
from stepwell.registry.project import load_project
from stepwell.settings import Settings
from tests.core.project import write_config


def test_mounted_under_a_path(database_url, tmp_path):
    graphs = create_app(load_project(write_config(tmp_path)), Settings(database_url=database_url))
    app = FastAPI(lifespan=lambda _: graphs.router.lifespan_context(graphs))
    app.get("/")(lambda: "mine")
    app.mount("/graphs", graphs)
    with TestClient(app) as client:
        assert client.get("/").json() == "mine"
        reply = client.post("/graphs/runs/wait/", json={"assistant_id": "five", "input": {}})
        assert reply.json()["log"] == list("abcde")
        assert client.get("/graphs/openapi.json").json()["servers"] == [{"url": "/graphs"}]
