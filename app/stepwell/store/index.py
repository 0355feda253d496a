"""Search by meaning: which texts a batch needs embedded, and how near two vectors are."""

import asyncio
import inspect
import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from stepwell.store.base import IndexConfig
from stepwell.store.items import Op, PutOp, SearchOp
from stepwell.store.paths import texts_at

Vector = tuple[float, ...]
"""Of length 1, or all zeros."""


def similarity(a: Vector, b: Sequence[float]) -> float:
    """The cosine of two vectors."""
    return round(math.sumprod(a, b), 12) + 0.0


class Index:
    def __init__(self, config: IndexConfig) -> None:
        if unknown := sorted(config.keys() - IndexConfig.__annotations__.keys()):
            raise ValueError(f"A store's index takes dims, embed and fields, not {unknown[0]!r}.")
        embed: Any = config.get("embed")
        if embed is None:
            raise ValueError("A store's index needs `embed`: an Embeddings object, a function or 'provider:model'.")
        self._embedder = _provider_model(embed) if isinstance(embed, str) else embed
        self._is_model = hasattr(self._embedder, "embed_documents")
        self._dims = config.get("dims")
        self._fields = config.get("fields") or ["$"]

    def embed(self, ops: Sequence[Op]) -> list[list[Vector]]:
        """For each operation, the vectors of its texts or of its query."""
        texts, documents, queries = self._texts(ops)
        if self._is_model:
            embedded = self._embedder.embed_documents(documents) if documents else []
            asked = [self._embedder.embed_query(query) for query in queries]
        else:
            embedded, asked = self._call(documents), self._call(queries)
        return self._share_out(ops, texts, self._by_text(documents, embedded), self._by_text(queries, asked))

    async def aembed(self, ops: Sequence[Op]) -> list[list[Vector]]:
        texts, documents, queries = self._texts(ops)
        if self._is_model:
            embedded = await self._embedder.aembed_documents(documents) if documents else []
            asked = await asyncio.gather(*map(self._embedder.aembed_query, queries))
        else:
            embedded, asked = await self._acall(documents), await self._acall(queries)
        return self._share_out(ops, texts, self._by_text(documents, embedded), self._by_text(queries, asked))

    def _call(self, texts: list[str]) -> Any:
        vectors = self._embedder(texts) if texts else []
        if inspect.iscoroutine(vectors):
            vectors.close()
            raise ValueError("This store's `embed` function is async, so use the async methods: aput, asearch.")
        return vectors

    async def _acall(self, texts: list[str]) -> Any:
        vectors = await asyncio.to_thread(self._embedder, texts) if texts else []
        return await vectors if inspect.isawaitable(vectors) else vectors

    def _texts(self, ops: Sequence[Op]) -> tuple[list[list[str]], list[str], list[str]]:
        """Each operation's texts, then the distinct documents and the distinct queries among them."""
        texts = [self._texts_of(op) for op in ops]
        documents: dict[str, None] = {}
        queries: dict[str, None] = {}
        for op, own in zip(ops, texts, strict=True):
            (queries if isinstance(op, SearchOp) else documents).update(dict.fromkeys(own))
        return texts, list(documents), list(queries)

    def _texts_of(self, op: Op) -> list[str]:
        if isinstance(op, SearchOp) and op.query:
            return [op.query]
        if isinstance(op, PutOp) and op.value is not None and op.index is not False:
            paths = self._fields if op.index is None else op.index
            return [text for path in paths for text in texts_at(op.value, path)]
        return []

    def _by_text(self, texts: list[str], vectors: Sequence[Sequence[float]]) -> dict[str, Vector]:
        if len(vectors) != len(texts):
            raise ValueError(f"The store's `embed` returned {len(vectors)} vectors for {len(texts)} texts.")
        return dict(zip(texts, map(self._unit, vectors), strict=True))

    def _unit(self, vector: Sequence[float]) -> Vector:
        if self._dims not in (None, len(vector)):
            raise ValueError(f"The store's `embed` returned {len(vector)} dimensions, but `dims` is {self._dims}.")
        length = math.hypot(*vector) or 1.0
        if not math.isfinite(length):
            raise ValueError("The store's `embed` returned a vector that is not finite.")
        return tuple(float(component) / length for component in vector)

    @staticmethod
    def _share_out(
        ops: Sequence[Op], texts: list[list[str]], documents: dict[str, Vector], queries: dict[str, Vector]
    ) -> list[list[Vector]]:
        return [
            [(queries if isinstance(op, SearchOp) else documents)[text] for text in own]
            for op, own in zip(ops, texts, strict=True)
        ]


def _provider_model(name: str) -> Any:
    try:
        providers = import_module("langchain.embeddings")
    except ImportError as error:
        raise ValueError(
            f"To embed with {name!r}, install stepwell[providers] and the provider's package, or pass a function."
        ) from error
    return providers.init_embeddings(name)
