"""A minimal stdio server whose tools can change its tool list or terminate it.

The first argument is a directory. The server logs each start and call to `log` in it, and exits if `broken` exists.
"""

import json
import os
import sys
import time
from pathlib import Path

directory = Path(sys.argv[1])
tool_names = ["pid", "crash", "offer", "env"]


def log_event(event):
    with (directory / "log").open("a") as log:
        print(event, file=log)


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call_tool(name, arguments):
    log_event(name)
    if name == "crash":
        os._exit(1)
    if name == "offer":
        tool_names[4:] = arguments["names"]
        send_message(method="notifications/tools/list_changed")
    if "sleep" in arguments:
        time.sleep(arguments["sleep"])
    if "size" in arguments:
        return "x" * arguments["size"]
    if name == "env":
        return json.dumps({"key": os.environ.get("KEY"), "arguments": sys.argv[2:], "cwd": os.getcwd()})
    return str(os.getpid())


log_event("start")
if (directory / "broken").exists():
    sys.exit(1)

for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        server = {"name": "scripted", "version": "1"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": server}
        send_message(id=request["id"], result=result)
    elif request["method"] == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object", "additionalProperties": True}} for name in tool_names]
        send_message(id=request["id"], result={"tools": tools})
    elif request["method"] == "tools/call":
        text = call_tool(request["params"]["name"], request["params"]["arguments"])
        send_message(id=request["id"], result={"content": [{"type": "text", "text": text}]})
    elif "id" in request:
        send_message(id=request["id"], error={"code": -32601, "message": "Method not found"})
