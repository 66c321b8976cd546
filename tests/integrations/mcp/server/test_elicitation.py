"""Approval through elicitation: retries, forged `requestState` and client disconnects."""

import asyncio
from typing import Annotated

import pytest
from mcp import Client, MCPError, types
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from pydantic import AfterValidator, Field

from tests.corpus import load_records, needs_corpus
from tests.integrations.mcp.sample_tools import make_tools
from toolwire import Approve, Context, DefinitionError, Tool, ToolRegistry
from toolwire._utils.ids import hash_parts
from toolwire.integrations.mcp import create_server

pytestmark = pytest.mark.anyio
ACCEPT_RESULT = types.ElicitResult(action="accept", content={"approved": True})
PAYMENT = {"to": "ada", "cents": 5, "note": "slow"}


async def accept_elicitation(context, prompt):
    return ACCEPT_RESULT


def create_client(tools, callback=accept_elicitation, **options):
    return Client(create_server(tools), elicitation_callback=callback, **options)


async def send_call(client, state=None, answer=None, name="pay", arguments=PAYMENT):
    responses = answer and {hash_parts(state): answer}
    return await client.session.call_tool(
        name, arguments, request_state=state, input_responses=responses, allow_input_required=True
    )


def count_executions(tools):
    return tools.call("count_payments", {"to": "ada"})


async def test_elicitation_repeated_retries_return_stored_result():
    tools = make_tools()
    async with create_client(tools) as client:
        state = (await send_call(client)).request_state
        results = await asyncio.gather(*(send_call(client, state, ACCEPT_RESULT) for _ in range(5)))
        results += [
            await send_call(client, state, types.ElicitResult(action="decline")),
            await send_call(client, state),
        ]
    assert [result.structured_content for result in results] == [{"to": "ada", "cents": 500}] * 7
    assert count_executions(tools) == 1


async def test_elicitation_retry_on_other_worker_executes_once(tmp_path):
    first, second = (make_tools(f"sqlite:///{tmp_path}/calls.db") for _ in range(2))
    async with create_client(first) as first_client, create_client(second) as second_client:
        state = (await send_call(first_client)).request_state
        assert (await send_call(second_client, state, ACCEPT_RESULT)).content == (
            await send_call(first_client, state, ACCEPT_RESULT)
        ).content
    assert (count_executions(first), count_executions(second)) == (0, 1)


async def test_elicitation_forged_state_or_changed_arguments_is_rejected():
    tools = make_tools()
    unrelated_call = tools.dispatch(
        "anthropic", {"type": "tool_use", "id": "t", "name": "pay", "input": PAYMENT}
    ).pending
    async with create_client(tools) as client:
        state = (await send_call(client)).request_state
        attempts = [
            send_call(client, state, ACCEPT_RESULT, arguments=PAYMENT | {"cents": 6}),
            send_call(client, state, ACCEPT_RESULT, "delete", {}),
        ]
        attempts += [
            send_call(client, forged, ACCEPT_RESULT)
            for forged in ("", "x\0.y", state[:-1], state.split(".")[0], unrelated_call.id)
        ]
        for attempt in attempts:
            with pytest.raises(MCPError, match="does not belong"):
                await attempt
        assert (count_executions(tools), len(tools.pending())) == (0, 2)
        assert not (await send_call(client, state, ACCEPT_RESULT)).is_error


async def test_elicitation_response_from_other_user_is_rejected():
    tools = make_tools()

    async def send_as_user(name, *retry):
        auth_context_var.set(AuthenticatedUser(AccessToken(token="t", client_id="app", subject=name, scopes=[])))
        async with create_client(tools) as client:
            return await asyncio.gather(send_call(client, *retry), return_exceptions=True)

    (prompt,) = await asyncio.create_task(send_as_user("ada"))
    (error,) = await asyncio.create_task(send_as_user("bo", prompt.request_state, ACCEPT_RESULT))
    assert (type(error), count_executions(tools)) == (MCPError, 0)
    (result,) = await asyncio.create_task(send_as_user("ada", prompt.request_state, ACCEPT_RESULT))
    assert (result.is_error, count_executions(tools)) == (False, 1)


async def test_elicitation_state_or_response_alone_does_not_execute():
    tools = make_tools()
    async with create_client(tools) as client:
        state = (await send_call(client, answer=ACCEPT_RESULT)).request_state
        assert (await send_call(client, state)).request_state.startswith(state)
    assert (count_executions(tools), len(tools.pending())) == (0, 1)


