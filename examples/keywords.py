"""Map-reduce: count each document's words in parallel, then find the words that set each one apart (TF-IDF).

Start with `{"documents": {"tea": "Steep the leaves...", "coffee": "Grind the beans..."}}`.
"""

import math
import operator
import re
from collections import Counter
from typing import Annotated, TypedDict

from stepwell.graph import START, StateGraph
from stepwell.types import Send

KEYWORDS_EACH = 3


class Library(TypedDict):
    documents: dict[str, str]


class Keywords(TypedDict):
    keywords: dict[str, list[str]]


class State(Library, Keywords):
    # The reducer merges what the parallel tasks return.
    counts: Annotated[dict[str, dict[str, int]], operator.or_]


class Document(TypedDict):
    title: str
    text: str


def fan_out(state: Library) -> list[Send] | str:
    return [Send("count", Document(title=title, text=text)) for title, text in state["documents"].items()] or "rank"


def count(document: Document) -> dict[str, dict[str, dict[str, int]]]:
    words = re.findall(r"\w{3,}", document["text"].lower())
    return {"counts": {document["title"]: dict(Counter(words))}}


def rank(state: State) -> Keywords:
    counts = {title: state["counts"][title] for title in state["documents"]}
    spread = Counter(word for words in counts.values() for word in words)

    def best(words: dict[str, int]) -> list[str]:
        weights = {word: uses * math.log((1 + len(counts)) / spread[word]) for word, uses in words.items()}
        return sorted(weights, key=lambda word: -weights[word])[:KEYWORDS_EACH]

    return {"keywords": {title: best(words) for title, words in counts.items()}}


builder = StateGraph(State, input_schema=Library, output_schema=Keywords)
builder.add_node(count)
builder.add_node(rank)
builder.add_conditional_edges(START, fan_out, ["count", "rank"])
builder.add_edge("count", "rank")
graph = builder.compile()
