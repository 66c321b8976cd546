"""Suspendable tools, programs and grants through all three frameworks."""

import pydantic_ai
import pytest
from langgraph.types import Command
from mcp import types
from mcp.server import Server
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.models.test import TestModel as ToolCallingModel
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

from tests.integrations.frameworks.agent_runners import (
    LangChainRunner,
    OpenAIAgentsRunner,
    PydanticAIRunner,
    run_on_new_loop,
)
from toolwire import Answer, Approve, Context, OutcomeUnknown, Resumption, ToolRegistry
from toolwire.integrations.mcp import import_tools
from toolwire.integrations.pydantic_ai import to_pydantic_ai

PROGRAM = """
await balance()
first = await asyncio.gather(pay(amount=1), pay(amount=2), return_exceptions=True)
[str(first[0]), first[1], await pay(amount=3)]
"""
PROGRAM_CALL = ("run_code", {"code": PROGRAM})
PAY_CALL = ("pay", {"amount": 5})


@pytest.fixture(params=[PydanticAIRunner, LangChainRunner, OpenAIAgentsRunner])
def framework(request):
    return request.param


def create_survey_registry(steps):
    tools = ToolRegistry()

    def ask_next(resumption: Resumption, ctx: Context):
        steps.append(resumption.answer)
        if resumption.state is None:
            return ctx.suspend_for_input("Which city?", state=resumption.answer)
        return f"{resumption.state} in {resumption.answer}"

    @tools.tool(on_resume=ask_next)
    def survey(ctx: Context):
        steps.append("start")
        return ctx.suspend_for_input("Which name?")

    return tools


def send_answer(runner, paused, answer):
    if isinstance(runner, PydanticAIRunner):
        return runner.resume_with(paused, calls={"call_0": answer})
    if isinstance(runner, LangChainRunner):
        return runner.resume_with(paused, call_0={"type": "answer", "output": answer})
    for pending in paused.pending_calls.values():
        if pending.reason == "input":
            runner.tools.settle(pending.id, Answer(answer))
    return runner.resume(paused, **dict.fromkeys(paused.pending_arguments, True))


def decide_all(create_runner, paused, is_approved):
    """Resume until the run ends. Return its outcome, and the arguments of each request."""
    shown = []
    while paused.pending_arguments:
        shown += paused.pending_arguments.values()
        assert len(shown) < 10
        decisions = {call_id: is_approved(arguments) for call_id, arguments in paused.pending_arguments.items()}
        paused = create_runner().resume(paused, **decisions)
    return paused, shown


def test_questions_are_asked_in_turn_and_repeated_answer_does_not_answer_next(framework):
    steps = []
    runner = framework(create_survey_registry(steps), [("survey", {})])
    first = runner.run()
    second = send_answer(runner, first, "Ana")
    repeated = send_answer(runner, first, "Ana")
    assert [pending.prompt for pending in runner.tools.pending()] == ["Which city?"]
    assert (second.results, repeated.results) == ([], [])
    assert send_answer(runner, second, "Porto").results == ["Ana in Porto"]
    assert send_answer(runner, repeated, "Faro").results == ["Ana in Porto"]
    assert steps == ["start", "Ana", "Porto"]


def test_denied_question_reports_that_tool_started(framework):
    runner = framework(create_survey_registry([]), [("survey", {})])
    outcome, _ = decide_all(lambda: runner, runner.run(), lambda _: False)
    assert "started" in outcome.results[0]
    assert runner.tools.pending() == []


def test_suspended_call_missing_from_store_is_not_started_again(framework):
    steps = []
    paused = framework(create_survey_registry(steps), [("survey", {})]).run()
    other_worker = framework(create_survey_registry(steps), [("survey", {})])
    outcome = other_worker.resume(paused, **dict.fromkeys(paused.pending_arguments, True))
    assert "may or may not" in outcome.results[0]
    assert steps == ["start"]


