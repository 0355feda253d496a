"""`--workers N`: several processes on one port, each replaced if it dies."""

import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess

from prometheus_client.multiprocess import mark_process_dead

log = logging.getLogger(__name__)
LOOK_SECONDS = 0.05
RESTART_SECONDS = 1
# Not forked: a child must not inherit whatever threads and connections an import has made.
_CONTEXT = multiprocessing.get_context("spawn")
Work = Callable[[Callable[[], None]], None]
"""Runs in a child, and calls its argument once it is serving."""


class _Child:
    def __init__(self, work: Work) -> None:
        self.ready = _CONTEXT.Event()
        self.process: BaseProcess = _CONTEXT.Process(target=work, args=(self.ready.set,))
        self.process.start()
        self.started = time.monotonic()


def supervise(count: int, work: Work, on_ready: Callable[[], None]) -> None:
    """Returns after SIGTERM or SIGINT, once the children have drained."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    metrics = tempfile.TemporaryDirectory(prefix="stepwell-metrics-")
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = metrics.name
    children = [_Child(work) for _ in range(count)]
    try:
        while not signals and not all(child.ready.is_set() for child in children):
            if any(child.process.exitcode is not None and not child.ready.is_set() for child in children):
                sys.exit(1)  # The child has said why, and another would only say it again.
            time.sleep(LOOK_SECONDS)
        if not signals:
            on_ready()
        while not signals:
            for index, child in enumerate(children):
                if (code := child.process.exitcode) is not None and time.monotonic() > child.started + RESTART_SECONDS:
                    log.warning("Process %s exited with code %d. Starting another.", child.process.pid, code)
                    mark_process_dead(child.process.pid)  # type: ignore[no-untyped-call]
                    children[index] = _Child(work)
            time.sleep(LOOK_SECONDS)
    finally:
        for child in children:
            child.process.terminate()
        for child in children:
            child.process.join()
        metrics.cleanup()
