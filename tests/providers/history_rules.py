"""Each API's constraints on a history, derived from its documented errors and independent of toolwire."""

import re

ID_PATTERNS = {
    "openai": r".{1,40}",
    "openai-responses": r".{1,64}",
    "anthropic": r"[a-zA-Z0-9_-]+",
    "gemini-interactions": r".+",
    "bedrock": r"[a-zA-Z0-9_-]{1,64}",
}
ITEM_LIST_PROVIDERS = ("openai-responses", "gemini-interactions")


def parse_message(provider, message):
    """Return `message` as a list of (kind, id, name), where kind is "call", "result" or "other"."""
    if provider in ("openai", "ollama"):
        if message["role"] == "tool":
            return [("result", message.get("tool_call_id"), message.get("tool_name"))]
        calls = message.get("tool_calls") or []
        return [("call", call.get("id"), call["function"]["name"]) for call in calls] or [("other", None, None)]
    if provider in ITEM_LIST_PROVIDERS:
        kinds = {"function_call": "call", "function_call_output": "result", "function_result": "result"}
        return [(kinds.get(message.get("type"), "other"), message.get("call_id", message.get("id")), None)]
    content = message["parts" if provider == "gemini" else "content"]
    return [_parse_block(block, message["role"]) for block in ([{}] if isinstance(content, str) else content)]


def _parse_block(block, role):
    if block.get("type") == "tool_use":
        return "call", block["id"], None
    if block.get("type") == "tool_result":
        return "result", block["tool_use_id"], None
    if "toolUse" in block and block["toolUse"].get("type") != "server_tool_use":
        return "call", block["toolUse"]["toolUseId"], None
    if "toolResult" in block and role == "user":
        return "result", block["toolResult"]["toolUseId"], None
    for key, kind in (("functionCall", "call"), ("functionResponse", "result")):
        if key in block:
            return kind, block[key].get("id"), block[key]["name"]
    return "other", None, None


def assert_valid_history(provider, history):
    """Raise AssertionError if the provider would reject `history`."""
    used_ids = set()
    unanswered = []
    is_answering = False
    previous_role = previous_type = None
    for message in history:
        entries = parse_message(provider, message)
        assert entries, "an empty message"
        role = message.get("role")
        kinds = [kind for kind, *_ in entries]
        assert kinds.count("call") <= 128 or provider != "openai", "too many calls"
        if provider == "bedrock":
            assert previous_role or role == "user", "the first message is not a user message"
        if provider == "gemini" and "call" in kinds:
            assert previous_role == "user", "a call turn does not follow a user turn"
        if previous_type == "reasoning":
            assert kinds != ["result"] and role in (None, "assistant"), "reasoning without its following item"
        previous_role = role
        previous_type = message.get("type")

        if unanswered and kinds[0] != "result":
            is_from_model = role in (None, "assistant") and message.get("type") != "user_input"
            assert provider in ITEM_LIST_PROVIDERS and is_from_model and not is_answering, f"no result for {unanswered}"
        assert "result" not in kinds[kinds.count("result") :], "a result comes after other content"
        for kind, call_id, name in entries:
            if kind == "result":
                match = next((call for call in unanswered if call[0] == call_id and name in (None, call[1])), None)
                assert match, f"no call for the result {call_id or name}"
                unanswered.remove(match)
            elif kind == "call":
                if provider in ID_PATTERNS:
                    assert re.fullmatch(ID_PATTERNS[provider], call_id), f"the id {call_id!r} is invalid"
                assert not call_id or call_id not in used_ids, f"the id {call_id!r} is a duplicate"
                used_ids.add(call_id)
                unanswered.append((call_id, name))
        is_answering = kinds[0] == "result"
        if is_answering and provider in ("anthropic", "bedrock", "gemini"):
            assert not unanswered, f"no result for {unanswered} in the next message"
    assert not unanswered, f"no result for {unanswered}"


def assert_thinking_prefix_unchanged(original, edited):
    """Raise AssertionError if a signed thinking block of Claude's follows a message that differs from `original`."""
    for index, message in enumerate(edited):
        blocks = message.get("content") if isinstance(message.get("content"), list) else []
        for block in blocks:
            reasoning = block.get("reasoningContent", {}).get("reasoningText", block)
            if message.get("role") == "assistant" and reasoning.get("signature"):
                assert edited[:index] == original[:index], "a thinking block is bound to a different conversation"
