import asyncio
from contextlib import suppress

import pytest
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from tests.integrations.frameworks.agent_runners import LangChainRunner
from toolwire import ApprovalRequired, NotRunnable, ToolRegistry
from toolwire.integrations.langchain import to_langchain

PAY_CALL = ("pay", {"amount": 5})
APPROVE = {"type": "approve"}
THREAD_CONFIG = {"configurable": {"thread_id": "1"}}


def build_edit(name="pay", **arguments):
    return {"type": "edit", "edited_action": {"name": name, "args": arguments}}


def get_interrupt_error(outcome):
    return outcome.raw["__interrupt__"][0].value["error"]


def build_single_node_graph(node):
    return StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile(InMemorySaver())


class Node(BaseModel):
    label: str
    kids: list[Node]


def test_langchain_direct_invoke_runs_server_tool_and_raises_for_approval(bank):
    tools = bank.make_registry(when=lambda arguments: arguments["amount"] > 100)
    pay, balance = to_langchain(tools)
    assert (balance.invoke({}), pay.invoke({"amount": 1})) == ("7", "Paid 100")
    assert pay.invoke({"type": "tool_call", "id": "a", "name": "pay", "args": {}}).status == "error"
    with pytest.raises(ApprovalRequired, match="checkpointer"):
        pay.invoke({"amount": 5})
    with pytest.raises(ApprovalRequired):
        asyncio.run(pay.ainvoke({"amount": 5}))
    assert (bank.executions, tools.pending()) == (["balance", 100], [])


def test_langchain_graph_without_checkpointer_raises_approval_required(bank):
    tools = bank.make_registry()
    with pytest.raises(ApprovalRequired, match="checkpointer"):
        LangChainRunner(tools, [PAY_CALL]).invoke({"messages": ["Go"]}, None, saver=None)
    assert (bank.executions, tools.pending()) == ([], [])


@pytest.mark.parametrize(
    "value",
    [True, "no", "approve", {"approved": False}, [APPROVE], {"type": "answer", "output": 1}, build_edit(amount=7)],
)
def test_langchain_invalid_resume_value_interrupts_again(bank, value):
    runner = LangChainRunner(bank.make_registry(), [PAY_CALL])
    repeated_outcome = runner.resume_with(runner.run(), call_0=value)
    assert get_interrupt_error(repeated_outcome)
    assert bank.executions == []
    assert runner.resume(repeated_outcome, call_0=True).results == ["Paid 500"]


def test_langchain_edit_is_validated_and_cannot_change_tool(bank):
    runner = LangChainRunner(bank.make_registry(editable=True), [PAY_CALL])
    paused = runner.resume_with(runner.run(), call_0=build_edit(amount="all"))
    assert "amount" in get_interrupt_error(paused)
    paused = runner.resume_with(paused, call_0=build_edit("balance"))
    assert "change the tool" in get_interrupt_error(paused)
    paused = runner.resume_with(paused, call_0=build_edit(amount=7))
    assert "would make this 700" in get_interrupt_error(paused)
    assert "changed the arguments" in runner.resume_with(paused, call_0=build_edit(amount=500, memo="rent")).results[0]
    assert bank.executions == [500]


def test_langchain_answers_are_validated(client_tools):
    runner = LangChainRunner(client_tools, [("pick", {"seats": ["1A"]}), ("battery", {}), ("battery", {})])
    paused = runner.resume_with(
        runner.run(),
        call_0={"type": "answer", "output": "9Z"},
        call_1={"type": "interrupt", "message": "later"},
        call_2={"type": "fail", "message": "No battery."},
    )
    assert "does not fit" in get_interrupt_error(paused)
    results = runner.resume_with(paused, call_0={"type": "answer", "output": "1A"}).results
    assert results == ["1A", '{"status":"interrupted","reason":"later"}', "No battery."]


def test_langchain_sqlite_checkpoint_replay_executes_once(bank, tmp_path):
    def invoke_graph(input, config=THREAD_CONFIG):
        with SqliteSaver.from_conn_string(f"{tmp_path}/graph.db") as saver:
            graph = LangChainRunner(bank.make_registry(f"sqlite:///{tmp_path}/calls.db"), [PAY_CALL]).build_graph(saver)
            return graph.invoke(input, config), graph.get_state(THREAD_CONFIG).config

    _, interrupted_config = invoke_graph({"messages": ["Go"]})
    for config in (THREAD_CONFIG, THREAD_CONFIG, interrupted_config):
        assert invoke_graph(Command(resume=APPROVE), config)[0]["messages"][2].content == "Paid 500"
    assert bank.executions == [500]


def test_langchain_shared_node_decision_executes_only_displayed_call(bank):
    tools = bank.make_registry()
    graph = build_single_node_graph(ToolNode(to_langchain(tools)))
    calls = [{"id": f"call_{item}", "name": "pay", "args": {"amount": item}} for item in range(1, 6)]
    [pending_interrupt] = graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, THREAD_CONFIG)["__interrupt__"]
    results = graph.invoke(Command(resume=APPROVE), THREAD_CONFIG)["messages"][1:]
    assert (bank.executions, tools.pending()) == ([pending_interrupt.value["args"]["amount"]], [])
    assert sum("only one call" in item.content for item in results) == 4


@pytest.mark.parametrize("invalid_values", [[], [True], [True, "yes"]])
def test_langchain_decision_is_not_consumed_by_later_interrupt(bank, invalid_values):
    pay, _ = to_langchain(bank.make_registry())
    graph = build_single_node_graph(
        lambda state: {"messages": [pay.invoke({"amount": 5}), interrupt("First?"), interrupt("Second?")]}
    )
    graph.invoke({"messages": []}, THREAD_CONFIG)
    for value in [*invalid_values, APPROVE, "One", "Two"]:
        state = graph.invoke(Command(resume=value), THREAD_CONFIG)
    assert [item.content for item in state["messages"]] == ["Paid 500", "One", "Two"]
    assert bank.executions == [500]


