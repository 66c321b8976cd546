"""Build fake responses and streams for each wire format. A provider subclass uses the format of its base."""

from functools import singledispatch
from typing import Any, NamedTuple

from toolwire.errors import ProviderError
from toolwire.providers.anthropic import Anthropic
from toolwire.providers.base import Provider
from toolwire.providers.bedrock import Bedrock
from toolwire.providers.gemini.generate_content import Gemini
from toolwire.providers.gemini.interactions import Interactions
from toolwire.providers.mcp import Mcp
from toolwire.providers.ollama import Ollama
from toolwire.providers.openai.chat_completions import Chat, LegacyFunctions
from toolwire.providers.openai.responses import Responses
from toolwire.providers.payload import Fields

_MODEL = "scripted"
_CHUNK_LENGTH = 8


class FakeCall(NamedTuple):
    id: str
    name: str
    arguments: Any
    argument_text: str


class FakeTurn(NamedTuple):
    id: str
    calls: list[FakeCall]
    text: str
    is_truncated: bool

    def get_finish_reason(self, *, calls: str, done: str, cut_off: str) -> str:
        """Return the one of the provider's three finish reasons that applies to this turn."""
        if self.is_truncated:
            return cut_off
        return calls if self.calls else done

    def split_blocks(self) -> list[list[str]]:
        """Return the chunks of each block of the response: its text, if any, and then the arguments of each call."""
        texts = [self.text] if self.text else []
        return [_split_text(text) for text in texts + [call.argument_text for call in self.calls]]


@singledispatch
def write_response(provider: Provider, turn: FakeTurn) -> Fields:
    """Return the complete response for `turn` in the format of `provider`."""
    raise ProviderError(f"toolwire.testing cannot write a response for {provider.name}.")


@singledispatch
def write_events(provider: Provider, turn: FakeTurn) -> list[Fields]:
    """Return the stream events for `turn` in the format of `provider`."""
    raise ProviderError(f"toolwire.testing cannot write a stream for {provider.name}.")


def _split_text(text: str) -> list[str]:
    return [text[start : start + _CHUNK_LENGTH] for start in range(0, len(text), _CHUNK_LENGTH)]


def _get_only_call(provider: Provider, turn: FakeTurn) -> FakeCall:
    if len(turn.calls) != 1:
        raise ProviderError(f"{provider.name} supports one call per response, got {len(turn.calls)}.")
    return turn.calls[0]


def _write_function(call: FakeCall) -> Fields:
    return {"name": call.name, "arguments": call.argument_text}


# Chat Completions


@write_response.register
def _write_chat_response(provider: Chat, turn: FakeTurn) -> Fields:
    message: Fields = {"role": "assistant", "content": turn.text or None}
    key = "function_call" if isinstance(provider, LegacyFunctions) else "tool_calls"
    if turn.calls and key == "function_call":
        message[key] = _write_function(_get_only_call(provider, turn))
    elif turn.calls:
        message[key] = [{"id": call.id, "type": "function", "function": _write_function(call)} for call in turn.calls]
    reason = turn.get_finish_reason(calls=key, done="stop", cut_off="length")
    choice = {"index": 0, "message": message, "finish_reason": reason}
    envelope = {"id": f"chatcmpl-{turn.id}", "object": "chat.completion", "created": 0, "model": _MODEL}
    return {**envelope, "choices": [choice], "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}}


@write_events.register
def _write_chat_events(provider: Chat, turn: FakeTurn) -> list[Fields]:
    response = write_response(provider, turn)
    deltas: list[Fields] = [{"role": "assistant"}]
    deltas += [{"content": chunk} for chunk in _split_text(turn.text)]
    for index, call in enumerate(turn.calls):
        header: Fields = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
        fragments = [header] + [{"function": {"arguments": chunk}} for chunk in _split_text(call.argument_text)]
        if isinstance(provider, LegacyFunctions):
            deltas += [{"function_call": fragment["function"]} for fragment in fragments]
        else:
            deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]
    choices: list[Fields] = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": response["choices"][0]["finish_reason"]})
    return [{**response, "object": "chat.completion.chunk", "choices": [choice], "usage": None} for choice in choices]


# Responses


