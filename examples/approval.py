"""A refund that waits for a person when it is large.

Start with `{"order": "A-17", "amount": 250}`. Answer `true`, `false`, or a smaller amount to pay instead.
"""

from typing import Literal

from pydantic import BaseModel, Field

from stepwell.graph import START, StateGraph
from stepwell.types import Command, interrupt

NEEDS_APPROVAL_ABOVE = 100


class Refund(BaseModel):
    order: str
    amount: float = Field(gt=0)
    status: Literal["new", "paid", "declined"] = "new"


def review(refund: Refund) -> Command[Literal["pay", "decline"]]:
    if refund.amount <= NEEDS_APPROVAL_ABOVE:
        return Command(goto="pay")
    question = f"Refund {refund.amount:.2f} for order {refund.order}?"
    # A resumed node runs again from its first line, so anything with an effect belongs in a later node.
    answer = interrupt({"question": question})
    while not isinstance(answer, bool):
        if isinstance(answer, int | float) and 0 < answer <= refund.amount:
            return Command(update={"amount": answer}, goto="pay")
        answer = interrupt({"question": question, "hint": "Answer true, false or a smaller amount."})
    return Command(goto="pay" if answer else "decline")


def pay(refund: Refund) -> dict[str, str]:
    # Call your payment provider here. A node that a crash cut short runs again, so send it an idempotency key.
    return {"status": "paid"}


def decline(refund: Refund) -> dict[str, str]:
    return {"status": "declined"}


builder = StateGraph(Refund)
builder.add_node(review)
builder.add_node(pay)
builder.add_node(decline)
builder.add_edge(START, "review")
graph = builder.compile()
