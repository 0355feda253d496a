"""Where a server process sends its logs and traces."""

import json
import logging
import os
import re
import sys
import textwrap
from datetime import UTC, datetime

from stepwell.registry.project import ProjectError
from stepwell.runs.observing import current_run
from stepwell.settings import Settings

CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029]")
COLOURS = {logging.WARNING: "33", logging.ERROR: "31", logging.CRITICAL: "31"}


def start(settings: Settings) -> None:
    readable = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(_Text() if readable else _Json())
    logging.basicConfig(level="WARNING", handlers=[handler], force=True)
    logging.getLogger("stepwell").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        _export_traces()


def _ids(record: logging.LogRecord) -> dict[str, str]:
    run = current_run.get()
    ids = {"thread_id": run.thread_id, "run_id": run.id} if run else {}
    return ids | {name: getattr(record, name) for name in ("thread_id", "run_id") if hasattr(record, name)}


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_ids(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


class _Text(logging.Formatter):
    """Only a record's first line starts at the margin, so no text inside one can pass for another."""

    def format(self, record: logging.LogRecord) -> str:
        text = record.getMessage() + "".join(f" {name}={value}" for name, value in _ids(record).items())
        if record.exc_info:
            text += "\n" + self.formatException(record.exc_info)
        first, newline, rest = CONTROL.sub(lambda match: ascii(match[0])[1:-1], text).partition("\n")
        level = f"{record.levelname:7}"
        if sys.stderr.isatty():
            level = f"\x1b[{COLOURS.get(record.levelno, '2')}m{level}\x1b[0m"
        return f"{self.formatTime(record, '%H:%M:%S')} {level} {first}{newline}{textwrap.indent(rest, '    ')}"


def _export_traces() -> None:
    from opentelemetry import trace

    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise ProjectError("An OTLP endpoint is set, and exporting traces needs stepwell's `otel` extra.") from None
    os.environ.setdefault("OTEL_SERVICE_NAME", "stepwell")
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
