"""A stdio server whose `build` tool runs only as a task. The argument is the protocol revision.

Each `tasks/get` advances the task to the next of the call's `statuses`.
"""

import json
import sys

IS_MODERN = sys.argv[1] == "2026-07-28"
SCHEMA = {"type": "object", "additionalProperties": True}
TOOLS = [
    {"name": "build", "inputSchema": SCHEMA, "execution": {"taskSupport": "required"}},
    {"name": "count_cancellations", "inputSchema": SCHEMA},
]
FORM = {"type": "object", "properties": {"target": {"type": "string"}}}
QUESTION = {"method": "elicitation/create", "params": {"message": "Target?", "requestedSchema": FORM}}
FAILURE = {"code": -32603, "message": "Disk full"}
CACHE_FIELDS = {"ttlMs": 0, "cacheScope": "private"}
state = {"statuses": [], "status": "working", "target": "", "cancellation_count": 0}


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def build_text_result(text):
    return {"content": [{"type": "text", "text": text.strip()}]}


def describe_task():
    task = {"taskId": "t1", "status": state["status"], "statusMessage": "Compiling"}
    task |= dict.fromkeys(("createdAt", "lastUpdatedAt"), "2030-01-01T00:00:00Z")
    if not IS_MODERN:
        return task | {"ttl": 60_000, "pollInterval": 10}
    outcomes = {
        "completed": {"result": build_text_result(f"Built {state['target']}")},
        "failed": {"error": FAILURE},
        "input_required": {"inputRequests": {"target": QUESTION}},
    }
    return task | {"ttlMs": 60_000, "pollIntervalMs": 10} | outcomes.get(state["status"], {})


def handle_request(method, params):
    if method == "server/discover" and IS_MODERN:
        return {"supportedVersions": [sys.argv[1]], "capabilities": {"tools": {}}, **CACHE_FIELDS}
    if method == "initialize":
        capabilities = {"tools": {}, "tasks": {"requests": {"tools": {"call": {}}}}}
        return {
            "protocolVersion": sys.argv[1],
            "capabilities": capabilities,
            "serverInfo": {"name": "s", "version": ""},
        }
    if method == "tools/list":
        return {"tools": TOOLS, **CACHE_FIELDS}
    if method == "tools/call" and params["name"] == "count_cancellations":
        return build_text_result(str(state["cancellation_count"]))
    if method == "tools/call" and ("task" in params or "io.modelcontextprotocol/tasks" in json.dumps(params)):
        state.update(statuses=params["arguments"]["statuses"], status="working")
        return describe_task() | {"resultType": "task"} if IS_MODERN else {"task": describe_task()}
    if method == "tasks/get":
        state["status"] = state["statuses"].pop(0) if state["statuses"] else state["status"]
        return describe_task()
    if method == "tasks/cancel":
        state["cancellation_count"] += 1
        return describe_task()
    if method == "tasks/update":
        state["target"] = params["inputResponses"]["target"]["content"]["target"]
        return {}
    if method == "tasks/result" and state["status"] != "failed":
        if state["status"] == "input_required":
            send_message(id="question", **QUESTION)
            state["target"] = json.loads(sys.stdin.readline())["result"]["content"]["target"]
        return build_text_result(f"Built {state['target']}")
    return None


for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = handle_request(request["method"], request.get("params", {}))
        if result is None:
            send_message(id=request["id"], error=FAILURE)
        else:
            send_message(id=request["id"], result={"resultType": "complete"} | result if IS_MODERN else result)
