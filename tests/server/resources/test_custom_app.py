"""A project's own application, beside the API."""


def test_routes_have_their_lifespan_and_handlers(http):
    assert http.get("/hello").json() == {"greeting": "hello", "pool": "open", "user": None}
    assert http.post("/extras/spools/", json={"yarn": "red"}).json() == {"yarn": "red"}
    assert http.get("/lost").status_code == 418
    assert isinstance(http.post("/extras/spools/", json={}).json()["detail"], list)


def test_middleware_wraps_the_api_and_a_mount_does_not_hide_it(http):
    made, refused = http.post("/threads/", json={}), http.get("/threads/nonsense")
    assert (made.json()["status"], made.headers["x-signed"]) == ("idle", "hello")
    assert (refused.status_code, refused.json()) == (422, {"detail": "thread_id: must be a UUID"})
    assert http.get("/anything/else").text == "the front page"


def test_streams_pass_through(client):
    assert "values" in [part.event for part in client.runs.stream(None, "echo", input={"log": []})]


def test_a_foreign_origin_is_refused_there_too(http):
    assert http.get("/hello", headers={"origin": "https://example.com"}).status_code == 403


def test_one_openapi_document_describes_both(http):
    document = http.get("/openapi.json").json()

    def fields(path):
        schema = document["paths"][path]["post"]["responses"]["200"]["content"]["application/json"]["schema"]
        return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["properties"]

    assert list(fields("/extras/spools/")) == ["yarn"]
    assert "thread_id" in fields("/threads")
