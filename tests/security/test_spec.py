"""The published OpenAPI document is current, and the server keeps to it whatever it is sent."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.core.project import write_config

SPEC = Path(__file__).parents[2] / "openapi" / "openapi.json"
SECONDS = os.environ.get("STEPWELL_FUZZ_SECONDS")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
ENDLESS = r"^/threads/\{thread_id\}/stream"


def test_the_document_is_current(serve, tmp_path):
    """To update it: STEPWELL_WRITE_SPEC=1 pytest -k the_document_is_current"""
    served = serve(write_config(tmp_path), None).http.get("/openapi.json").json()
    if os.environ.get("STEPWELL_WRITE_SPEC"):
        SPEC.write_text(json.dumps(served, indent=1) + "\n")
    assert served == json.loads(SPEC.read_text())


@pytest.mark.timeout(0 if SECONDS else 240)
def test_generated_requests_get_replies_within_the_spec(serve, database_url, tmp_path):
    """Short and seeded. Set STEPWELL_FUZZ_SECONDS for a long run."""
    # Webhooks are off, so that no generated URL is ever requested; runs are cut short, so that no wait is long.
    config = write_config(tmp_path, http={"disable_webhooks": True})
    server = serve(config, database_url, env={"STEPWELL_MAX_RUN_SECONDS": "2"})
    client = server.client
    threads = [client.threads.create()["thread_id"] for _ in range(6)]
    for thread, graph in zip(threads, ["two_questions", "five", "nested", "parallel", "two_questions"], strict=False):
        client.runs.wait(thread, graph, input={})
    known = {
        "thread_id": threads,
        "run_id": [client.runs.list(thread)[0]["run_id"] for thread in threads[:-1]],
        "assistant_id": ["five", "two_questions", client.assistants.create("nested")["assistant_id"]],
        "graph_id": ["five"],
    }
    (tmp_path / "known.json").write_text(json.dumps(known))
    length = ["--max-time", SECONDS, "--max-examples", "100"] if SECONDS else ["--max-examples", "5", "--seed", "1"]
    command = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{server.url}/openapi.json",
        "--checks",
        CHECKS,
        *length,
    ]
    command += ["--phases", "fuzzing", "--exclude-path-regex", ENDLESS, "--suppress-health-check", "all"]
    hooks = {"SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("fuzz_hooks.py"))}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | hooks, capture_output=True, text=True)
    print(done.stdout[-20_000:], done.stderr[-2000:])
    assert done.returncode == 0
    assert "Exception in ASGI" not in server.log
