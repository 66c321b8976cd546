"""Responses in each wire format, their equivalent streams, and the SDK objects for both."""

import json

import toolwire

STREAMING_PROVIDERS = ["openai", "openai-responses", "anthropic", "gemini", "gemini-interactions", "bedrock", "ollama"]
TEXT_ARGUMENT_PROVIDERS = ["openai", "openai-responses"]
SDK_OBJECT_PROVIDERS = [name for name in STREAMING_PROVIDERS if name != "bedrock"]

FINISH_REASONS = {
    "openai": {"normal": "tool_calls", "cut_off": "length", "refused": "content_filter", "failed": "error"},
    "openai-responses": {"normal": "completed", "cut_off": "incomplete", "failed": "failed"},
    "anthropic": {
        "normal": "tool_use",
        "cut_off": "max_tokens",
        "refused": "refusal",
        "continue": "pause_turn",
        "failed": "schema_enforcement_failed",
    },
    "gemini": {"normal": "STOP", "cut_off": "MAX_TOKENS", "refused": "SAFETY", "failed": "UNEXPECTED_TOOL_CALL"},
    "gemini-interactions": {
        "normal": "completed",
        "cut_off": "incomplete",
        "continue": "requires_continuation",
        "failed": "failed",
    },
    "bedrock": {
        "normal": "tool_use",
        "cut_off": "max_tokens",
        "refused": "guardrail_intervened",
        "failed": "malformed_tool_use",
    },
    "ollama": {"normal": "stop", "cut_off": "length"},
}


def make_registry(**options):
    """Return a registry and its execution log. All parameters have defaults, so a call without arguments would run."""
    tools = toolwire.ToolRegistry(**options)
    ran = []

    @tools.tool
    def note(a: int = 0, path: str = "ALL") -> dict:
        """Take a note."""
        ran.append((a, path))
        return {"a": a}

    @tools.tool
    def ping() -> str:
        ran.append("ping")
        return "pong"

    return tools, ran


def make_provider_block(provider, call_id, name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    optional_id = {} if call_id is None else {"id": call_id}
    return {
        "openai": {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}},
        "openai-responses": {"type": "function_call", "call_id": call_id, "name": name, "arguments": text},
        "anthropic": {"type": "tool_use", "id": call_id, "name": name, "input": arguments},
        "gemini": {"functionCall": {"name": name, "args": arguments, **optional_id}},
        "gemini-interactions": {"type": "function_call", "id": call_id, "name": name, "arguments": arguments},
        "bedrock": {"toolUse": {"toolUseId": call_id, "name": name, "input": arguments}},
        "ollama": {"function": {"name": name, "arguments": arguments}, **optional_id},
    }[provider]


def make_provider_response(provider, *calls, text="", thinking="", stop="normal", response_id="r1"):
    """Return a complete response. Each of `calls` is (id, name, arguments)."""
    blocks = [make_provider_block(provider, *call) for call in calls]
    reason = FINISH_REASONS[provider].get(stop, stop)

    def build_parts(thought, text_part):
        return [thought] * bool(thinking) + [text_part] * bool(text) + blocks

    match provider:
        case "openai":
            message = {"role": "assistant", "content": text or None}
            message |= {
                key: value for key, value in {"reasoning_content": thinking, "tool_calls": blocks}.items() if value
            }
            choice = {"index": 0, "message": message, "finish_reason": reason}
            return {"id": response_id, "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
        case "openai-responses":
            thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": thinking}
            content = [{"type": "output_text", "text": text, "annotations": []}]
            text_part = {
                "type": "message",
                "id": "msg_1",
                "role": "assistant",
                "status": "completed",
                "content": content,
            }
            return {
                "id": response_id,
                "object": "response",
                "status": reason,
                "output": build_parts(thought, text_part),
            }
        case "anthropic":
            content = build_parts(
                {"type": "thinking", "thinking": thinking, "signature": "c2ln"}, {"type": "text", "text": text}
            )
            message = {"id": response_id, "type": "message", "role": "assistant", "model": "m", "content": content}
            return message | {"stop_reason": reason, "usage": {"input_tokens": 1, "output_tokens": 1}}
        case "gemini":
            if thinking and blocks:
                blocks[0]["thoughtSignature"] = "c2ln+/8="
            content = {"role": "model", "parts": build_parts({"text": thinking, "thought": True}, {"text": text})}
            return {"responseId": response_id, "candidates": [{"content": content, "finishReason": reason}]}
        case "gemini-interactions":
            thought = {"type": "thought", "summary": [{"type": "text", "text": thinking}], "signature": "c2ln"}
            text_part = {"type": "model_output", "content": [{"type": "text", "text": text}]}
            return {"id": response_id, "status": reason, "steps": build_parts(thought, text_part)}
        case "bedrock":
            thought = {"reasoningContent": {"reasoningText": {"text": thinking, "signature": "c2ln"}}}
            message = {"role": "assistant", "content": build_parts(thought, {"text": text})}
            return {"output": {"message": message}, "stopReason": reason}
    message = {"role": "assistant", "content": text, "thinking": thinking, "tool_calls": blocks}
    return {"model": "m", "message": message, "done": True, "done_reason": reason}


def make_splitter(size):
    return lambda text: [text[start : start + size] for start in range(0, len(text), size)]


def make_chunks(provider, response, split_text=None):
    """Return the events that a server would stream for `response`. `split_text` splits each text into chunks."""
    return list(_EVENT_GENERATORS[provider](response, split_text or make_splitter(5)))


def _to_argument_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False) if arguments else ""


