"""Our store, as graphs that run on LangGraph's engine expect to find it."""

from collections.abc import Iterable
from typing import Any, cast

from langgraph.store import base as theirs

from stepwell.store import base as ours


class LangGraphStore(theirs.BaseStore):
    def __init__(self, store: ours.BaseStore) -> None:
        self.store = store
        self.supports_ttl = store.supports_ttl
        self.ttl_config = cast("theirs.TTLConfig | None", store.ttl_config)

    def batch(self, ops: Iterable[theirs.Op]) -> list[theirs.Result]:
        return [_their_result(result) for result in self.store.batch(map(_our_op, ops))]

    async def abatch(self, ops: Iterable[theirs.Op]) -> list[theirs.Result]:
        return [_their_result(result) for result in await self.store.abatch(map(_our_op, ops))]


def _our_op(op: theirs.Op) -> ours.Op:
    match op:
        case theirs.GetOp():
            return ours.GetOp(*op)
        case theirs.PutOp():
            return ours.PutOp(*op)
        case theirs.SearchOp():
            return ours.SearchOp(*op)
        case theirs.ListNamespacesOp():
            conditions = tuple(ours.MatchCondition(*condition) for condition in op.match_conditions or ())
            return ours.ListNamespacesOp(conditions, op.max_depth, op.limit, op.offset)
    raise TypeError(f"{op!r} is not a store operation.")


def _their_result(result: Any) -> Any:
    if isinstance(result, list):
        return [_their_result(entry) for entry in result]
    if not isinstance(result, ours.Item):
        return result
    fields = {name: getattr(result, name) for name in ours.Item.__slots__}
    if isinstance(result, ours.SearchItem):
        return theirs.SearchItem(**fields, score=result.score)
    return theirs.Item(**fields)
