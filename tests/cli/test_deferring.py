"""A server defers parts of LangSmith's and PgQueuer's imports, which must not show."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.core.project import write_config
from tests.support.server import Server
from tests.support.system import eventually

PROGRAM = """
import sys
import stepwell.cli.process
stepwell.cli.deferring.import_sparingly("pgqueuer")
assert sys.get_lazy_imports() == "normal" and sys.get_lazy_imports_filter() is None
assert not {"langsmith.types", "croniter"} & sys.modules.keys()
from langsmith.types import Run
from pgqueuer import SchedulerManager
assert isinstance(Run, type) and isinstance(SchedulerManager, type)
"""


def test_what_is_deferred_loads_when_it_is_used():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_run_is_traced_to_langsmith(tmp_path):
    bodies = []

    class LangSmith(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers.get("content-length", 0))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"version": "0.10.0"}).encode())

        do_GET = do_PATCH = do_POST

    with ThreadingHTTPServer(("127.0.0.1", 0), LangSmith) as mock:
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{mock.server_port}"
        env = {"LANGSMITH_TRACING": "true", "LANGSMITH_ENDPOINT": endpoint, "LANGSMITH_API_KEY": "unchecked"}
        with Server(write_config(tmp_path), None, env=env) as server:
            server.client.runs.wait(None, "two_questions", input={})
            eventually(lambda: b'"name":"quote"' in b"".join(bodies))
        mock.shutdown()
