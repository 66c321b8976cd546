"""Small provider payloads."""

import json


def make_call_block(name, arguments, id="call_1"):
    """Return an OpenAI call block. `arguments` is JSON text, or data to encode."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": id, "type": "function", "function": {"name": name, "arguments": text}}


def make_response(*calls, provider="openai"):
    """Return a complete response with `calls`, (name, arguments) pairs that get the ids call_0, call_1 and so on."""
    calls = [(f"call_{index}", name, arguments) for index, (name, arguments) in enumerate(calls)]
    if provider == "openai":
        message = {
            "role": "assistant",
            "content": None,
            "tool_calls": [make_call_block(name, arguments, id) for id, name, arguments in calls],
        }
        return {
            "object": "chat.completion",
            "choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}],
        }
    if provider == "openai-functions":
        ((_, name, arguments),) = calls
        message = {"role": "assistant", "content": None, "function_call": make_call_block(name, arguments)["function"]}
        return {"object": "chat.completion", "choices": [{"finish_reason": "function_call", "message": message}]}
    if provider == "openai-responses":
        output = [
            {"type": "function_call", "call_id": id, **make_call_block(name, arguments)["function"]}
            for id, name, arguments in calls
        ]
        return {"object": "response", "status": "completed", "output": output}
    if provider == "anthropic":
        content = [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments in calls]
        return {"type": "message", "role": "assistant", "content": content, "stop_reason": "tool_use"}
    if provider in ("gemini", "gemini-openapi"):
        parts = [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls]
        return {"candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}]}
    if provider == "gemini-interactions":
        steps = [
            {"type": "function_call", "id": id, "name": name, "arguments": arguments} for id, name, arguments in calls
        ]
        return {"id": "i1", "status": "requires_action", "steps": steps}
    if provider == "bedrock":
        content = [{"reasoningContent": {"redactedContent": b"\xff\x00"}}]
        content += [{"toolUse": {"toolUseId": id, "name": name, "input": arguments}} for id, name, arguments in calls]
        return {"output": {"message": {"role": "assistant", "content": content}}, "stopReason": "tool_use"}
    if provider == "ollama":
        tool_calls = [{"function": {"name": name, "arguments": arguments}} for _, name, arguments in calls]
        return {"message": {"role": "assistant", "content": "", "tool_calls": tool_calls}, "done": True}
    ((id, name, arguments),) = calls
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
