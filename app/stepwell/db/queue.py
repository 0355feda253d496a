"""PgQueuer's tables, as its release 2.5 declares them. Migrations use this, so it must never change.

Two things differ from its own installation. No trigger sends NOTIFY, because transactions that notify commit one
at a time across the whole cluster; the dispatcher notifies after the commit instead. And its log keeps nothing:
a job is only a nudge, and the history worth having is in the runs.
"""

from sqlalchemy import Connection

_INSTALL = (
    """CREATE TYPE stepwell.pgqueuer_status
        AS ENUM ('queued', 'picked', 'successful', 'exception', 'canceled', 'deleted', 'failed')""",
    """CREATE TABLE stepwell.pgqueuer (
        id bigserial PRIMARY KEY,
        priority integer NOT NULL,
        queue_manager_id uuid,
        created timestamptz NOT NULL DEFAULT now(),
        updated timestamptz NOT NULL DEFAULT now(),
        heartbeat timestamptz NOT NULL DEFAULT now(),
        execute_after timestamptz NOT NULL DEFAULT now(),
        status stepwell.pgqueuer_status NOT NULL,
        entrypoint text NOT NULL,
        dedupe_key text,
        payload bytea,
        headers jsonb,
        attempts integer NOT NULL DEFAULT 0,
        slot bigint,
        cancel_requested timestamptz
    ) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_cost_delay = 0)""",
    "CREATE INDEX pgqueuer_ep_ea_idx ON stepwell.pgqueuer (entrypoint, execute_after) WHERE status = 'queued'",
    """CREATE INDEX pgqueuer_ep_prio_id_idx ON stepwell.pgqueuer (entrypoint, priority DESC, execute_after, id)
        WHERE status = 'queued'""",
    "CREATE INDEX pgqueuer_picked_heartbeat_idx ON stepwell.pgqueuer (heartbeat) WHERE status = 'picked'",
    """CREATE UNIQUE INDEX pgqueuer_unique_dedupe_key ON stepwell.pgqueuer (dedupe_key)
        WHERE status IN ('queued', 'picked') AND dedupe_key IS NOT NULL""",
    """CREATE TABLE stepwell.pgqueuer_log (
        id bigint,
        created timestamptz,
        job_id bigint,
        status stepwell.pgqueuer_status,
        priority integer,
        entrypoint text,
        traceback jsonb,
        aggregated boolean
    )""",
    "CREATE FUNCTION stepwell.discard_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
    """CREATE TRIGGER discard BEFORE INSERT ON stepwell.pgqueuer_log
        FOR EACH ROW EXECUTE FUNCTION stepwell.discard_row()""",
)


def install_queue(connection: Connection) -> None:
    if connection.dialect.name == "postgresql":
        for statement in _INSTALL:
            connection.exec_driver_sql(statement)
