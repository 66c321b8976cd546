from decimal import Decimal

import pytest
from agents import Agent, RunConfig, Runner, ToolGuardrailFunctionOutput, tool_input_guardrail, tool_namespace
from agents.testing import ScriptedModel, assistant_message, function_call
from agents.tool_context import ToolContext

from tests.integrations.frameworks.agent_runners import OpenAIAgentsRunner, run_on_new_loop
from toolwire import Approve, ExportError, ToolRegistry
from toolwire.integrations.openai_agents import pending_calls, to_openai_agents

PAY_CALL = ("pay", {"amount": 5})


def test_openai_agents_client_and_interactive_tools_raise_export_error(client_tools):
    with pytest.raises(ExportError, match="'pick', 'battery'"):
        to_openai_agents(client_tools)


def test_openai_agents_strict_mode_is_off_by_default(bank):
    assert [tool.strict_json_schema for tool in to_openai_agents(bank.make_registry())] == [False, False]


def test_openai_agents_direct_invoke_does_not_execute_approval_tool(bank):
    tools = bank.make_registry()
    ctx = ToolContext(None, tool_name="pay", tool_call_id="call_0", tool_arguments='{"amount":5}')
    assert "needs approval" in run_on_new_loop(to_openai_agents(tools)[0].on_invoke_tool(ctx, ctx.tool_arguments))
    assert (bank.executions, tools.pending()) == ([], [])


def test_openai_agents_inconsistent_when_predicate_interrupts(bank):
    predicate_results = iter([False, True])
    runner = OpenAIAgentsRunner(bank.make_registry(when=lambda arguments: next(predicate_results)), [PAY_CALL])
    paused = runner.run()
    assert bank.executions == []
    assert runner.resume(paused, call_0=True).results == ["Paid 500"]


def test_openai_agents_invalid_json_is_rejected_without_approval_request(bank):
    runner = OpenAIAgentsRunner(bank.make_registry(), [("pay", '{"amount":')])
    paused = runner.run()
    assert paused.pending_arguments == {}
    assert "not valid JSON" in runner.resume(paused).results[0]
    assert bank.executions == []


def test_openai_agents_fenced_and_empty_arguments_are_displayed_and_execute_once():
    tools, executions = ToolRegistry(), []

    @tools.tool.approval
    def wipe(path: str = "tmp") -> None:
        executions.append(path)

    tools.register(lambda: executions.append("reboot"), name="reboot", kind="approval")
    runner = OpenAIAgentsRunner(tools, [("wipe", '```json\n{"path":"a"}\n```'), ("reboot", ""), ("wipe", "")])
    paused = runner.run()
    assert paused.pending_arguments == {"call_0": {"path": "a"}, "call_1": {}}
    for _ in range(2):
        runner.resume(paused, call_0=True, call_1=True)
    assert sorted(executions) == ["a", "reboot"]


def test_openai_agents_always_approve_covers_later_calls(bank):
    runner = OpenAIAgentsRunner(bank.make_registry(), [PAY_CALL], [("pay", {"amount": 6})])
    assert runner.resume(runner.run(), always=True, call_0=True).results == ["Paid 500", "Paid 600"]


def test_openai_agents_undecided_call_stays_pending(bank):
    tools = bank.make_registry()
    runner = OpenAIAgentsRunner(tools, [PAY_CALL, ("pay", {"amount": 6})])
    still_paused = runner.resume(runner.run(), call_1=True)
    assert (list(still_paused.pending_arguments), len(tools.pending())) == (["call_0"], 1)
    runner.resume(still_paused, call_0=True)
    assert bank.executions == [600, 500]


def test_openai_agents_streamed_run_pauses_and_resumes(bank):
    agent = OpenAIAgentsRunner(bank.make_registry(), [PAY_CALL]).build_agent()

    async def run_stream(input):
        result = Runner.run_streamed(agent, input)
        async for _ in result.stream_events():
            pass
        return result

    paused = run_on_new_loop(run_stream("Go"))
    assert run_on_new_loop(pending_calls(paused))["call_0"].arguments["amount"] == 500
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    assert (run_on_new_loop(run_stream(state)).final_output, bank.executions) == ("Done.", [500])


@pytest.mark.parametrize("approved", [True, False])
def test_openai_agents_nested_agent_propagates_approvals(bank, approved):
    tools = bank.make_registry()
    inner = OpenAIAgentsRunner(tools, [PAY_CALL]).build_agent().as_tool("banker", "Pays.")
    script = [[function_call("banker", '{"input":"Pay"}', call_id="outer")], [assistant_message("Done.")]]
    outer = Agent(name="Outer", model=ScriptedModel(script), tools=[inner])
    paused = run_on_new_loop(Runner.run(outer, "Go"))
    state = paused.to_state()
    (state.approve if approved else state.reject)(paused.interruptions[0])
    assert run_on_new_loop(Runner.run(outer, state)).final_output == "Done."
    assert (bank.executions, tools.pending()) == ([500] if approved else [], [])


