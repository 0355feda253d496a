import json
import time

from tests.cli.test_check import GRAPHS, MODULE


def test_upgrade_and_status(stepwell, write, postgres_url):
    write({".env": f"STEPWELL_DATABASE_URL={postgres_url}"})
    due = stepwell("db", "status")
    assert (due.exit_code, "has no tables yet" in due.stdout) == (1, True)
    assert json.loads(stepwell("db", "upgrade", "--json").stdout)["from"] is None
    assert "is already at" in stepwell("db", "upgrade").stdout
    current = stepwell("db", "status")
    assert (current.exit_code, current.stdout.splitlines()[1:]) == (0, ["0 threads", "0 runs"])


def test_looking_creates_no_database(stepwell, write):
    root = write({})
    assert "There is no database" in stepwell("db", "status").output
    assert stepwell("db", "prune", "--older-than", "soon").exit_code == 2
    assert list(root.iterdir()) == []


def test_prune_beside_a_running_server(stepwell, write, serve, database_url):
    root = write({"desk.py": MODULE.replace("ENGINE", "stepwell"), "stepwell.json": {"graphs": GRAPHS}})
    server = serve(root / "stepwell.json", database_url)
    client = server.client
    idle, other, paused, busy = (client.threads.create()["thread_id"] for _ in range(4))
    for thread_id, graph_id in [(idle, "flat"), (other, "nested"), (paused, "flat")]:
        client.runs.wait(thread_id, graph_id, input={"wait": thread_id == paused})
    client.runs.create(busy, "flat", input={"wait": False}, after_seconds=600)
    time.sleep(0.01)

    def db(*args):
        return json.loads(stepwell("db", *args, "--database-url", database_url, "--json").stdout)

    def prune(*args):
        done = db("prune", "--older-than", "0s", *args)
        return done["matched"], done["pruned"]

    assert db("status")["threads"] == {"busy": 1, "idle": 2, "interrupted": 1}
    assert db("prune", "--older-than", "1h", "--yes")["matched"] == 0
    assert prune("--dry-run") == (2, 0)
    unconfirmed = stepwell("db", "prune", "--older-than", "0s", "--database-url", database_url)
    assert (unconfirmed.exit_code, "would delete 2 threads. Pass --yes" in unconfirmed.output) == (1, True)

    assert prune("--yes", "--keep-latest", "--status", "interrupted") == (1, 1)
    assert len(client.threads.get_history(paused)) == 1
    assert prune("--yes", "--graph", "flat") == (1, 1)
    assert {thread["thread_id"] for thread in client.threads.search()} == {other, paused, busy}
    assert client.runs.wait(paused, "flat", command={"resume": "yes"}) == {"order": {"total": 3}, "wait": "yes"}
    server.kill()
