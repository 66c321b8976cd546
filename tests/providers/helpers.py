"""Sample calls and dispatch helpers shared by the provider tests."""

import pytest

import toolwire
from tests.providers.traffic import (
    STREAMING_PROVIDERS,
    consume_stream,
    make_chunks,
    make_provider_response,
    make_registry,
    to_sdk_object,
)
from toolwire import File, Image

FIRST_CALL, SECOND_CALL = ("x", "note", {"a": 1}), ("y", "note", {"a": 2})
ID_KEYS = ("id", "call_id", "tool_call_id", "tool_use_id", "toolUseId")
PNG = Image(b"\x89PNG\r\n\x1a\n-pixels-")
PDF = File(b"%PDF-1.7 pages", name="q3 report.v2.pdf")
CALL_WITH_PATH = ("x", "note", {"a": 1, "path": "tmp/cache"})
parametrize_provider = pytest.mark.parametrize("provider", STREAMING_PROVIDERS)


def dispatch_stream(provider, events, **options):
    tools, ran = make_registry()
    stream, emitted = consume_stream(provider, events, **options)
    turn = tools.dispatch_all(provider, stream)
    started = [event.id for event in emitted if event.type == "call_started"]
    assert sorted(event.id for event in emitted if event.type == "call_ended") == sorted(started)
    assert [result.call_id for result in turn.results] == started
    return turn, ran


def dispatch_response(provider, response):
    tools, ran = make_registry()
    return tools.dispatch_all(provider, response), ran


PARTIAL_RESPONSES = {
    "openai": lambda response: [
        response["choices"][0],
        response["choices"][0]["message"],
        response["choices"][0]["message"]["tool_calls"],
    ],
    "openai-responses": lambda response: [response["output"]],
    "anthropic": lambda response: [{"role": "assistant", "content": response["content"]}, response["content"]],
    "gemini": lambda response: [
        response["candidates"][0],
        response["candidates"][0]["content"],
        response["candidates"][0]["content"]["parts"],
    ],
    "gemini-interactions": lambda response: [response["steps"]],
    "bedrock": lambda response: [
        response["output"],
        response["output"]["message"],
        response["output"]["message"]["content"],
    ],
    "ollama": lambda response: [response["message"]],
}


def dispatch_events(provider, events, **options):
    tools, ran = make_registry(**options)
    return tools.dispatch_all(provider, consume_stream(provider, events)[0]), ran


def make_resumable_responses(provider):
    response = make_provider_response(
        provider, FIRST_CALL, text="One. ", stop="CONTINUATION" if provider == "gemini" else "continue"
    )
    events = make_chunks(provider, response)
    if provider == "anthropic":
        fields = {"stop_details": {"resumption": {"type": "available", "token": "dG9rZW4="}}}
        targets = response, events[-2]["delta"]
    elif provider == "gemini":
        fields = {"continuationToken": "dG9rZW4="}
        targets = response["candidates"][0], events[-1]["candidates"][0]
    else:
        fields = {"continuation_token": "dG9rZW4="}
        targets = response, events[-1]["interaction"]
    for target in targets:
        target.update(fields)
    return response, to_sdk_object(provider, response), consume_stream(provider, events)[0]


def dispatch_returning(provider, value, response=None):
    tools = toolwire.ToolRegistry()
    tools.tool(name="get", description="Get.", input_schema={"type": "object"}, execute=lambda _: value)
    return tools.dispatch_all(
        provider, response or make_provider_response(provider, ("x", "get", {}), ("y", "get", {}))
    )


def make_chat_events(*fragments, finish="tool_calls"):
    """Return Chat Completions events for `fragments`, each a tuple of (index, id, name, arguments)."""
    deltas = [
        {"index": index, "id": call_id, "function": {"name": name, "arguments": text}}
        for index, call_id, name, text in fragments
    ]
    events = [{"id": "r", "choices": [{"delta": {"tool_calls": [delta]}}]} for delta in deltas]
    return [*events, {"choices": [{"delta": {}, "finish_reason": finish}]}]