@write_response.register
def _write_responses_response(provider: Responses, turn: FakeTurn) -> Fields:
    output: list[Fields] = []
    if turn.text:
        message = {"type": "message", "id": f"msg_{turn.id}", "role": "assistant", "status": "completed"}
        output.append({**message, "content": [{"type": "output_text", "text": turn.text, "annotations": []}]})
    for call in turn.calls:
        item = {"type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "status": "completed"}
        output.append(item | _write_function(call))
    return {
        "id": f"resp_{turn.id}",
        "object": "response",
        "created_at": 0,
        "model": _MODEL,
        "status": turn.get_finish_reason(calls="completed", done="completed", cut_off="incomplete"),
        "incomplete_details": {"reason": "max_output_tokens"} if turn.is_truncated else None,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


@write_events.register
def _write_responses_events(provider: Responses, turn: FakeTurn) -> list[Fields]:
    response = write_response(provider, turn)
    started: Fields = {**response, "status": "in_progress", "incomplete_details": None, "output": []}
    events: list[Fields] = [{"type": "response.created", "response": started}]
    for index, item in enumerate(response["output"]):
        location = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            opening: Fields = {**item, "status": "in_progress", "content": []}
            updates = _write_responses_text_events(item["content"][0])
        else:
            opening = {**item, "status": "in_progress", "arguments": ""}
            prefix = "response.function_call_arguments"
            updates = [{"type": f"{prefix}.delta", "delta": chunk} for chunk in _split_text(item["arguments"])]
            updates.append({"type": f"{prefix}.done", "arguments": item["arguments"]})
        events.append({"type": "response.output_item.added", "output_index": index, "item": opening})
        events += [update | location for update in updates]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{response['status']}", "response": response})
    return [{**event, "sequence_number": number} for number, event in enumerate(events)]


def _write_responses_text_events(part: Fields) -> list[Fields]:
    text = part["text"]
    events: list[Fields] = [{"type": "response.content_part.added", "part": {**part, "text": ""}}]
    events += [{"type": "response.output_text.delta", "delta": chunk, "logprobs": []} for chunk in _split_text(text)]
    events.append({"type": "response.output_text.done", "text": text, "logprobs": []})
    events.append({"type": "response.content_part.done", "part": part})
    return [{**event, "content_index": 0} for event in events]


# Anthropic


@write_response.register
def _write_anthropic_response(provider: Anthropic, turn: FakeTurn) -> Fields:
    content: list[Fields] = [{"type": "text", "text": turn.text}] if turn.text else []
    content += [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in turn.calls]
    return {
        "id": f"msg_{turn.id}",
        "type": "message",
        "role": "assistant",
        "model": _MODEL,
        "content": content,
        "stop_reason": turn.get_finish_reason(calls="tool_use", done="end_turn", cut_off="max_tokens"),
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


@write_events.register
def _write_anthropic_events(provider: Anthropic, turn: FakeTurn) -> list[Fields]:
    response = write_response(provider, turn)

    events: list[Fields] = [{"type": "message_start", "message": {**response, "content": [], "stop_reason": None}}]
    for index, (block, chunks) in enumerate(zip(response["content"], turn.split_blocks(), strict=True)):
        if block["type"] == "text":
            opening, delta_type, key = block | {"text": ""}, "text_delta", "text"
        else:
            opening, delta_type, key = block | {"input": {}}, "input_json_delta", "partial_json"
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        for chunk in chunks:
            events.append({"type": "content_block_delta", "index": index, "delta": {"type": delta_type, key: chunk}})
        events.append({"type": "content_block_stop", "index": index})
    delta = {"stop_reason": response["stop_reason"]}
    return [*events, {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 0}}, {"type": "message_stop"}]


# Gemini


@write_response.register
def _write_gemini_response(provider: Gemini, turn: FakeTurn) -> Fields:
    parts: list[Fields] = [{"text": turn.text}] if turn.text else []
    return _write_gemini_chunk(turn, parts + _write_gemini_calls(turn), is_last=True)


@write_events.register
def _write_gemini_events(provider: Gemini, turn: FakeTurn) -> list[Fields]:
    parts: list[Fields] = [{"text": chunk} for chunk in _split_text(turn.text)]
    chunks = [_write_gemini_chunk(turn, [part], is_last=False) for part in parts + _write_gemini_calls(turn)]
    return [*chunks, _write_gemini_chunk(turn, [{"text": ""}], is_last=True)]


def _write_gemini_calls(turn: FakeTurn) -> list[Fields]:
    return [{"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}} for call in turn.calls]


def _write_gemini_chunk(turn: FakeTurn, parts: list[Fields], *, is_last: bool) -> Fields:
    candidate: Fields = {"index": 0, "content": {"role": "model", "parts": parts}}
    if is_last:
        candidate["finishReason"] = turn.get_finish_reason(calls="STOP", done="STOP", cut_off="MAX_TOKENS")
    usage = {"promptTokenCount": 0, "candidatesTokenCount": 0, "totalTokenCount": 0}
    return {"responseId": turn.id, "modelVersion": _MODEL, "candidates": [candidate], "usageMetadata": usage}


# Gemini Interactions


@write_response.register
def _write_interactions_response(provider: Interactions, turn: FakeTurn) -> Fields:
    steps: list[Fields] = []
    if turn.text:
        steps.append({"type": "model_output", "content": [{"type": "text", "text": turn.text}]})
    for call in turn.calls:
        steps.append({"type": "function_call", "id": call.id, "name": call.name, "arguments": call.arguments})
    status = turn.get_finish_reason(calls="requires_action", done="completed", cut_off="incomplete")
    return {"id": turn.id, "model": _MODEL, "status": status, "steps": steps}


@write_events.register
def _write_interactions_events(provider: Interactions, turn: FakeTurn) -> list[Fields]:
    response = write_response(provider, turn)

    started = {"id": turn.id, "status": "in_progress"}
    events: list[Fields] = [{"event_type": "interaction.created", "interaction": started}]
    for index, (step, chunks) in enumerate(zip(response["steps"], turn.split_blocks(), strict=True)):
        if step["type"] == "model_output":
            opening, delta_type, key = {"type": "model_output"}, "text", "text"
        else:
            opening, delta_type, key = step | {"arguments": {}}, "arguments_delta", "arguments"
        events.append({"event_type": "step.start", "index": index, "step": opening})
        for chunk in chunks:
            events.append({"event_type": "step.delta", "index": index, "delta": {"type": delta_type, key: chunk}})
        events.append({"event_type": "step.stop", "index": index})
    completed = {"id": turn.id, "status": response["status"]}
    return [*events, {"event_type": "interaction.completed", "interaction": completed}]


# Bedrock


@write_response.register
def _write_bedrock_response(provider: Bedrock, turn: FakeTurn) -> Fields:
    content: list[Fields] = [{"text": turn.text}] if turn.text else []
    content += [{"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}} for call in turn.calls]
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": turn.get_finish_reason(calls="tool_use", done="end_turn", cut_off="max_tokens"),
        "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
        "metrics": {"latencyMs": 0},
    }


@write_events.register
def _write_bedrock_events(provider: Bedrock, turn: FakeTurn) -> list[Fields]:
    response = write_response(provider, turn)
    blocks = response["output"]["message"]["content"]

    events: list[Fields] = [{"messageStart": {"role": "assistant"}}]
    for index, (block, chunks) in enumerate(zip(blocks, turn.split_blocks(), strict=True)):
        if call := block.get("toolUse"):
            opening = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            events.append({"contentBlockStart": {"contentBlockIndex": index, "start": opening}})
        for chunk in chunks:
            delta = {"toolUse": {"input": chunk}} if call else {"text": chunk}
            events.append({"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}})
        events.append({"contentBlockStop": {"contentBlockIndex": index}})
    events.append({"messageStop": {"stopReason": response["stopReason"]}})
    return [*events, {"metadata": {"usage": response["usage"], "metrics": response["metrics"]}}]


# Ollama. Calls get no IDs, because its Python client drops them.


@write_response.register
def _write_ollama_response(provider: Ollama, turn: FakeTurn) -> Fields:
    message: Fields = {"role": "assistant", "content": turn.text}
    if turn.calls:
        message["tool_calls"] = [{"function": {"name": call.name, "arguments": call.arguments}} for call in turn.calls]
    reason = turn.get_finish_reason(calls="stop", done="stop", cut_off="length")
    return {"model": _MODEL, "message": message, "done": True, "done_reason": reason}


@write_events.register
def _write_ollama_events(provider: Ollama, turn: FakeTurn) -> list[Fields]:
    response = write_response(provider, turn)
    empty = {"role": "assistant", "content": ""}
    deltas: list[Fields] = [{"content": chunk} for chunk in _split_text(turn.text)]
    deltas += [{"tool_calls": [block]} for block in response["message"].get("tool_calls", [])]
    chunks = [{"model": _MODEL, "message": empty | delta, "done": False} for delta in deltas]
    return [*chunks, {**response, "message": empty}]


# MCP, where the call is a client's request


@write_response.register
def _write_mcp_request(provider: Mcp, turn: FakeTurn) -> Fields:
    call = _get_only_call(provider, turn)
    params = {"name": call.name, "arguments": call.arguments}
    return {"jsonrpc": "2.0", "id": call.id, "method": "tools/call", "params": params}