@pytest.mark.parametrize("is_store_lost", [False, True])
@pytest.mark.parametrize("is_subgraph", [False, True])
def test_langchain_shared_node_server_tool_executes_once(bank, is_subgraph, is_store_lost):
    saver, tools = InMemorySaver(), bank.make_registry()

    def build_graph(tools):
        node = ToolNode(to_langchain(tools))
        if is_subgraph:
            node = StateGraph(MessagesState).add_node("inner", node).add_edge(START, "inner").compile()
        return StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile(saver)

    calls = [{"id": "a", "name": "balance", "args": {}}, {"id": "b", "name": "pay", "args": {"amount": 5}}]
    build_graph(tools).invoke({"messages": [AIMessage("", tool_calls=calls)]}, THREAD_CONFIG)
    graph = build_graph(bank.make_registry() if is_store_lost else tools)
    balance, payment = (item.content for item in graph.invoke(Command(resume=APPROVE), THREAD_CONFIG)["messages"][1:])
    if is_store_lost:
        assert ("may or may not" in balance, "not on record" in payment, bank.executions) == (True, True, ["balance"])
    else:
        assert (balance, payment, bank.executions) == ("7", "Paid 500", ["balance", 500])


def test_langchain_answer_to_other_interrupt_does_not_approve(bank):
    pay, _ = to_langchain(bank.make_registry())

    def run_node(state):
        with suppress(GraphInterrupt):  # As when a ToolNode raises the interrupt of another tool.
            pay.invoke({"amount": 5})
        interrupt("Approve the draft?")

    graph = build_single_node_graph(run_node)
    graph.invoke({"messages": []}, THREAD_CONFIG)
    graph.invoke(Command(resume=APPROVE), THREAD_CONFIG)
    assert bank.executions == []


def test_langchain_schema_conversion_changes_nothing():
    tools = ToolRegistry()

    @tools.tool
    def plant(tree: Node, headers: dict[str, str], limit: int = 3) -> str:
        return tree.kids[0].label

    @tools.tool
    def fetch(headers: dict[str, str], limit: int = 3) -> None: ...

    non_strict_tool, strict_tool = to_langchain(tools, strict=False)[0], to_langchain(tools)[1]
    assert convert_to_openai_tool(non_strict_tool)["function"]["parameters"] == non_strict_tool.args_schema
    # As `create_agent` does unasked, for a native `response_format` on OpenAI.
    assert convert_to_openai_tool(strict_tool, strict=True)["function"]["parameters"] == strict_tool.args_schema
    assert non_strict_tool.invoke({"tree": {"label": "a", "kids": [{"label": "b", "kids": []}]}, "headers": {}}) == "b"


def test_langchain_shared_node_exempt_call_executes_once(bank):
    graph = build_single_node_graph(
        ToolNode(to_langchain(bank.make_registry(when=lambda arguments: arguments["amount"] > 100)))
    )
    calls = [{"id": f"call_{amount}", "name": "pay", "args": {"amount": amount}} for amount in (1, 5)]
    graph.invoke({"messages": [AIMessage("", tool_calls=calls)]}, THREAD_CONFIG)
    results = graph.invoke(Command(resume=APPROVE), THREAD_CONFIG)["messages"][1:]
    assert ([message.content for message in results], bank.executions) == (["Paid 100", "Paid 500"], [100, 500])


@pytest.mark.parametrize(
    ("metadata", "is_executed"),
    [
        ({"stop_reason": "tool_use"}, True),
        ({"finish_reason": "STOP", "status": "completed"}, True),
        ({"stop_reason": "server_timeout"}, False),
        ({"stopReason": "guardrail_intervened"}, False),
        ({"finish_reason": "SAFETY"}, False),
        ({"finish_reason": "stop", "normalized_finish_reason": "length"}, False),
        ({"status": "incomplete"}, False),
    ],
)
def test_langchain_call_from_incomplete_response_is_not_executed(bank, metadata, is_executed):
    graph = build_single_node_graph(ToolNode(to_langchain(bank.make_registry())))
    response = AIMessage("", tool_calls=[{"id": "a", "name": "balance", "args": {}}], response_metadata=metadata)
    graph.invoke({"messages": [response]}, THREAD_CONFIG)
    assert bool(bank.executions) is is_executed


def test_langchain_unauthorized_approval_is_not_replayed_before_rejection(bank):
    allowed = set()
    runner = LangChainRunner(bank.make_registry(approver=lambda call, by: by in allowed), [PAY_CALL], owner="ana")
    rejected = runner.resume(runner.run(), call_0=True)
    assert "may not decide" in get_interrupt_error(rejected)
    allowed.add("ana")
    assert (runner.resume(rejected, call_0=False).results, bank.executions) == (
        ["The user denied this call. Reason: Not now"],
        [],
    )


def test_langchain_approval_that_raised_is_not_replayed_before_rejection(bank):
    graph = LangChainRunner(bank.make_registry(), [PAY_CALL]).build_graph(InMemorySaver())
    graph.invoke({"messages": ["Go"]}, THREAD_CONFIG, context={"user": "ana"})
    with pytest.raises(NotRunnable):
        graph.invoke(Command(resume=APPROVE), THREAD_CONFIG)
    final_state = graph.invoke(Command(resume={"type": "reject"}), THREAD_CONFIG, context={"user": "ana"})
    assert (final_state["messages"][2].content, bank.executions) == ("The user denied this call.", [])