@pytest.mark.parametrize("kind", ["server", "approval"])
def test_job_is_settled_only_by_server_code(framework, kind):
    tools, job_ids = ToolRegistry(), []

    def deploy(ctx: Context):
        job_ids.append(ctx.pending_id)
        return ctx.suspend_for_job()

    tools.register(deploy, kind=kind, suspendable=True)
    runner = framework(tools, [("deploy", {})])
    paused = runner.run()
    if kind == "approval":
        paused = runner.resume(paused, call_0=True)
    paused = send_answer(runner, paused, "Forged.")
    assert (paused.results, len(paused.pending_arguments)) == ([], 1)
    tools.settle(job_ids[0], Answer("Deployed."), resume=False)
    assert (send_answer(runner, paused, "Forged.").results, len(job_ids)) == (["Deployed."], 1)


def test_inner_approval_of_other_registry_is_requested(framework, bank):
    tools = ToolRegistry()
    inner_tools = bank.make_registry(tools.store)

    @tools.tool(on_resume=lambda resumption: resumption.answer.results[0].text)
    def delegate(ctx: Context):
        call = {"type": "tool_use", "id": "call_0", "name": "pay", "input": {"amount": 5}}
        return ctx.suspend_for_turn(inner_tools.dispatch_all("anthropic", {"role": "assistant", "content": [call]}))

    runner = framework(tools, [("delegate", {})])
    outcome, shown = decide_all(lambda: runner, runner.run(), lambda _: True)
    assert (shown, outcome.results, bank.executions) == ([{"amount": 500, "memo": "none"}], ["Paid 500"], [500])


@pytest.mark.parametrize("sync", [True, False])
def test_program_approvals_are_decided_separately_by_other_workers(framework, bank, tmp_path, sync):
    def create_runner():
        return framework(
            bank.make_registry(f"sqlite:///{tmp_path}/calls.db", code_mode=True), [PROGRAM_CALL], sync=sync
        )

    outcome, shown = decide_all(create_runner, create_runner().run(), lambda arguments: arguments["amount"] > 100)
    assert [arguments["amount"] for arguments in shown] == [100, 200, 300]
    assert 'Not now","Paid 200","Paid 300"]' in outcome.results[0]
    assert bank.executions == ["balance", 200, 300]


def test_program_repeated_approval_does_not_approve_later_call(framework, bank):
    runner = framework(
        bank.make_registry(code_mode=True), [("run_code", {"code": "await pay(amount=1)\nawait pay(amount=2)"})]
    )
    paused = runner.run()
    for _ in range(2):
        outcome = runner.resume(paused, **dict.fromkeys(paused.pending_arguments, True))
        assert [arguments["amount"] for arguments in outcome.pending_arguments.values()] == [200]
    assert bank.executions == [100]


def test_program_without_pending_calls_is_not_stored(framework, bank):
    tools = bank.make_registry(code_mode=True)
    assert framework(tools, [("run_code", {"code": "await balance() + await balance()"})]).run().results == ["14"]
    assert list(tools.history()) == []


def test_program_with_unknown_outcome_does_not_block_run(framework):
    tools = ToolRegistry(code_mode=True)

    @tools.tool
    def send() -> None:
        raise OutcomeUnknown("The connection was lost.")

    [text] = framework(tools, [("run_code", {"code": "await send()"})]).run().results
    assert "not known yet" in text


def test_grant_covers_later_calls_of_conversation(framework, bank):
    tools = bank.make_registry()
    runner = framework(tools, [PAY_CALL], [("pay", {"amount": 6})])
    paused = runner.run()
    tools.settle(tools.pending()[0].id, Approve(remember="tool"))
    assert runner.resume(paused, call_0=True).results == ["Paid 500", "Paid 600"]
    assert bank.executions == [500, 600]


def test_rejection_after_execution_reports_result(framework, bank):
    tools = bank.make_registry()
    runner = framework(tools, [PAY_CALL])
    paused = runner.run()
    tools.settle(tools.pending()[0].id, Approve())
    assert (runner.resume(paused, call_0=False).results, bank.executions) == (["Paid 500"], [500])


def test_pydantic_ai_handler_answers_each_question_within_run():
    tools = create_survey_registry([])

    def answer_question(ctx, requests):
        answer = {"Which name?": "Ana", "Which city?": "Porto"}[requests.metadata["call_0"]["toolwire"]["prompt"]]
        return pydantic_ai.DeferredToolResults(calls={"call_0": answer})

    capabilities = [HandleDeferredToolCalls(answer_question), to_pydantic_ai(tools)]
    assert PydanticAIRunner(tools, [("survey", {})]).run(capabilities=capabilities).results == ["Ana in Porto"]


