"""Deferred tools, guards and approvers in `tools/call` requests."""

import json
import re
from typing import Annotated

import pytest
from fastapi import FastAPI
from mcp import Client, types
from pydantic import AfterValidator, BaseModel

from tests.integrations.mcp.processes import serve_app
from tests.integrations.mcp.sample_tools import make_tools, parse_result_request
from toolwire import Approve, Deny, Limits, ToolCall, ToolError, ToolRegistry
from toolwire.integrations.mcp import create_server
from toolwire.integrations.openapi import import_openapi

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("mode", ["legacy", "auto"])]
PAYMENT = {"to": "ada", "cents": 5}


class FakeUser:
    """An elicitation callback that calls `before_accept` and then accepts."""

    def __init__(self, before_accept=lambda: None):
        self.prompts = []
        self.before_accept = before_accept

    async def __call__(self, context, prompt):
        self.prompts.append(prompt.message)
        self.before_accept()
        return types.ElicitResult(action="accept", content={"approved": True})


@pytest.fixture
def user():
    return FakeUser()


def create_client(tools, mode, user, **options):
    return Client(create_server(tools, **options), mode=mode, elicitation_callback=user)


async def call_for_text(client, name, arguments):
    return (await client.call_tool(name, arguments)).content[0].text


def count_executions(tools):
    return tools.call("count_payments", {"to": "ada"})


def make_tools_with_approver(approver):
    tools = make_tools()
    tools.register(tools["pay"], approver=approver, replace=True)
    return tools


async def test_call_tool_deferred_tool_is_approved_under_its_own_name(mode, user):
    tools = make_tools()
    tools.toolset.defer_loading = True
    async with create_client(tools, mode, user) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["search_tools", "call_tool"]
        found = json.loads(await call_for_text(client, "search_tools", {"query": "pay"}))["tools"][0]
        assert (found["name"], found["input_schema"]["required"]) == ("pay", ["to", "cents"])
        assert "input_schema" in await call_for_text(client, "call_tool", {"name": "pay", "arguments": {}})

        paid = await client.call_tool("call_tool", {"name": "pay", "arguments": PAYMENT})
        assert paid.structured_content == {"to": "ada", "cents": 500}
        assert await call_for_text(client, "add", {"a": 1}) == "2"
    (prompt,) = user.prompts
    assert prompt.startswith('Paying (pay)\nThis charges your card.\nArguments:\n  "to": "ada"\n  "cents": 500')


async def test_call_tool_client_tool_is_not_searchable_or_callable(mode, user):
    tools = make_tools()
    tools.toolset.defer_loading = True
    async with create_client(tools, mode, user) as client:
        assert '"locate"' not in await call_for_text(client, "search_tools", {"query": "locate"})
        assert "no tool named" in await call_for_text(client, "call_tool", {"name": "locate"})
    assert tools.pending() == []


async def test_call_tool_deferred_tool_forwards_progress(mode):
    tools = make_tools()
    tools.toolset.defer_loading = True
    messages = []

    async def record_progress(done, total, message):
        messages.append(message)

    with serve_app(create_server(tools, context="ada").streamable_http_app()) as address:
        async with Client(f"{address}/mcp", mode=mode) as client:
            await client.call_tool(
                "call_tool", {"name": "count", "arguments": {"to": 1}}, progress_callback=record_progress
            )
    assert messages == ["step 1", "tidying up"]


async def test_call_tool_guard_rejects_before_elicitation(mode, user):
    tools = make_tools()
    async with create_client(tools, mode, user, context="guest") as client:
        tools.guard(lambda run: run.context.value != "guest")
        assert await call_for_text(client, "pay", PAYMENT) == "This call is not allowed."
    assert (user.prompts, tools.pending(), count_executions(tools)) == ([], [], 0)


@pytest.mark.parametrize(
    ("decision", "expected_text", "execution_count"), [(Approve(), '"cents":500', 1), (Deny("No."), "No.", 0)]
)
async def test_call_tool_result_after_approver_decision_is_fetched_by_id(
    mode, user, decision, expected_text, execution_count
):
    tools = make_tools_with_approver(lambda call, by: by == "maria")
    async with create_client(tools, mode, user) as client, create_client(tools, mode, user) as other_client:
        assert "get_call_result" in [tool.name for tool in (await client.list_tools()).tools]
        request = parse_result_request(await call_for_text(client, "pay", PAYMENT))
        assert "waiting for someone else" in await call_for_text(client, *request)

        (call,) = await tools.apending(by="maria")
        await tools.asettle(call.id, decision, by="maria", resume=False)
        assert parse_result_request(await call_for_text(other_client, "pay", PAYMENT)) != request
        for _ in range(2):
            assert expected_text in await call_for_text(client, *request)
        assert tools.unresumed(None) == []
    assert (user.prompts, count_executions(tools)) == ([], execution_count)


