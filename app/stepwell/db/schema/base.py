"""What every table shares."""

from typing import Any

from sqlalchemy import MetaData, Table, Text

SCHEMA = "stepwell"
metadata = MetaData(schema=SCHEMA, naming_convention={"ix": "%(table_name)s_by_%(column_0_N_name)s"})

Key = Text().with_variant(Text(collation="C"), "postgresql")
"""Text that sorts by its bytes on both databases."""


def table(name: str, *parts: Any, **options: Any) -> Table:
    """SQLite has no schemas, so names carry a prefix: the file may hold an application's own tables."""
    return Table(f"stepwell_{name}", metadata, *parts, **options)
