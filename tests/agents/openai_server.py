"""Enough of OpenAI's chat completions API, on loopback, for the real client to talk to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Completions(BaseHTTPRequestHandler):
    """Plays back `server.replies`: text, or a `(tool name, argument text)` pair."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        reply, number = self.server.replies.pop(0), len(self.server.requests)
        head = {"id": f"chat-{number}", "created": 0, "model": request["model"]}
        finish = "stop" if isinstance(reply, str) else "tool_calls"
        if request.get("stream"):
            choices = [*({"delta": delta} for delta in deltas(reply, number)), {"delta": {}, "finish_reason": finish}]
            chunks = ({**head, "object": "chat.completion.chunk", "choices": [{"index": 0, **c}]} for c in choices)
            self.answer("text/event-stream", "".join(f"data: {d}\n\n" for d in [*map(json.dumps, chunks), "[DONE]"]))
        else:
            choice = {"index": 0, "message": message(reply, number), "finish_reason": finish}
            self.answer("application/json", json.dumps({**head, "object": "chat.completion", "choices": [choice]}))

    def answer(self, kind, body):
        self.send_response(200)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())


def message(reply, number):
    if isinstance(reply, str):
        return {"role": "assistant", "content": reply}
    call = {
        "index": 0,
        "id": f"call-{number}",
        "type": "function",
        "function": {"name": reply[0], "arguments": reply[1]},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def deltas(reply, number):
    is_text = isinstance(reply, str)
    text = reply if is_text else reply[1]
    yield message("" if is_text else (reply[0], ""), number)
    for start in range(0, len(text), 4):
        piece = text[start : start + 4]
        yield {"content": piece} if is_text else {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}


@contextmanager
def openai_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Completions) as server:
        server.replies, server.requests = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