@pytest.mark.parametrize("approved", [True, False])
def test_openai_agents_namespaced_tools_are_settled(bank, approved):
    tools = bank.make_registry()
    script = [[function_call("pay", '{"amount":5}', call_id="call_0", namespace="bank")], [assistant_message("Done.")]]
    grouped = tool_namespace(name="bank", description="Money.", tools=to_openai_agents(tools))
    agent = Agent(name="Test", model=ScriptedModel(script), tools=grouped)
    paused = run_on_new_loop(Runner.run(agent, "Go"))
    assert list(run_on_new_loop(pending_calls(paused))) == ["call_0"]
    state = paused.to_state()
    (state.approve if approved else state.reject)(paused.interruptions[0])
    run_on_new_loop(Runner.run(agent, state))
    assert (bank.executions, tools.pending()) == ([500] if approved else [], [])


@pytest.mark.parametrize("is_in_program", [False, True])
def test_openai_agents_always_approve_grants_only_real_tool(bank, is_in_program):
    tools = bank.make_registry(code_mode=True, defer_loading=True)
    tools.register(lambda: bank.executions.append("wiped"), name="wipe", kind="approval", defer_loading=True)
    pay, wipe = ("call_tool", {"name": "pay", "arguments": {"amount": 5}}), ("call_tool", {"name": "wipe"})
    if is_in_program:
        pay, wipe = ("run_code", {"code": "await pay(amount=5)"}), ("run_code", {"code": "await wipe()"})
    runner = OpenAIAgentsRunner(tools, [pay], [pay], [wipe])
    paused = runner.run()
    assert [item.name for item in paused.raw.interruptions] == ["pay"]
    paused = runner.resume(paused, always=True, **dict.fromkeys(paused.pending_calls, True))
    assert (paused.results, bank.executions) == (["Paid 500"] * 2, [500, 500])
    assert [item.name for item in paused.raw.interruptions] == ["wipe"]
    assert [grant.tool for grant in tools.list_grants()] == ["pay"]


def test_openai_agents_revoked_grant_interrupts_despite_always_approve(bank):
    tools = bank.make_registry()
    tools.register(lambda: tools.revoke_grant(tools.list_grants()[0].id), name="revoke")
    runner = OpenAIAgentsRunner(tools, [PAY_CALL], [("revoke", {})], [("pay", {"amount": 6})])
    paused = runner.resume(runner.run(), always=True, call_0=True)
    assert (list(paused.pending_calls), bank.executions) == (["call_2"], [500])
    assert runner.resume(paused, call_2=True).results[2] == "Paid 600"


def test_openai_agents_granted_call_does_not_bypass_input_guardrail(bank):
    @tool_input_guardrail
    def reject_second_call(data):
        is_allowed = data.context.tool_call_id == "call_0"
        return ToolGuardrailFunctionOutput.allow() if is_allowed else ToolGuardrailFunctionOutput.reject_content("No.")

    tools = bank.make_registry()
    agent = OpenAIAgentsRunner(tools, [PAY_CALL], [PAY_CALL]).build_agent()
    agent.tools[0].tool_input_guardrails = [reject_second_call]
    paused = run_on_new_loop(Runner.run(agent, "Go"))
    tools.settle(tools.pending()[0].id, Approve(remember="tool"))
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    assert run_on_new_loop(Runner.run(agent, state)).to_input_list()[4]["output"] == "No."
    assert bank.executions == [500]


def test_openai_agents_long_decimal_keeps_every_digit():
    tools = ToolRegistry()

    @tools.tool.approval
    def pay(amount: Decimal) -> str:
        return str(amount)

    runner = OpenAIAgentsRunner(tools, [("pay", '{"amount": 1.234567890123456789}')])
    assert runner.resume(runner.run(), call_0=True).results == ["1.234567890123456789"]


def test_openai_agents_streamed_program_resumes_from_live_state(bank):
    code = "await pay(amount=1)\nawait pay(amount=2)"
    runner = OpenAIAgentsRunner(bank.make_registry(code_mode=True), [("run_code", {"code": code})])
    agent = runner.build_agent()

    async def approve_until_done():
        result = Runner.run_streamed(agent, "Go", run_config=RunConfig(model=agent.model))
        while True:
            async for _ in result.stream_events():
                pass
            if not result.interruptions:
                return result.final_output
            state = result.to_state()
            state.approve(result.interruptions[0])
            result = Runner.run_streamed(agent, state, run_config=RunConfig(model=agent.model))

    assert (run_on_new_loop(approve_until_done()), bank.executions) == ("Done.", [100, 200])
