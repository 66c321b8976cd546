"""A loopback Chat Completions server with scripted responses, errors, stalls and disconnects."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

END_EARLY = sentinel("END_EARLY")


@dataclass
class PlainResponse:
    """A non-streaming JSON response."""

    status: int
    body: dict


@dataclass
class FinishReason:
    reason: str


class Stall(threading.Event):
    """Blocks the response until the event is set."""


class LoopbackModel(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = []
        self.requests = []
        self.stalls = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def queue_responses(self, *responses):
        """Queue responses. Each is an item or a list of items: text, a (name, arguments) call, or a marker."""
        for response in responses:
            self.script.append(response if isinstance(response, list) else [response])

    def create_stall(self):
        self.stalls.append(Stall())
        return self.stalls[-1]

    def reset(self):
        for stall in self.stalls:
            stall.set()
        self.script.clear()
        self.requests.clear()

    def get_contents(self, role):
        """Return the content of the messages with `role` in the last request."""
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == role]

    def handle_error(self, request, client_address):
        """Ignore errors, since the client is expected to disconnect from a stalled response."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        items = self.server.script.pop(0)
        if isinstance(items[0], Stall):
            items[0].wait()
        if isinstance(items[0], PlainResponse):
            self.send_headers(items[0].status, "application/json")
            self.wfile.write(json.dumps(items[0].body).encode())
        else:
            self.send_headers(200, "text/event-stream")
            self.send_stream(items)

    def send_headers(self, status, content_type):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("x-should-retry", "false")
        self.end_headers()

    def send_stream(self, items):
        reason = "stop"
        for index, item in enumerate(items):
            if item is END_EARLY:
                return
            if isinstance(item, Stall):
                item.wait()
            elif isinstance(item, FinishReason):
                reason = item.reason
            elif isinstance(item, str):
                self.send_chunk({"content": item})
            else:
                name, arguments = item
                text = arguments if isinstance(arguments, str) else json.dumps(arguments)
                call = {"index": index, "id": f"call_{index}", "function": {"name": name, "arguments": text}}
                self.send_chunk({"tool_calls": [call]})
        self.send_chunk({}, reason)
        self.wfile.write(b"data: [DONE]\n\n")

    def send_chunk(self, delta, finish_reason=None):
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    def log_message(self, *arguments):
        pass
