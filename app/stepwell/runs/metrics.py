"""Prometheus metrics. Under `--workers`, the processes add theirs up through PROMETHEUS_MULTIPROC_DIR."""

import os
from collections.abc import Sequence
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess
from sqlalchemy import Connection, func, or_, select

from stepwell.checkpoint.ids import seconds_between
from stepwell.checkpoint.rows import CheckpointRow
from stepwell.db.schema.runs import UNFINISHED, runs
from stepwell.runs.book import Page
from stepwell.runs.records import now

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)
OWN = CollectorRegistry()
FINISHED = Counter("stepwell_runs", "Runs that have ended.", ["graph_id", "status"], registry=OWN)
STEPS = Histogram(
    "stepwell_step_seconds", "How long root graphs' steps took.", ["graph_id"], buckets=BUCKETS, registry=OWN
)
COMMITS = Histogram("stepwell_commit_seconds", "How long each group commit took.", buckets=BUCKETS, registry=OWN)
STREAMS = Gauge("stepwell_open_streams", "Streams being read.", registry=OWN, multiprocess_mode="livesum")
RUNNING, QUEUED, QUEUE_AGE = (
    Gauge(f"stepwell_{name}", f"{text}, in all processes.", registry=OWN, multiprocess_mode="mostrecent")
    for name, text in (
        ("runs_running", "Runs being executed"),
        ("runs_queued", "Runs that are due and waiting"),
        ("queue_age_seconds", "How long the oldest of them has waited"),
    )
)


def committed(pages: Sequence[Page]) -> None:
    COMMITS.observe((now() - pages[0].at).total_seconds())
    for page in pages:
        for run in page.runs:
            if run.finished:
                FINISHED.labels(run.graph_id, run.status).inc()
        if page.rows and (holder := next((run for run in page.runs if run.first_checkpoint_id), None)):
            observe, first = STEPS.labels(holder.graph_id).observe, holder.first_checkpoint_id or ""
            # The time from a checkpoint of an earlier run is a pause, not a step.
            steps = [r for r in page.rows if type(r) is CheckpointRow and not r.ns and (r.parent_id or "") >= first]
            for seconds in seconds_between([steps[0].parent_id or "", *(row.id for row in steps)] if steps else ()):
                observe(seconds)


def measure_queue(connection: Connection) -> None:
    at = now()
    RUNNING.set(connection.scalar(select(func.count()).where(UNFINISHED, runs.c.status == "running")) or 0)
    due = (UNFINISHED, runs.c.status == "pending", or_(runs.c.due_at.is_(None), runs.c.due_at <= at))
    since = func.min(func.coalesce(runs.c.due_at, runs.c.updated_at))
    waiting: int
    oldest: datetime | None
    waiting, oldest = connection.execute(select(func.count(), since).where(*due)).one()
    QUEUED.set(waiting)
    QUEUE_AGE.set((at - oldest).total_seconds() if oldest else 0)


def render() -> bytes:
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return generate_latest(OWN)
    together = CollectorRegistry()
    multiprocess.MultiProcessCollector(together)  # type: ignore[no-untyped-call]
    return generate_latest(together)