async def test_get_call_result_rejects_other_ids(mode, user):
    tools = make_tools_with_approver(lambda call, by: by == "maria")
    (application_call,) = tools.dispatch_calls([ToolCall("1", "delete", {})]).pending
    async with create_client(tools, mode, user) as client:
        name, arguments = parse_result_request(await call_for_text(client, "pay", PAYMENT))
        for id in (application_call.id, arguments["id"][:-1], arguments["id"].split(".")[0], "", None, 7):
            assert "No stored call has this id" in await call_for_text(client, name, {"id": id})
    assert (user.prompts, len(tools.pending())) == ([], 2)


async def test_get_call_result_does_not_shadow_registered_tool(mode, user):
    tools = make_tools_with_approver(lambda call, by: by == "maria")
    tools.register(lambda: "mine", name="get_call_result")
    async with create_client(tools, mode, user) as client:
        request = parse_result_request(await call_for_text(client, "pay", PAYMENT))
        assert "waiting for someone else" in await call_for_text(client, *request)
        assert await call_for_text(client, "get_call_result", {}) == "mine"


async def test_call_tool_permission_revoked_during_elicitation_does_not_execute(mode):
    allowed = {None, "maria"}
    tools = make_tools_with_approver(lambda call, by: by in allowed)
    async with create_client(tools, mode, FakeUser(lambda: allowed.discard(None))) as client:
        assert "waiting for someone else" in await call_for_text(client, "pay", PAYMENT)
    assert (len(tools.pending(by="maria")), count_executions(tools)) == (1, 0)


async def test_call_tool_changed_by_deployment_elicits_again(mode):
    tools = ToolRegistry()

    def send_euros(amount: int):
        return amount

    def send_cents(amount: Annotated[int, AfterValidator(lambda euros: euros * 100)]):
        return amount

    tools.register(send_euros, name="pay", kind="approval")
    user = FakeUser(lambda: tools.register(send_cents, name="pay", kind="approval", replace=True))
    async with create_client(tools, mode, user) as client:
        assert await call_for_text(client, "pay", {"amount": 5}) == "500"
    assert [prompt.split()[-1] for prompt in user.prompts] == ["5", "500"]


class Refund(BaseModel):
    amount: int


async def test_call_tool_deferred_openapi_write_applies_guard_approver_and_pagination(mode, user):
    app = FastAPI()
    refunded = []

    @app.post("/refunds", operation_id="create_refund", summary="Refund a customer")
    def create_refund(refund: Refund):
        refunded.append(refund.amount)
        return {"lines": [{"line": number} for number in range(5000)], "status": "paid"}

    tools = ToolRegistry(defer_loading=True, page_results=True, limits=Limits(max_result_size=2000))

    @tools.guard
    def limit_refund_amount(run):
        if run.tool.name == "create_refund" and run.input["amount"] > 1000:
            raise ToolError("That is too much.")

    def build_refund_call(amount):
        return "call_tool", {"name": "create_refund", "arguments": {"amount": amount}}

    with serve_app(app) as address, import_openapi(tools, app.openapi(), base_url=address):
        tools.register(tools["create_refund"], approver=lambda call, by: by == "maria", replace=True)
        async with create_client(tools, mode, user) as client:
            listed = {tool.name for tool in (await client.list_tools()).tools}
            assert listed == {"search_tools", "call_tool", "read_result"}
            assert "create_refund" in await call_for_text(client, "search_tools", {"query": "give a customer a refund"})
            assert await call_for_text(client, *build_refund_call(5000)) == "That is too much."
            request = parse_result_request(await call_for_text(client, *build_refund_call(50)))
            assert request[0] == "call_tool"

            (call,) = await tools.apending(by="maria")
            assert (call.name, call.arguments, refunded) == ("create_refund", {"amount": 50}, [])
            await tools.asettle(call.id, Approve(), by="maria", resume=False)

            result = await client.call_tool(*request)
            assert not result.is_error
            assert len(result.model_dump_json()) < 4000
            assert json.loads(result.content[0].text)["status"] == "paid"
            result_id = re.search(r"with id (\S+)\]", result.content[0].text)[1]
            last_lines = await call_for_text(client, "read_result", {"id": result_id, "path": "/lines", "start": -1})
    assert '{"line":4999}' in last_lines
    assert (refunded, user.prompts) == ([50], [])
