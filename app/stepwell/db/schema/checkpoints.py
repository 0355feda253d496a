"""Checkpoints and their pending writes. What `data` holds is the business of `stepwell.checkpoint`."""

from functools import cache
from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Text, bindparam, func
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.sql.selectable import TableValuedAlias
from sqlalchemy.types import JSON

from stepwell.db.schema.base import Key, table

checkpoints = table(
    "checkpoints",
    Column("thread_id", Key, primary_key=True),
    Column("ns", Key, primary_key=True),
    Column("id", Key, primary_key=True),
    Column("parent_id", Key),
    Column("run_id", Key),
    Column("data", LargeBinary, nullable=False),
    Column("base_id", Key),
    Column("base_ns", Key),
    Column("hidden", Boolean, nullable=False),
    Column("shortcut_id", Key),
)

writes = table(
    "checkpoint_writes",
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("thread_id", Key, nullable=False),
    Column("ns", Key, nullable=False),
    Column("checkpoint_id", Key, nullable=False),
    Column("run_id", Key),
    Column("data", LargeBinary, nullable=False),
    Index("stepwell_checkpoint_writes_by_checkpoint", "thread_id", "ns", "checkpoint_id"),
)


@cache
def each_of(dialect: str, name: str) -> TableValuedAlias:
    """The list of texts bound as `name`, as a table with the column `value`."""
    if dialect == "sqlite":
        return func.json_each(bindparam(name, type_=JSON)).table_valued("value")
    texts: Any = bindparam(name, type_=ARRAY(Text, dimensions=1))
    return func.unnest(texts).table_valued("value").render_derived()
