"""The example agent, on a real server, through the official client."""

from langgraph_sdk import get_sync_client


def test_it_streams_tokens_and_pauses_for_approval(serve, pytestconfig):
    server = serve(str(pytestconfig.rootpath / "examples/stepwell.json"), None)
    client = get_sync_client(url=server.url)
    thread = client.threads.create()["thread_id"]

    def tokens(**run):
        parts = client.runs.stream(thread, "agent", stream_mode="messages-tuple", **run)
        messages = (part.data[0] for part in parts if part.event == "messages")
        return [message["content"] for message in messages if message["type"] != "tool" and message["content"]]

    def say(text):
        return tokens(input={"messages": [{"role": "user", "content": text}]})

    def decide(kind):
        return tokens(command={"resume": {"decisions": [{"type": kind}]}})

    def questions():
        return client.threads.get_state(thread)["interrupts"]

    assert say("Where is order A-17?")[:5] == ["Order ", "A-17 ", "is ", "a ", "brass "]
    assert say("Refund A-17") == []
    (question,) = questions()
    assert client.threads.get(thread)["status"] == "interrupted"
    assert [(a["name"], a["args"]) for a in question["value"]["action_requests"]] == [
        ("refund_order", {"order": "A-17"})
    ]

    assert (decide("maybe"), questions()) == ([], [question])

    assert "".join(decide("approve")) == "Order A-17 has been refunded. Is there anything else?"
    assert (client.threads.get(thread)["status"], questions()) == ("idle", [])
