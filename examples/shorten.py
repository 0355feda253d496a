"""A loop that returns its best effort when steps run short, where it would otherwise hit the recursion limit.

Start with `{"text": "...", "max_words": 30}`. Each step drops the sentence that has least to do with the rest.
"""

import re
from collections import Counter
from typing import Literal, NotRequired, TypedDict

from stepwell.graph import START, StateGraph
from stepwell.managed import RemainingSteps


class Draft(TypedDict):
    text: str
    max_words: int
    fits: NotRequired[bool]
    remaining_steps: RemainingSteps


def sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.!?])\s+", text.strip())


def words(text: str) -> list[str]:
    return re.findall(r"\w+", text.lower())


def fits(draft: Draft) -> bool:
    return len(words(draft["text"])) <= draft["max_words"]


def trim(draft: Draft) -> dict[str, str]:
    uses = Counter(words(draft["text"]))

    def relevance(sentence: str) -> float:
        own = words(sentence)
        return sum(uses[word] for word in own) / max(len(own), 1)

    kept = sentences(draft["text"])
    kept.remove(min(kept, key=relevance))
    return {"text": " ".join(kept)}


def report(draft: Draft) -> dict[str, bool]:
    return {"fits": fits(draft)}


def choose(draft: Draft) -> Literal["trim", "report"]:
    # Trimming once more takes two steps: its own, and the report's.
    can_trim = draft["remaining_steps"] >= 2 and len(sentences(draft["text"])) > 1
    return "trim" if can_trim and not fits(draft) else "report"


builder = StateGraph(Draft)
builder.add_node(trim)
builder.add_node(report)
builder.add_conditional_edges(START, choose)
builder.add_conditional_edges("trim", choose)
graph = builder.compile()
