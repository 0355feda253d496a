"""The example graphs do what their docstrings say."""

import runpy

import pytest

from stepwell.checkpoint.memory import InMemorySaver
from stepwell.types import Command
from tests.support.system import ROOT

EXAMPLES = ROOT / "examples"
THREAD = {"configurable": {"thread_id": "1"}}
ESSAY = "Wells hold water. Bananas ripen quickly. Steps lead to water. Owls hoot. Wells have steps."


def example(name):
    return runpy.run_path(EXAMPLES / f"{name}.py")


def test_a_small_refund_is_paid_at_once():
    assert example("approval")["graph"].invoke({"order": "A", "amount": 20})["status"] == "paid"


@pytest.mark.parametrize(
    ("answers", "status", "amount"),
    [([True], "paid", 250), ([False], "declined", 250), ([80], "paid", 80), (["no", 900, False], "declined", 250)],
)
def test_a_large_refund_waits_for_a_clear_answer(answers, status, amount):
    graph = example("approval")["builder"].compile(checkpointer=InMemorySaver())
    result = graph.invoke({"order": "A", "amount": 250}, THREAD)
    for answer in answers:
        assert result["__interrupt__"][0].value["question"] == "Refund 250.00 for order A?"
        result = graph.invoke(Command(resume=answer), THREAD)
    assert result == {"order": "A", "amount": amount, "status": status}


def test_shorten_keeps_the_sentences_that_belong_together():
    result = example("shorten")["graph"].invoke({"text": ESSAY, "max_words": 10})
    assert (result["text"], result["fits"]) == ("Wells hold water. Steps lead to water. Wells have steps.", True)


@pytest.mark.parametrize("limit", [1, 2, 3, 4, 25])
def test_shorten_ends_in_good_order_at_any_limit(limit):
    result = example("shorten")["graph"].invoke({"text": ESSAY, "max_words": 1}, {"recursion_limit": limit})
    assert (result["text"].count("."), result["fits"]) == (max(1, 5 - (limit - 1)), False)


def test_keywords_set_documents_apart():
    graph = example("keywords")["graph"]
    documents = {"tea": "Steep the leaves in hot water", "coffee": "Grind the beans, pour water"}
    expected = {"tea": ["steep", "leaves", "hot"], "coffee": ["grind", "beans", "pour"]}
    assert graph.invoke({"documents": documents}) == {"keywords": expected}
    assert graph.invoke({"documents": {}}) == {"keywords": {}}


def test_the_examples_are_served_with_their_schemas(serve):
    client = serve(EXAMPLES / "stepwell.json", None).client
    assistants = {assistant["graph_id"]: assistant["assistant_id"] for assistant in client.assistants.search()}
    inputs = {
        name: set(client.assistants.get_schemas(id)["input_schema"]["properties"]) for name, id in assistants.items()
    }
    assert inputs["approval"] >= {"order", "amount"}
    assert inputs["shorten"] >= {"text", "max_words"}
    assert (inputs["keywords"], inputs["agent"]) == ({"documents"}, {"messages"})
    assert client.runs.wait(None, "keywords", input={"documents": {"a": "well"}}) == {"keywords": {"a": ["well"]}}