def test_langchain_repeated_answer_on_same_thread_does_not_answer_next():
    steps = []
    runner = LangChainRunner(create_survey_registry(steps), [("survey", {})])
    paused = runner.run()
    command = Command(resume={paused.raw["__interrupt__"][0].id: {"type": "answer", "output": "Ana"}})
    for _ in range(2):
        outcome = runner.invoke(command, None, paused.checkpoint)
        assert outcome.raw["__interrupt__"][0].value["prompt"] == "Which city?"
    assert send_answer(runner, outcome, "Porto").results == ["Ana in Porto"]


def test_imported_mcp_tool_is_stored_only_if_it_asks_a_question(framework):
    async def list_tools(request, params):
        return types.ListToolsResult(
            tools=[types.Tool(name=name, input_schema={"type": "object"}) for name in ("ping", "book")]
        )

    async def call_tool(request, params):
        if params.name == "ping" or params.input_responses:
            return types.CallToolResult(content=[types.TextContent(type="text", text=f"Ran {params.name}")])
        form = {"type": "object", "properties": {"city": {"type": "string"}}}
        question = {"method": "elicitation/create", "params": {"message": "Where?", "requestedSchema": form}}
        return {"resultType": "input_required", "inputRequests": {"trip": question}}

    tools = ToolRegistry()
    with import_tools(tools, Server("travel", on_list_tools=list_tools, on_call_tool=call_tool)):
        assert (framework(tools, [("ping", {})]).run().results, list(tools.history())) == (["Ran ping"], [])
        runner = framework(tools, [("book", {})])
        assert send_answer(runner, runner.run(), {"city": "Oslo"}).results == ["Ran book"]


@pytest.mark.parametrize("denied_amount", [None, 100, 300])
def test_pydantic_ai_handler_decides_each_program_approval_within_run(bank, denied_amount):
    tools = bank.make_registry(code_mode=True)

    def decide_approval(ctx, requests):
        return requests.build_results(
            approvals={"call_0": requests.validated_args["call_0"]["amount"] != denied_amount}
        )

    capabilities = [HandleDeferredToolCalls(decide_approval), to_pydantic_ai(tools)]
    outcome = PydanticAIRunner(tools, [PROGRAM_CALL]).run(capabilities=capabilities)
    assert bank.executions == ["balance", *(amount for amount in (100, 200, 300) if amount != denied_amount)]
    assert (outcome.raw.output, tools.pending()) == ("Done.", [])


@pytest.mark.parametrize("history_source", ["all_messages", "new_messages", "ai_sdk"])
def test_pydantic_ai_streamed_questions_resume_from_each_history(history_source):
    steps, history = [], []
    agent = pydantic_ai.Agent(
        ToolCallingModel(),
        capabilities=[to_pydantic_ai(create_survey_registry(steps))],
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )

    async def run_stream(*prompt, **settings):
        async with agent.run_stream(*prompt, message_history=list(history), conversation_id="c", **settings) as result:
            output = await result.get_output()
        history[:] = history + result.new_messages() if history_source == "new_messages" else result.all_messages()
        if history_source == "ai_sdk":
            history[:] = VercelAIAdapter.load_messages(VercelAIAdapter.dump_messages(history))
        return output

    output = run_on_new_loop(run_stream("Go"))
    for answer in ("Ana", "Porto"):
        metadata = output.metadata if history_source == "new_messages" else None
        results = output.build_results(calls={output.calls[0].tool_call_id: answer}, metadata=metadata)
        output = run_on_new_loop(run_stream(deferred_tool_results=results))
    assert ("Ana in Porto" in output, steps) == (True, ["start", "Ana", "Porto"])


def test_program_approvals_settled_together_resume_run(framework, bank):
    tools = bank.make_registry(code_mode=True)
    code = "len(await asyncio.gather(*[pay(amount=amount) for amount in range(10)]))"
    runner = framework(tools, [("run_code", {"code": code})])
    paused = runner.run()
    tools.settle_all([pending.id for pending in tools.pending()], Approve())
    assert runner.resume(paused, **dict.fromkeys(paused.pending_arguments, True)).results == ["10"]
    assert sorted(bank.executions) == list(range(0, 1000, 100))
