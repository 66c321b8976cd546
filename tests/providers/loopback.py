"""A loopback HTTP server that replays responses, complete or streamed, in each provider's framing."""

import json
import struct
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from zlib import crc32

from tests.providers.traffic import make_chunks


def _encode_aws_frame(event):
    [(name, body)] = event.items()
    fields = {":message-type": "event", ":event-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    payload = json.dumps(body).encode()
    frame = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    frame += struct.pack(">I", crc32(frame)) + headers + payload
    return frame + struct.pack(">I", crc32(frame))


def _encode_events(provider, events):
    if provider == "bedrock":
        return "application/vnd.amazon.eventstream", b"".join(map(_encode_aws_frame, events))
    if provider == "ollama":
        return "application/x-ndjson", "".join(f"{json.dumps(event)}\n" for event in events).encode()
    names = [f"event: {event['type']}\n" if provider == "anthropic" else "" for event in events]
    lines = (f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True))
    return "text/event-stream", "".join(lines).encode()


@contextmanager
def serve_responses(provider, *responses):
    """Yield the base URL and the list of request bodies received so far. An int response is an HTTP error."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = responses[len(requests)]
            requests.append(request)
            if isinstance(response, int):
                self.send_error(response)
                return
            content_type, body = "application/json", json.dumps(response).encode()
            if request.get("stream") or "stream" in self.path:
                content_type, body = _encode_events(provider, make_chunks(provider, response))
            self.send_response(200)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
