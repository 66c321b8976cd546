"""A stdio server that violates the protocol. It does not use the SDK, which would reject these messages."""

import json
import sys

OPEN_SCHEMA = {"type": "object", "additionalProperties": True}
PAGES = {
    None: [
        {"name": "answer", "inputSchema": OPEN_SCHEMA, "outputSchema": {"type": "nonsense"}, "kind": "client"},
        {"name": "text_schema", "inputSchema": "none"},
        {"description": "nameless", "inputSchema": OPEN_SCHEMA},
        42,
    ],
    "b": [
        {"name": "untyped", "inputSchema": {"properties": {"n": {"type": "integer"}}}, "annotations": {"x": 1}},
        {"name": "dangling", "inputSchema": {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}},
        {"name": "odd_text", "inputSchema": OPEN_SCHEMA, "description": ["a"]},
    ],
    "c": [{"name": "last", "inputSchema": OPEN_SCHEMA, "annotations": "none"}],
}
NEXT_CURSORS = {None: "b", "b": "c", "c": "b"}

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    if request["method"] == "initialize":
        server = {"name": "malformed", "version": "1"}
        response = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}}
    elif request["method"] == "tools/list":
        response = {"result": {"tools": PAGES[params.get("cursor")], "nextCursor": NEXT_CURSORS[params.get("cursor")]}}
    elif request["method"] == "tools/call":
        response = params["arguments"]
    else:
        response = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **response}), flush=True)