async def test_elicitation_client_disconnect_does_not_interrupt_approved_call():
    tools = make_tools()
    async with create_client(tools) as client:
        state = (await send_call(client)).request_state
        attempt = asyncio.create_task(send_call(client, state, ACCEPT_RESULT))
        while not count_executions(tools):
            await asyncio.sleep(0)
        attempt.cancel()
        assert (await send_call(client, state, ACCEPT_RESULT)).structured_content == {"to": "ada", "cents": 500}
    assert count_executions(tools) == 1


async def test_elicitation_externally_edited_call_keeps_structured_output():
    tools = make_tools()
    tools.register(tools["pay"], editable=True, replace=True)
    async with create_client(tools) as client:
        state = (await send_call(client)).request_state
        tools.settle(state, Approve(arguments={"to": "bo", "cents": 500}))
        result = await send_call(client, state, ACCEPT_RESULT)
    assert "changed the arguments" in result.content[0].text
    assert result.structured_content == {"to": "bo", "cents": 500}


async def test_elicitation_response_from_before_deployment_does_not_approve_new_request():
    tools = make_tools()

    def send_payment(to: str, cents: Annotated[int, AfterValidator(lambda cents: cents * 2)], note: str):
        return cents

    async with create_client(tools) as client:
        old_state = (await send_call(client)).request_state
        tools.register(send_payment, name="pay", kind="approval", replace=True)
        (new_state,) = {(await send_call(client, old_state, ACCEPT_RESULT)).request_state.rstrip("/") for _ in range(2)}
        assert [call.id for call in tools.pending()] == [new_state]
        assert (await send_call(client, new_state, ACCEPT_RESULT)).content[0].text == "10"


async def test_elicitation_failure_or_cancellation_leaves_no_pending_call():
    tools, prompt_received = make_tools(), asyncio.Event()

    async def fail_or_hang(context, prompt):
        if "broken" in prompt.message:
            return types.ErrorData(code=types.INTERNAL_ERROR, message="no window")
        prompt_received.set()
        return await asyncio.Future()

    async with create_client(tools, fail_or_hang, mode="legacy") as client, asyncio.timeout(20):
        assert (await client.call_tool("pay", PAYMENT | {"note": "broken"})).is_error
        assert tools.pending() == []
        attempt = asyncio.create_task(client.call_tool("pay", PAYMENT))
        await prompt_received.wait()
        attempt.cancel()
        while tools.pending():
            await asyncio.sleep(0.01)
    assert count_executions(tools) == 0


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_elicitation_response_after_expiry_does_not_execute(mode):
    tools = make_tools()
    tools.register(tools["pay"], expires_in=0.05, replace=True)

    async def accept_after_expiry(context, prompt):
        await asyncio.sleep(0.2)
        return ACCEPT_RESULT

    async with create_client(tools, accept_after_expiry, mode=mode) as client:
        assert "not answered in time" in (await client.call_tool("pay", PAYMENT)).content[0].text
    assert count_executions(tools) == 0


async def test_call_tool_missing_context_returns_error():
    tools = ToolRegistry()

    @tools.tool.approval
    def book(ctx: Context[str]):
        return ctx.value

    async with create_client(tools) as client:
        assert (await client.call_tool("book")).is_error
    assert tools.pending() == []


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_list_tools_reflects_registry_changes(mode):
    tools = ToolRegistry()

    def get_letters() -> Annotated[str, Field(pattern=r"^\p{L}+$")]:
        return "abc"

    def get_unresolved_type() -> Missing:  # noqa: F821
        return {"a": 1}

    async with create_client(tools, mode=mode, cache=None) as client:
        assert (await client.list_tools()).tools == []
        tools.register(get_letters)
        tools.register(get_unresolved_type)
        tools.register(lambda: [1], name="odd name!", output_schema={"type": "array"})
        boolean_schemas = {"type": "object", "properties": {"a": True, "b": False}}
        tools.register(lambda _: {}, name="anything", input_schema=boolean_schemas, output_schema=boolean_schemas)
        results = [await client.call_tool(tool.name) for tool in (await client.list_tools()).tools]
    assert [result.structured_content for result in results] == [None, {"a": 1}, {"result": [1]}, {}]


@needs_corpus
@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_list_tools_includes_all_corpus_tools(mode):
    tools = ToolRegistry()
    for number, line in enumerate(load_records("tools")[::3]):
        try:
            tools.register(
                Tool(name=f"t{number}", input_schema=line["input_schema"], execute=lambda arguments: arguments)
            )
        except DefinitionError:
            continue
    async with create_client(tools, mode=mode) as client:
        assert len((await client.list_tools()).tools) == len(tools) > 700
