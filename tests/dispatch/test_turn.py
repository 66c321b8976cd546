import asyncio
from typing import get_args

import pytest

from tests.payloads import make_response
from tests.pending.sample_apps import RefundDesk
from toolwire import (
    Approve,
    CallPending,
    ProviderName,
    ToolRegistry,
    Turn,
)


def test_turn_messages_and_arguments_are_unaffected_by_tool_mutation():
    tools = ToolRegistry()
    tools.tool(
        name="f",
        input_schema={"type": "object", "properties": {"a": {}}},
        execute=lambda arguments: arguments["a"].clear(),
    )
    turn = tools.dispatch_all("anthropic", make_response(("f", {"a": [1]}), provider="anthropic"))
    assert turn.messages[0]["content"][0]["input"] == turn.results[0].arguments == {"a": [1]}


@pytest.mark.anyio
async def test_interrupted_by_cancellation_keeps_finished_results_and_leaks_no_task(tools):
    started = asyncio.Event()

    @tools.tool
    async def quick():
        return "done"

    @tools.tool
    async def hangs():
        started.set()
        await asyncio.sleep(30)

    tools.register(quick, name="last", sequential=True)
    before = asyncio.all_tasks()
    task = asyncio.create_task(tools.adispatch_all("openai", make_response(("quick", {}), ("hangs", {}), ("last", {}))))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError) as caught:
        await task
    assert asyncio.all_tasks() == before
    turn = Turn.interrupted_by(caught.value)
    assert [result.status for result in turn.results] == ["ok", "unknown", "cancelled"]
    assert len(turn.messages) == 4


@pytest.mark.parametrize("provider", get_args(ProviderName))
def test_provisional_messages_answer_every_call_without_changing_turn(provider):
    desk = RefundDesk()
    turn = desk.tools.dispatch_all(provider, make_response(("mail", {}), provider=provider))
    provisional = turn.provisional_messages
    assert "has not run yet" in repr(provisional)
    with pytest.raises(CallPending):
        turn.messages  # noqa: B018
    finished = desk.tools.settle(turn.pending[0].id, Approve())
    assert len(provisional) == len(finished.messages)
    assert finished.provisional_messages == finished.messages
