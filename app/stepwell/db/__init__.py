"""Tables, connections and batched commits. The only package that knows which database it is talking to."""

from stepwell.db.batch import Batcher
from stepwell.db.connect import open_database
from stepwell.db.database import Database, DatabaseError, DatabaseUnavailable
from stepwell.db.portal import Portal

__all__ = ["Batcher", "Database", "DatabaseError", "DatabaseUnavailable", "Portal", "open_database"]
