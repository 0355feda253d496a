"""`stepwell` with its fence taken away, to show that the chaos test would notice."""

from stepwell.cli import main
from stepwell.runs import lifecycle
from stepwell.runs.errors import Fenced
from stepwell.runs.execution import Execution


def held_by_any_attempt(page, attempt):
    for run in page.runs:
        if (run.id, run.status) == (attempt.id, "running"):
            if run.attempt != attempt.attempt:
                run.saves = 0  # Or its saves would be dropped as repeats of its successor's.
            return page.thread, run
    raise Fenced("The run is over")


if __name__ == "__main__":
    lifecycle._held = held_by_any_attempt
    Execution.abandon = lambda self, reason: None
    main()
