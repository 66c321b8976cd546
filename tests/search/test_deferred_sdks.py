"""Each official SDK completes a search, a call, an approval and a result, with over 1,000 deferred tools."""

import json
from contextlib import suppress

import pytest

from tests import corpus
from tests.providers.clients import make_user_message, send_request
from tests.providers.loopback import serve_responses
from tests.providers.traffic import STREAMING_PROVIDERS, find_values
from tests.search.shop import NATIVE_PROVIDERS, create_shop_registry, make_search_response
from toolwire import Approve, DefinitionError, Tool, testing

TOOL_COUNT = 1100
REFUND = {"order": "A1", "amount": 5}


def iter_tool_specs():
    """Real tools, or generated ones where the corpus is absent."""
    yield from corpus.load_records("tools")
    for number in range(TOOL_COUNT):
        schema = {"type": "object", "properties": {f"field_{number}": {"type": "string"}}}
        yield {"name": f"job_{number}", "description": f"Run job {number} for a customer.", "input_schema": schema}


@pytest.fixture(scope="module")
def tools():
    tools = create_shop_registry()
    for spec in iter_tool_specs():
        with suppress(DefinitionError):  # A duplicate name or an invalid schema.
            tools.register(Tool(name=spec["name"], description=spec["description"], input_schema=spec["input_schema"]))
        if len(tools) == TOOL_COUNT:
            break
    return tools


@pytest.fixture(autouse=True)
def disable_metadata_lookups(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")


@pytest.mark.parametrize("mode", ["whole", "stream"])
@pytest.mark.parametrize("provider", STREAMING_PROVIDERS)
def test_sdk_completes_search_call_and_approval_with_deferred_tools(tools, provider, mode):
    search = make_search_response(provider, "give a customer money back")
    name = tools.dispatch_all(provider, search).results[0].data["tools"][0]["name"]
    call = (name, REFUND) if provider in NATIVE_PROVIDERS else ("call_tool", {"name": name, "arguments": REFUND})
    script = [search, testing.response(provider, call), testing.response(provider, text="Done.")]
    choice = None if provider == "ollama" else tools.tool_choice(provider, "auto")

    messages = [make_user_message(provider)]
    approval_requests = []
    with serve_responses(provider, *script) as (url, requests):
        for _ in script:
            response = send_request(provider, url, tools.export(provider, cache=True), messages, mode, choice)
            turn = tools.dispatch_all(provider, response)
            for pending_call in turn.pending:
                approval_requests.append((pending_call.name, pending_call.display.label, pending_call.arguments))
                turn = tools.settle(pending_call.id, Approve())
            messages += turn.messages

    assert (approval_requests, turn.text) == ([("billing/refund", "Refund", REFUND)], "Done.")
    histories = [
        json.dumps(request.get("messages") or request.get("input") or request["contents"]) for request in requests
    ]
    assert name in histories[1]
    assert ('"input_schema' in histories[1].replace("\\", "")) == (provider not in NATIVE_PROVIDERS)
    assert "Refunded 5 on A1." in histories[2]

    [export] = {json.dumps(request.get("toolConfig", request).get("tools") or request["tools"]) for request in requests}
    if provider == "anthropic":
        assert len(find_values(json.loads(export), "defer_loading")) == TOOL_COUNT - 1
    else:
        assert len(export) < 2500
