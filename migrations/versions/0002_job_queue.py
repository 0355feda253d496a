"""PgQueuer's tables, on Postgres."""

from stepwell.db.queue import install_queue

revision = "0002"
down_revision = "0001"


def upgrade(op):
    install_queue(op.get_bind())
