import asyncio
import json
from copy import deepcopy

import pytest

from tests.integrations.web.http_client import (
    AG_UI_BODY,
    USER_MESSAGE,
    build_approved_part,
    build_body,
    build_output_part,
    post_chat,
)

pytestmark = pytest.mark.anyio


def iter_paths(value, path=()):
    members = ()
    if isinstance(value, dict):
        members = value.items()
    elif isinstance(value, list):
        members = enumerate(value)
    for key, member in members:
        yield (*path, key)
        yield from iter_paths(member, (*path, key))


@pytest.mark.parametrize(
    "content_type", ["text/plain", "application/x-www-form-urlencoded", "text/plain;application/json", ""]
)
async def test_read_request_non_json_content_type_returns_415(shop, content_type):
    response = await post_chat(
        shop, content=json.dumps(build_body()), headers={"x-user": "ana", "content-type": content_type}
    )
    assert (response.status_code, shop.model_inputs) == (415, [])


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (b"", "not readable JSON"),
        (b'{"id": "\xff"}', "not readable JSON"),
        (b'{"id": NaN}', "not readable JSON"),
        pytest.param(b"[" * 100_000, "recursion limit", id="deep"),
        (b"[]", "JSON object"),
        ({}, "id: Field required"),
        ({"id": "chat", "messages": []}, "messages: "),
        ({"id": "chat", "messages": [USER_MESSAGE] * 10_001}, "at most 10000 items"),
        (build_body(*[{"type": "step-start"}] * 10_001), "at most 10000 items"),
        ({**build_body(), "id": "x" * 300}, "id: "),
        ({**build_body(), "id": "a\0"}, "id: "),
        ({"id": "chat", "messages": [{**USER_MESSAGE, "parts": [{"type": "text", "text": " "}]}]}, "empty"),
        (
            {**AG_UI_BODY, "resume": [{"interruptId": "x", "status": "resolved", "payload": {"approved": 1}}]},
            "approved: ",
        ),
    ],
)
async def test_read_request_invalid_body_returns_400_with_reason(shop, body, expected_message):
    content = body if isinstance(body, bytes) else json.dumps(body)
    response = await post_chat(shop, content=content, headers={"x-user": "ana", "content-type": "application/json"})
    assert (response.status_code, response.headers["content-type"]) == (400, "text/plain; charset=utf-8")
    assert expected_message in response.text


async def test_read_request_wrong_value_type_causes_no_server_error(shop, caplog):
    shop.serve(reply=lambda chat: asyncio.sleep(0), page_tools=True)
    text = {"type": "text", "text": "Hi", "providerMetadata": {"toolwire": {"step": "s"}}}
    ag_ui = {
        **AG_UI_BODY,
        "messages": [
            {"id": "u1", "role": "user", "content": [{"type": "text", "text": "Buy"}]},
            {"id": "a1", "role": "assistant", "toolCalls": [{"id": "c"}]},
            {"id": "t1", "role": "tool", "toolCallId": "c", "content": [{"type": "text", "text": "1"}]},
        ],
        "resume": [{"interruptId": "c", "status": "resolved", "payload": {"approved": True}}],
        "tools": [{"name": "dim", "parameters": {"type": "object", "properties": {"by": {"$ref": "#"}}}}],
        "forwardedProps": {"regenerate": True},
    }
    for valid_body in (build_body(text, build_approved_part("c"), build_output_part("d", 1)), ag_ui):
        for *path, key in iter_paths(valid_body):
            for wrong_value in (None, 1, "", [[]], {"a": {}}):
                parent = body = deepcopy(valid_body)
                for segment in path:
                    parent = parent[segment]
                parent[key] = wrong_value
                assert (await post_chat(shop, body)).status_code in (200, 400)
    assert not caplog.records


async def test_read_request_replaces_only_lone_surrogates(shop):
    shop.queue_responses("Hello.")
    body = {"id": "chat", "messages": [{**USER_MESSAGE, "parts": [{"type": "text", "text": "🙂 \\ud83d \ud83d"}]}]}
    await post_chat(shop, content=json.dumps(body), headers={"x-user": "ana", "content-type": "application/json"})
    assert shop.summarize_model_input() == ["🙂 \\ud83d \ufffd"]
