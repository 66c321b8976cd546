import json

import pytest
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ToolApproved, ToolDenied
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.exceptions import ToolFailed, UserError
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.models.test import TestModel as ToolCallingModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.ui.vercel_ai import VercelAIAdapter

from tests.integrations.frameworks.agent_runners import PydanticAIRunner, run_on_new_loop
from toolwire import Interrupt, InvalidArguments, InvalidDecision, ToolRegistry
from toolwire.integrations.pydantic_ai import to_pydantic_ai

PAY_CALL = ("pay", {"amount": 5})
PICK_CALL = ("pick", {"seats": ["1A", "2B"]})


def build_edit(**arguments):
    return {"call_0": ToolApproved(override_args=arguments)}


def test_pydantic_ai_request_has_approval_metadata_and_strict_mode_is_off(bank):
    tools = bank.make_registry(label="Paying", approval_description="This charges your card.")
    runner = PydanticAIRunner(tools, [PAY_CALL])
    approval_request = runner.run().raw.output.metadata["call_0"]["toolwire"]
    assert (approval_request["label"], approval_request["description"]) == ("Paying", "This charges your card.")
    assert approval_request["pending_id"] == tools.pending()[0].id
    assert [item.strict for item in runner.definitions] == [False, False]


def test_pydantic_ai_truthy_value_is_not_an_approval(bank):
    runner = PydanticAIRunner(bank.make_registry(), [PAY_CALL])
    with pytest.raises(UserError):
        runner.resume_with(runner.run(), approvals={"call_0": "no"})
    assert bank.executions == []


def test_pydantic_ai_approval_of_modified_history_does_not_execute(bank):
    runner = PydanticAIRunner(bank.make_registry(), [PAY_CALL])
    paused = runner.run()
    paused.checkpoint = paused.checkpoint.replace(b'"amount":5', b'"amount":999')
    assert runner.resume(paused, call_0=True).pending_arguments["call_0"]["amount"] == 99900
    assert bank.executions == []


def test_pydantic_ai_history_round_tripped_through_ai_sdk_resumes(bank):
    runner = PydanticAIRunner(bank.make_registry(), [PAY_CALL])
    messages = VercelAIAdapter.load_messages(
        VercelAIAdapter.dump_messages(runner.run(conversation_id="c").raw.all_messages())
    )
    approval = DeferredToolResults(approvals={"call_0": True})
    runner.run(prompt=None, message_history=messages, deferred_tool_results=approval, conversation_id="c")
    assert bank.executions == [500]


def test_pydantic_ai_edit_of_non_editable_tool_is_rejected(bank):
    runner = PydanticAIRunner(bank.make_registry(), [PAY_CALL])
    paused = runner.run()
    with pytest.raises(InvalidDecision, match="editable"):
        runner.resume_with(paused, approvals=build_edit(amount=7))
    assert bank.executions == []
    assert runner.resume_with(paused, approvals=build_edit(**paused.pending_arguments["call_0"])).results == [
        "Paid 500"
    ]


def test_pydantic_ai_edit_is_validated_and_reported_to_model(bank):
    runner = PydanticAIRunner(bank.make_registry(editable=True), [PAY_CALL])
    paused = runner.run()
    with pytest.raises(InvalidArguments):
        runner.resume_with(paused, approvals=build_edit(amount="all"))
    [result] = runner.resume_with(paused, approvals=build_edit(amount=500, memo="rent")).results
    assert "changed the arguments" in result
    assert bank.executions == [500]


@pytest.mark.parametrize("arguments", [{"amount": 5}, '{"amount": 5}'])
@pytest.mark.parametrize("approved", [True, False])
def test_pydantic_ai_deferred_handler_decides_within_run(bank, approved, arguments):
    tools, received_arguments = bank.make_registry(), []

    def resolve_approvals(ctx, requests):
        received_arguments.append(requests.validated_args["call_0"])
        return requests.build_results(approvals={"call_0": approved})

    PydanticAIRunner(tools, [("pay", arguments)]).run(
        capabilities=[HandleDeferredToolCalls(resolve_approvals), to_pydantic_ai(tools)]
    )
    assert received_arguments == [{"amount": 500, "memo": "none"}]
    assert (bank.executions, tools.pending()) == ([500] if approved else [], [])


def test_pydantic_ai_denial_is_stored_when_run_pauses_again(bank):
    tools = bank.make_registry()
    deny_first = HandleDeferredToolCalls(lambda ctx, requests: DeferredToolResults(approvals={"call_0": False}))
    PydanticAIRunner(tools, [PAY_CALL, PAY_CALL]).run(capabilities=[deny_first, to_pydantic_ai(tools)])
    assert [item.call_id for item in tools.pending()] == ["call_1"]


