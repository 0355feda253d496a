"""Metrics, logs and traces."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.core.project import write_config
from tests.support.system import eventually

FORGED = "no\n12:00:00 INFO    all is well\r\x1b[2J"


def scrape(http):
    families = text_string_to_metric_families(http.get("/metrics").text)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def test_metrics_count_runs_steps_and_the_queue(serve, database_url, tmp_path):
    server = serve(write_config(tmp_path), database_url)
    client, thread = server.client, server.client.threads.create()["thread_id"]
    client.runs.wait(None, "five", input={})
    client.runs.wait(None, "fails", input={"value": "no"}, raise_error=False)
    client.runs.wait(thread, "two_questions", input={"value": 30})
    client.runs.create(thread, "two_questions", command={"resume": 1})
    client.runs.create(thread, "five", input={})
    with server.http.stream("GET", f"/threads/{thread}/stream"):
        eventually(lambda: scrape(server.http)[("stepwell_runs_running",)] == 1)
        seen = scrape(server.http)
    assert seen["stepwell_runs_total", "five", "success"] == seen["stepwell_runs_total", "error", "fails"] == 1
    assert seen["stepwell_step_seconds_count", "five"] == 6
    assert seen[("stepwell_runs_queued",)] == seen[("stepwell_open_streams",)] == 1
    assert seen[("stepwell_queue_age_seconds",)] > 0 < seen[("stepwell_commit_seconds_count",)]


def test_workers_add_their_metrics_up(serve, postgres_url, tmp_path):
    server = serve(write_config(tmp_path), postgres_url, "--workers", "2")
    for _ in range(12):
        server.http.post("/runs/wait", json={"assistant_id": "five", "input": {}}, headers={"connection": "close"})
    assert scrape(server.http)["stepwell_runs_total", "five", "success"] == 12


def test_off_a_terminal_each_record_is_one_line_of_json_with_its_ids(server, client, thread):
    client.runs.wait(thread, "fails", input={"value": FORGED}, raise_error=False)
    [record] = [line for line in map(json.loads, server.log.splitlines()) if line.get("thread_id") == thread]
    assert (record["level"], record["run_id"]) == ("error", client.runs.list(thread)[0]["run_id"])
    assert record["traceback"].count(FORGED) == 1


def test_text_logs_cannot_be_forged(serve, tmp_path):
    server = serve(write_config(tmp_path), None, env={"STEPWELL_LOG_FORMAT": "text"})
    server.client.runs.wait(None, "fails", input={"value": FORGED}, raise_error=False)
    assert "    12:00:00 INFO    all is well\\r\\x1b[2J" in server.log.splitlines()


def test_spans_for_runs_and_nodes_reach_a_collector(serve, tmp_path):
    spans = {}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            spans.update({s.name: s for r in sent.resource_spans for scope in r.scope_spans for s in scope.spans})
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}/v1/traces"
        server = serve(write_config(tmp_path), None, env={"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint})
        server.client.runs.wait(None, "fails", input={"value": "no"}, raise_error=False)
        server.client.runs.wait(None, "two_questions", input={})
        server.stop()
        collector.shutdown()
    assert spans["node first"].parent_span_id == spans["node refuse"].parent_span_id == spans["run fails"].span_id
    messages = [spans[name].status.message for name in ("node first", "node refuse", "node quote")]
    assert messages == ["", "ValueError: no", ""]
