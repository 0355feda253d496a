"""A run as clients see it, in replies and in webhooks."""

from stepwell.runs.records import Json, Run
from stepwell.runs.request import RunRequest


def show_run(run: Run, request: RunRequest) -> Json:
    shown = ("input", "command", "config", "context", "stream_mode", "subgraphs", "resumable", "durability", "webhook")
    kwargs = {name: getattr(request, name) for name in (*shown, "interrupt_before", "interrupt_after")}
    return {
        "run_id": run.id,
        "thread_id": run.thread_id,
        "assistant_id": run.assistant_id,
        "status": run.status,
        "metadata": request.metadata,
        "multitask_strategy": request.multitask_strategy,
        "kwargs": kwargs,
        "created_at": run.created_at,
        "updated_at": run.updated_at,
    }
