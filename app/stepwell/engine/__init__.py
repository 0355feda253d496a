"""Plan a step, run its tasks, apply their writes. Knows no HTTP and no SQL."""
