"""Threads and the life of a run: admit, execute, finish, recover. Knows no HTTP."""
