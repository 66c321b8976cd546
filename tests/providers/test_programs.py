"""Calls from the providers' own programs (`allowed_callers`)."""

import json
from datetime import UTC, datetime, timedelta

import anthropic
import pytest
from pydantic import BaseModel

from toolwire import Approve, Stream, ToolRegistry, testing

CALLERS = {"anthropic": "code_execution_20260120", "openai-responses": "programmatic"}


class Order(BaseModel):
    id: int


def list_orders(count: int) -> list[Order]:
    """List orders."""
    return [Order(id=index) for index in range(count)]


def create_registry(provider, allowed_callers, function=list_orders, **options):
    tools = ToolRegistry(page_results=True)
    tools.register(
        function, name="orders", provider_options={provider: {"allowed_callers": allowed_callers}}, **options
    )
    return tools


def make_program_response(provider, count=1):
    response = testing.response(provider, ("orders", {"count": count}))
    if provider == "anthropic":
        response["content"][0]["caller"] = {"type": CALLERS[provider], "tool_id": "srvtoolu_1"}
    else:
        response["output"][0]["caller"] = {"type": "program", "caller_id": "call_program"}
    return response


@pytest.mark.parametrize("provider", CALLERS)
def test_program_result_is_whole_after_approval(provider):
    tools = create_registry(provider, [CALLERS[provider]], kind="approval", max_result_size=300)
    (call,) = tools.dispatch_all(provider, make_program_response(provider, 500)).pending
    block = tools.settle(call.id, Approve()).results[0].block
    assert len(json.loads(block.get("content") or block["output"])) == 500


@pytest.mark.parametrize("provider", CALLERS)
def test_program_result_over_provider_limit_is_error(provider):
    tools = create_registry(provider, [CALLERS[provider]], lambda count: "x" * count, description="List orders.")
    (result,) = tools.dispatch_all(provider, make_program_response(provider, 10_000_001)).results
    assert (result.status, result.text) == ("error", "The tool ran, but its result is over 10000000 characters long.")


@pytest.mark.parametrize("provider", CALLERS)
@pytest.mark.parametrize(("allows_model", "allows_program"), [(True, False), (False, True), (True, True)])
def test_allowed_callers_are_enforced(provider, allows_model, allows_program):
    tools = create_registry(provider, ["direct"] * allows_model + [CALLERS[provider]] * allows_program)
    responses = [testing.response(provider, ("orders", {"count": 1})), make_program_response(provider)]
    results = [tools.dispatch_all(provider, response).results[0] for response in responses]
    assert [result.status == "ok" for result in results] == [allows_model, allows_program]


@pytest.mark.parametrize("form", ["dict", "sdk", "stream"])
def test_container_id_is_stored_and_approval_expires_with_container(form):
    expires_at = datetime.now(UTC).replace(microsecond=0) + timedelta(minutes=2)
    container = {"id": "container_1", "expires_at": expires_at.isoformat()}
    response = make_program_response("anthropic") | {"container": container}
    if form == "sdk":
        response = anthropic.types.Message.model_validate(response)
    elif form == "stream":
        message, response = response | {"container": None, "stop_reason": None}, Stream("anthropic")
        response.feed({"type": "message_start", "message": message})
        response.feed({"type": "message_delta", "delta": {"stop_reason": "tool_use", "container": container}})
    tools = create_registry("anthropic", [CALLERS["anthropic"]], kind="approval")
    turn = tools.dispatch_all("anthropic", response)
    assert (turn.container_id, turn.pending[0].expires_at) == ("container_1", expires_at)
    tools.settle(turn.pending[0].id, Approve())
    assert tools.turn(turn.id).container_id == "container_1"


def test_approval_without_container_expires_within_five_minutes():
    tools = create_registry("anthropic", [CALLERS["anthropic"]], kind="approval")
    (call,) = tools.dispatch_all("anthropic", make_program_response("anthropic")).pending
    assert call.expires_at < datetime.now(UTC) + timedelta(minutes=5)


def test_return_annotation_is_exported_only_for_programs():
    schema = create_registry("openai-responses", ["programmatic"]).export("openai-responses")[0]["output_schema"]
    assert (schema["type"], schema["$defs"]["Order"]["properties"]) == ("array", {"id": {"type": "integer"}})
    assert "output_schema" not in create_registry("openai-responses", ["direct"]).export("openai-responses")[0]