def _iter_chat_events(response, split_text):
    def make_event(delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        envelope = {"id": response.get("id"), "object": "chat.completion.chunk", "created": 1, "model": "m"}
        return envelope | {"choices": [choice]}

    choice = response["choices"][0]
    message = dict(choice["message"])
    calls = message.pop("tool_calls", None) or []
    texts = {key: message.pop(key) for key in ("reasoning_content", "reasoning", "content") if message.get(key)}
    yield make_event(message)
    for key, text in texts.items():
        yield from (make_event({key: chunk}) for chunk in split_text(text))
    for index, call in enumerate(calls):
        yield make_event({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        for chunk in split_text(call["function"].get("arguments") or ""):
            yield make_event({"tool_calls": [{"index": index, "function": {"arguments": chunk}}]})
    last = make_event({}, choice["finish_reason"])
    last["choices"][0]["native_finish_reason"] = choice.get("native_finish_reason")
    yield last


def _iter_responses_events(response, split_text):
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}
    for index, item in enumerate(response["output"]):
        location = {"output_index": index, "item_id": item.get("id", "fc")}
        initial = {"function_call": {"arguments": ""}, "message": {"content": []}}.get(item["type"], {})
        yield {"type": "response.output_item.added", **location, "item": item | initial}
        if item["type"] == "function_call":
            for chunk in split_text(item["arguments"]):
                yield {"type": "response.function_call_arguments.delta", **location, "delta": chunk}
        for content_index, part in enumerate(item["content"] if item["type"] == "message" else []):
            yield {
                "type": "response.content_part.added",
                **location,
                "content_index": content_index,
                "part": part | {"text": ""},
            }
            for chunk in split_text(part["text"]):
                yield {"type": "response.output_text.delta", **location, "content_index": content_index, "delta": chunk}
        yield {"type": "response.output_item.done", **location, "item": item}
    yield {"type": f"response.{response['status']}", "response": response}


def _iter_anthropic_events(response, split_text):
    yield {"type": "message_start", "message": {**response, "content": [], "stop_reason": None}}
    for index, part in enumerate(response["content"]):
        initial, deltas = dict(part), []
        for key in ("text", "thinking", "signature"):
            if key in part:
                initial[key] = ""
                chunks = [part[key]] if key == "signature" else split_text(part[key])
                deltas += [{"type": f"{key}_delta", key: chunk} for chunk in chunks]
        deltas += [
            {"type": "citations_delta", "citation": citation} for citation in initial.pop("citations", None) or []
        ]
        if "input" in part:
            initial["input"] = {}
            deltas += [
                {"type": "input_json_delta", "partial_json": chunk}
                for chunk in ["", *split_text(_to_argument_text(part["input"]))]
            ]
        yield {"type": "content_block_start", "index": index, "content_block": initial}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": response["stop_reason"]}, "usage": {"output_tokens": 1}}
    yield {"type": "message_stop"}


def _iter_gemini_events(response, split_text):
    def make_event(part, **rest):
        return {**response, "candidates": [{"content": {"role": "model", "parts": [part]}, **rest}]}

    candidate = response["candidates"][0]
    for part in candidate["content"]["parts"]:
        if "text" in part and "thoughtSignature" not in part:
            yield from (make_event(part | {"text": chunk}) for chunk in split_text(part["text"]))
        else:
            yield make_event(part)
    yield make_event({"text": ""}, finishReason=candidate["finishReason"])


def _iter_interactions_events(response, split_text):
    yield {"event_type": "interaction.created", "interaction": {"id": response["id"], "status": "in_progress"}}
    for index, step in enumerate(response["steps"]):
        initial = {"type": step["type"]}
        if step["type"] == "function_call":
            initial = step | {"arguments": {}}
            deltas = [
                {"type": "arguments_delta", "arguments": chunk}
                for chunk in split_text(_to_argument_text(step["arguments"]))
            ]
        elif step["type"] == "thought":
            chunks = split_text(step["summary"][0]["text"])
            deltas = [{"type": "thought_summary", "content": {"type": "text", "text": chunk}} for chunk in chunks]
            deltas.append({"type": "thought_signature", "signature": step["signature"]})
        else:
            deltas = [{"type": "text", "text": chunk} for chunk in split_text(step["content"][0]["text"])]
        yield {"event_type": "step.start", "index": index, "step": initial}
        yield from ({"event_type": "step.delta", "index": index, "delta": delta} for delta in deltas)
        yield {"event_type": "step.stop", "index": index}
    yield {"event_type": "interaction.completed", "interaction": {"id": response["id"], "status": response["status"]}}


def _iter_bedrock_events(response, split_text):
    yield {"messageStart": {"role": "assistant"}}
    for index, part in enumerate(response["output"]["message"]["content"]):
        location = {"contentBlockIndex": index}
        [(key, body)] = part.items()
        if key == "text":
            deltas = split_text(body)
        elif key == "reasoningContent":
            deltas = [{name: chunk} for name, text in body["reasoningText"].items() for chunk in split_text(text)]
        else:
            initial = {name: value for name, value in body.items() if name not in ("input", "content")}
            yield {"contentBlockStart": {**location, "start": {key: initial}}}
            deltas = (
                [{"input": chunk} for chunk in split_text(_to_argument_text(body["input"]))]
                if key == "toolUse"
                else [body["content"]]
            )
        yield from ({"contentBlockDelta": {**location, "delta": {key: delta}}} for delta in deltas)
        yield {"contentBlockStop": location}
    yield {"messageStop": {"stopReason": response["stopReason"]}}
    yield {"metadata": {"usage": {"totalTokens": 2}}}


def _iter_ollama_events(response, split_text):
    message = response["message"]
    deltas = [{key: chunk} for key in ("thinking", "content") for chunk in split_text(message.get(key, ""))]
    for delta in deltas + [{"tool_calls": [call]} for call in message.get("tool_calls", [])]:
        yield {"model": "m", "message": {"role": "assistant", "content": "", **delta}, "done": False}
    yield {**response, "message": {"role": "assistant", "content": ""}}


_EVENT_GENERATORS = dict(
    zip(
        STREAMING_PROVIDERS,
        (
            _iter_chat_events,
            _iter_responses_events,
            _iter_anthropic_events,
            _iter_gemini_events,
            _iter_interactions_events,
            _iter_bedrock_events,
            _iter_ollama_events,
        ),
        strict=True,
    )
)


def consume_stream(provider, events, **options):
    """Feed `events` to a new Stream. Return the closed stream and the events that it emitted."""
    stream = toolwire.Stream(provider, **options)
    return stream, list(stream.wrap(events))


def to_sdk_object(provider, data, *, event=False):
    """Return the official SDK's object for `data`, which is a stream event if `event` is true."""
    match provider:
        case "openai":
            from openai.types.chat import ChatCompletion, ChatCompletionChunk

            return (ChatCompletionChunk if event else ChatCompletion).construct(**data)
        case "openai-responses":
            from openai._models import construct_type
            from openai.types.responses import Response, ResponseStreamEvent

            return construct_type(type_=ResponseStreamEvent if event else Response, value=data)
        case "anthropic":
            from anthropic._models import construct_type
            from anthropic.types import Message, RawMessageStreamEvent

            return construct_type(type_=RawMessageStreamEvent if event else Message, value=data)
        case "gemini":
            from google.genai.types import GenerateContentResponse

            return GenerateContentResponse._from_response(response=json.loads(json.dumps(data)), kwargs={})
        case "gemini-interactions":
            from google.genai import interactions
            from pydantic import TypeAdapter

            return TypeAdapter(interactions.InteractionSSEEvent if event else interactions.Interaction).validate_python(
                data
            )
        case "ollama":
            from ollama import ChatResponse

            return ChatResponse(**data)
    return data


def summarize_turn(turn):
    """Return the observable fields of `turn`, for comparison."""
    results = [(result.call_id, result.name, result.status, result.text) for result in turn.results]
    return turn.text, turn.stop, results, turn.messages


def find_values(data, *keys):
    """Return the values of `keys` at any depth of `data`, in order, without descending into call arguments."""
    if isinstance(data, list):
        return [value for item in data for value in find_values(item, *keys)]
    if not isinstance(data, dict):
        return []
    inner = [value for key, value in data.items() if key not in ("input", "args", "arguments")]
    return [data[key] for key in keys if key in data] + find_values(inner, *keys)