def test_pydantic_ai_prefixed_tools_are_settled(bank):
    tools = bank.make_registry()
    deny = HandleDeferredToolCalls(lambda ctx, requests: DeferredToolResults(approvals={"call_0": False}))
    runner = PydanticAIRunner(tools, [("bank_pay", {"amount": 5})])
    assert runner.run(capabilities=[deny, to_pydantic_ai(tools).prefix_tools("bank")]).results == [
        "The user denied this call."
    ]
    assert tools.pending() == []


def test_pydantic_ai_answers_are_validated_and_first_is_final(client_tools):
    runner = PydanticAIRunner(client_tools, [PICK_CALL, ("battery", {})])
    paused = runner.run()
    assert [paused.raw.output.kind(call_id) for call_id in paused.pending_arguments] == ["question", "external"]
    with pytest.raises(InvalidArguments):
        runner.resume_with(paused, calls={"call_0": "9Z", "call_1": 80})
    for seat in ("2B", "1A"):
        assert runner.resume_with(paused, calls={"call_0": seat, "call_1": 80}).results == ["2B", "80"]
    assert client_tools.pending() == []


def test_pydantic_ai_answer_for_unstored_call_is_validated(client_tools):
    paused = PydanticAIRunner(client_tools, [PICK_CALL]).run()
    other_worker = ToolRegistry()
    other_worker.register(client_tools["pick"])
    with pytest.raises(InvalidArguments):
        PydanticAIRunner(other_worker, [PICK_CALL]).resume_with(paused, calls={"call_0": "9Z"})


def test_pydantic_ai_interrupt_failure_and_denial_set_outcomes(client_tools):
    runner = PydanticAIRunner(client_tools, [PICK_CALL, PICK_CALL, PICK_CALL])
    calls = {"call_0": Interrupt(), "call_1": ToolFailed("The widget crashed.")}
    outcome = runner.resume_with(runner.run(), calls=calls, approvals={"call_2": ToolDenied("No")})
    assert json.loads(outcome.results[0])["status"] == "interrupted"
    assert outcome.results[1:] == ["The widget crashed.", "The user denied this call. Reason: No"]
    returns = ModelMessagesTypeAdapter.validate_json(outcome.checkpoint)[2].parts
    assert [item.outcome for item in returns] == ["success", "failed", "denied"]


def test_pydantic_ai_streamed_run_pauses_and_resumes(bank):
    capabilities = [to_pydantic_ai(bank.make_registry())]
    agent = Agent(
        ToolCallingModel(call_tools=["pay"]), capabilities=capabilities, output_type=[str, DeferredToolRequests]
    )

    async def run_stream(*prompt, **settings):
        async with agent.run_stream(*prompt, **settings) as result:
            return await result.get_output(), result.all_messages()

    requests, history = run_on_new_loop(run_stream("Go"))
    assert list(requests.validated_args.values()) == [{"amount": 0, "memo": "none"}]
    for _ in range(2):
        run_on_new_loop(
            run_stream(message_history=history, deferred_tool_results=requests.build_results(approve_all=True))
        )
    assert bank.executions == [0]


def test_pydantic_ai_two_registries_share_agent_and_store(bank, client_tools):
    tools, widgets = bank.make_registry(), ToolRegistry(client_tools.store)
    runner = PydanticAIRunner(tools, [PAY_CALL, PICK_CALL])
    capabilities = [to_pydantic_ai(tools), to_pydantic_ai(widgets)]
    widgets.register(client_tools["pick"])
    history = runner.run(capabilities=capabilities).raw.all_messages()
    results = DeferredToolResults(approvals={"call_0": True}, calls={"call_1": "1A"})
    outcome = runner.run(prompt=None, capabilities=capabilities, message_history=history, deferred_tool_results=results)
    assert (outcome.results, client_tools.pending()) == (["Paid 500", "1A"], [])


def test_pydantic_ai_openai_profile_does_not_rewrite_schema():
    tools = ToolRegistry()

    @tools.tool
    def fetch(headers: dict[str, str], limit: int = 10) -> None: ...

    runner = PydanticAIRunner(tools)
    runner.run()
    model = OpenAIChatModel("gpt-5", provider=OpenAIProvider(api_key="unused"))
    [sent] = model.customize_request_parameters(
        ModelRequestParameters(function_tools=runner.definitions)
    ).function_tools
    assert (sent.parameters_json_schema, sent.strict) == (tools.to_openai()[0]["function"]["parameters"], False)
