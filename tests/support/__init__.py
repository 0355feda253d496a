"""Real parts for tests and benchmarks: a Postgres cluster and a server process."""
