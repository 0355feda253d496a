"""Keeping personal data out of a conversation."""

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool

from stepwell.agents import create_agent
from stepwell.agents.middleware import PIIDetectionError, PIIMiddleware
from tests.agents.support import ask, call, model, wants


def seen_by_model(text, *middleware):
    llm = model("ok")
    create_agent(llm, middleware=middleware).invoke({"messages": [HumanMessage(text)]})
    return llm.prompts[0][0][1]


@pytest.mark.parametrize(
    "kind, text, expected",
    [
        ("email", "to zoë.b+x@mail.example.com.", "to X."),
        ("credit_card", "3782 822463 10005 but not 4111 1111 1111 1112", "X but not 4111 1111 1111 1112"),
        (
            "ip",
            "192.0.2.1:80, 2001:db8::1. Not 1.2.3.4.5, 999.1.1.1 or 12:30:45",
            "X:80, X. Not 1.2.3.4.5, 999.1.1.1 or 12:30:45",
        ),
        ("mac_address", "00-1a-2b-3c-4d-5e", "X"),
        ("url", "(https://example.com/a?b=1), not notes.txt", "(X), not notes.txt"),
    ],
)
def test_detectors(kind, text, expected):
    assert seen_by_model(text, PIIMiddleware(kind)) == expected.replace("X", f"[REDACTED_{kind.upper()}]")


@pytest.mark.parametrize("unit", ["a", "a.", "1", "a@", "1:", "www.", "a-"])
def test_one_very_long_word_is_read_without_stalling(unit):
    middleware = [PIIMiddleware(kind) for kind in ("email", "credit_card", "ip", "mac_address", "url")]
    assert seen_by_model(unit * 100_000 + " end", *middleware).endswith(" end")


def test_content_blocks_keep_their_shape():
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    seen = seen_by_model([{"type": "text", "text": "a@example.com"}, image], PIIMiddleware("email"))
    assert seen == [{"type": "text", "text": "[REDACTED_EMAIL]"}, image]


def test_a_hash_is_not_hashed_again_after_a_restart():
    once = seen_by_model("pin 1234", PIIMiddleware("pin", detector=r"\d+", strategy="hash"))
    assert "1234" not in once
    assert seen_by_model(once, PIIMiddleware("pin", detector=r"\d+", strategy="hash")) == once


def test_block_raises_before_the_model_and_does_not_repeat_the_data(invoke):
    with pytest.raises(PIIDetectionError) as caught:
        invoke(
            create_agent(model(), middleware=[PIIMiddleware("email", strategy="block")]), {"messages": "a@example.com"}
        )
    assert caught.value.matches[0]["value"] == "a@example.com" and "example" not in str(caught.value)


def test_no_stream_shows_what_was_redacted_from_a_reply_or_a_tool():
    def streamed(agent):
        return str(list(agent.stream(ask(), stream_mode=["messages", "updates", "values", "tools"])))

    guard = [PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)]
    lookup = tool("lookup", description="Find.")(lambda: "a@example.com")
    for agent in (
        create_agent(GenericFakeChatModel(messages=iter(["write to a@example.com"])), middleware=guard),
        create_agent(model(wants(call("lookup")), "ok"), [lookup], middleware=guard),
    ):
        text = streamed(agent)
        assert "[REDACTED_EMAIL]" in text and "example.com" not in text
