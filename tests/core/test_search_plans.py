"""A search reads no more threads than it has to, whatever Postgres guesses."""

from sqlalchemy import insert

from stepwell.db.schema.runs import threads
from stepwell.runs import labels, thread_search
from stepwell.runs.records import THREAD_FIELDS, Thread, now, thread_values
from tests.core.test_migrations import on

ROWS_READ = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'stepwell_threads'"


def test_a_rare_label_is_looked_up_among_common_ones(postgres_url):
    made = [Thread(str(n), now(), now(), now(), {"team": "small" if n < 50 else "large"}) for n in range(3000)]

    def fill(connection):
        connection.execute(insert(threads), [dict(zip(THREAD_FIELDS, thread_values(t), strict=True)) for t in made])
        labels.relabel(connection, [(t.id, frozenset(), labels.of("thread", t.metadata)) for t in made])
        connection.exec_driver_sql("ANALYZE")

    def search(connection):
        before = connection.exec_driver_sql(ROWS_READ).scalar_one()
        wanted = thread_search.ThreadFilter(labels.containing("thread", {"team": "small"}))
        found = thread_search.search_threads(connection, wanted, "created_at", "desc", 100, 0)
        return len(found), connection.exec_driver_sql(ROWS_READ).scalar_one() - before

    found, read = on(postgres_url, None, fill, search)
    assert found == 50 <= read < 100
