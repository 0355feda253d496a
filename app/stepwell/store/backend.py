"""What the built-in stores do alike before they touch their data: check a batch, and embed its texts."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from stepwell.store.base import BaseStore, IndexConfig, TTLConfig, checked_labels, checked_namespace
from stepwell.store.index import Index, Vector
from stepwell.store.items import GetOp, ListNamespacesOp, Op, PutOp, Result, SearchOp
from stepwell.store.matching import compile_filter

Batch = list[tuple[Op, list[Vector]]]
"""Checked operations, each with the vectors of its texts or of its query."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MAX_TTL = 1000 * 365 * 24 * 60


def now() -> int:
    """Stores count time in microseconds since the epoch."""
    return time.time_ns() // 1000


def as_datetime(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def lifetime(op: PutOp) -> int | None:
    return None if op.ttl is None else round(op.ttl * 60e6)


class Backend(BaseStore):
    supports_ttl = True

    def __init__(self, *, index: IndexConfig | None = None, ttl: TTLConfig | None = None) -> None:
        self.index_config = index
        self.ttl_config = ttl
        self._index = None if index is None else Index(index)
        self._omits_expired = (ttl or {}).get("omit_expired", True)
        if unknown := sorted((ttl or {}).keys() - TTLConfig.__annotations__.keys()):
            raise ValueError(f"A store's ttl takes {', '.join(TTLConfig.__annotations__)}, not {unknown[0]!r}.")
        _check_ttl((ttl or {}).get("default_ttl"))

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        checked = [_checked(op) for op in ops]
        vectors = self._index.embed(checked) if self._index else [[]] * len(checked)
        return self._apply(list(zip(checked, vectors, strict=True)))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        checked = [_checked(op) for op in ops]
        vectors = await self._index.aembed(checked) if self._index else [[]] * len(checked)
        return await self._aapply(list(zip(checked, vectors, strict=True)))

    @abstractmethod
    def _apply(self, batch: Batch) -> list[Result]:
        """Answer the reads, then make all of the writes or none."""

    @abstractmethod
    async def _aapply(self, batch: Batch) -> list[Result]: ...


def _checked(op: Op) -> Op:
    match op:
        case GetOp():
            return GetOp(checked_labels(op.namespace), str(op.key), op.refresh_ttl)
        case PutOp(value=None):
            return PutOp(checked_labels(op.namespace), str(op.key), None)
        case PutOp():
            if not isinstance(op.value, Mapping):
                raise TypeError(f"The value of item {op.key!r} must be a dict, not {type(op.value).__name__}.")
            if not (op.index is None or op.index is False or isinstance(op.index, list | tuple)):
                raise ValueError(f"index must be a list of paths, False or None, not {op.index!r}.")
            _check_ttl(op.ttl)
            return PutOp(checked_namespace(op.namespace), str(op.key), dict(op.value), op.index, op.ttl)
        case SearchOp():
            _check_counts(limit=op.limit, offset=op.offset)
            compile_filter(op.filter)
            return op._replace(namespace_prefix=checked_labels(op.namespace_prefix))
        case ListNamespacesOp():
            _check_counts(limit=op.limit, offset=op.offset, max_depth=op.max_depth or 0)
            return op
    raise TypeError(f"{op!r} is not a store operation.")


def _check_counts(**counts: Any) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or not 0 <= count < 2**31:
            raise ValueError(f"{name} must be a whole number from 0 to {2**31 - 1}, not {count!r}.")


def _check_ttl(ttl: Any) -> None:
    if ttl is not None and not (isinstance(ttl, int | float) and 0 <= ttl <= _MAX_TTL):
        raise ValueError(f"ttl must be a number of minutes from 0 to {_MAX_TTL}, or None to keep the item: {ttl!r}.")
