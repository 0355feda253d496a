"""A self-hosted HTTP server, and an engine, for stateful graphs and agents."""
