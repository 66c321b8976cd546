"""Entry points, guards and call logging."""

import asyncio
import logging
from contextlib import asynccontextmanager, contextmanager

import pytest

from tests.dispatch.sample_tools import make_registry
from tests.payloads import make_call_block, make_response
from toolwire import (
    ANY_OWNER,
    ApprovalRequired,
    InvalidArguments,
    Limits,
    ToolCall,
    ToolError,
    ToolRegistry,
    ToolTimeout,
    UnknownTool,
    tool_channel,
)


def test_dispatch_all_calls_beyond_max_calls_fail_and_others_run():
    turn = make_registry(limits=Limits(max_calls=2)).dispatch_all("openai", make_response(*[("ping", {})] * 3))
    assert [result.status for result in turn.results] == ["ok", "ok", "error"]
    assert "at most 2 calls" in turn.results[2].text


def require_staff(run):
    if run.context.value != "staff":
        raise ToolError("Only staff may do this.")


async def require_staff_async(run):
    await asyncio.sleep(0)
    require_staff(run)


@pytest.fixture
def refunds(tools):
    paid = []

    @tools.tool.approval(when=lambda arguments: arguments["amount"] > 100)
    def refund(amount: int) -> None:
        paid.append(amount)

    return paid


@pytest.mark.parametrize("guard", [require_staff, require_staff_async])
@pytest.mark.parametrize("amount", [50, 5000])
def test_guard_rejected_call_is_neither_executed_nor_stored(tools, refunds, run_turn, guard, amount):
    tools.guard(guard)
    turn = run_turn(tools, ("refund", {"amount": amount}), context="guest")
    assert [(result.status, result.text) for result in turn.results] == [("error", "Only staff may do this.")]
    assert (refunds, tools.pending(ANY_OWNER)) == ([], [])


def test_guard_allowed_call_is_executed_or_suspended(tools, refunds, run_turn):
    tools.guard(require_staff)
    turn = run_turn(tools, ("refund", {"amount": 50}), ("refund", {"amount": 5000}), context="staff")
    assert [result.status for result in turn.results] == ["ok", "pending"]


def test_guard_applies_to_every_entry_point(tools, refunds):
    tools.guard(require_staff_async)
    with pytest.raises(ToolError, match="Only staff"):
        tools.call("refund", {"amount": 5})
    with pytest.raises(ToolError, match="Only staff"):
        asyncio.run(tools.acall("refund", {"amount": 5}))
    assert tools.dispatch("openai", make_call_block("refund", {"amount": 5})).status == "error"
    assert tools.dispatch_calls([ToolCall("1", "refund", {"amount": 5})]).results[0].status == "error"
    assert refunds == []


@pytest.mark.parametrize("guard", [lambda run: False, lambda run: 1 / 0, lambda run: run.respond("done")])
def test_guard_false_exception_or_respond_rejects_call(tools, refunds, run_turn, guard):
    tools.guard(guard)
    (result,) = run_turn(tools, ("refund", {"amount": 5})).results
    assert (result.status, refunds) == ("error", [])
    assert "division" not in result.text


def test_guard_receives_defaults_and_only_valid_calls(tools, run_turn):
    observed = []

    @tools.tool(guard=lambda run: observed.append((run.input, run.context.owner)))
    def deploy(version: int, env: str = "prod") -> None: ...

    tools.register(lambda: None, name="other")
    run_turn(tools, ("deploy", {"version": "2"}), ("deploy", {}), ("other", {}), owner="ana")
    assert observed == [({"version": 2, "env": "prod"}, "ana")]


def test_guard_rejected_call_publishes_only_result_event(tools, refunds, run_turn):
    phases = []
    for phase in ("waiting", "start", "result"):
        tools.bus.subscribe(tool_channel("*", phase), lambda event: phases.append(event.phase))
    tools.guard(require_staff)
    run_turn(tools, ("refund", {"amount": 5000}))
    assert phases == ["result"]


def test_dispatch_all_logs_one_record_per_call_without_arguments_or_result(run_turn, caplog):
    tools = ToolRegistry()
    tools.register(lambda text: "private result", name="echo")
    tools.register(lambda: None, name="ask", kind="approval")
    calls = ("echo", {"text": "private argument"}), ("echo", {}), ("no\nsuch", {}), ("ask", {})
    with caplog.at_level(logging.INFO, "toolwire"):
        run_turn(tools, *calls, owner="ana")
    logged_fields = sorted(
        (record.tool, record.status, record.duration is None, record.owner) for record in caplog.records
    )
    assert logged_fields == [
        ("ask", "pending", True, "ana"),
        ("echo", "error", True, "ana"),
        ("echo", "ok", False, "ana"),
        ("no\nsuch", "error", True, "ana"),
    ]
    assert "private" not in caplog.text
    assert len(caplog.text.splitlines()) == 4


def reject_call(run):
    raise ToolError("No.")
    yield


async def reject_call_async(run):
    raise ToolError("No.")
    yield


@pytest.mark.parametrize("guard", [contextmanager(reject_call), asynccontextmanager(reject_call_async)])
def test_guard_that_is_context_manager_rejects_every_call(tools, refunds, run_turn, guard, caplog):
    tools.guard(guard)
    (result,) = run_turn(tools, ("refund", {"amount": 50})).results
    assert (result.status, refunds) == ("error", [])
    assert "A guard is a plain function" in caplog.text


def test_guard_timeout_returns_error_not_unknown(tools, refunds, run_turn):
    @tools.guard
    def query_directory(run):
        raise ToolTimeout("The directory did not answer.")

    (result,) = run_turn(tools, ("refund", {"amount": 50}), key="k").results
    assert (result.status, refunds, tools.unknown()) == ("error", [], [])


def test_guard_and_when_receive_json_schema_defaults(tools, run_turn):
    target = {"type": "object", "properties": {"env": {"$ref": "#/$defs/env"}}}
    schema = {
        "type": "object",
        "properties": {
            "force": {"type": "boolean", "default": True},
            "note": {"type": "string", "default": None},
            "targets": {"type": "array", "items": {"anyOf": [target, {"type": "null"}]}},
        },
        "$defs": {"env": {"type": "string", "default": "prod"}},
    }
    checked_arguments = []

    def needs_approval(arguments):
        checked_arguments.append(arguments)
        return False

    tools.register(
        lambda arguments: arguments, name="deploy", input_schema=schema, kind="approval", when=needs_approval
    )
    tools.guard(lambda run: checked_arguments.append(run.input))
    sent = {"targets": [{}, {"env": "test"}, None]}
    (result,) = run_turn(tools, ("deploy", sent)).results
    assert checked_arguments == [{"force": True, "targets": [{"env": "prod"}, {"env": "test"}, None]}] * 2
    assert result.value == sent


def test_call_failure_raises_exception():
    tools = ToolRegistry()
    tools.register(lambda n: 1 / n, name="invert")
    tools.register(lambda n: n, name="pay", kind="approval", when=lambda arguments: arguments["n"] > 1)
    assert (tools.call("invert", {"n": 2}), tools.call("pay", {"n": 1})) == (0.5, 1)
    for name, arguments, error in [
        ("invert", {"n": 0}, ZeroDivisionError),
        ("invert", {}, InvalidArguments),
        ("invert", None, InvalidArguments),
        ("revert", {}, UnknownTool),
        ("pay", {"n": 2}, ApprovalRequired),
    ]:
        with pytest.raises(error):
            tools.call(name, arguments)


def test_dispatch_calls_provider_neutral_calls_use_same_pipeline(tools):
    tools.register(lambda a, b: a + b, name="add")
    calls = [ToolCall("1", "add", {"a": 1, "b": 2}), ToolCall("2", "add", '{"a": 1'), ToolCall("3", "add", {}, "Stop.")]
    turn = tools.dispatch_calls(calls, text="Adding.", provider="anthropic")
    assert [(result.status, result.value) for result in turn.results] == [("ok", 3), ("error", None), ("error", None)]
    assert (turn.text, turn.results[2].text) == ("Adding.", "Stop.")
    assert turn.results[0].block == {"type": "tool_result", "tool_use_id": "1", "content": "3"}


async def return_false(arguments):
    return False


@pytest.mark.parametrize(
    ("predicate", "status"),
    [
        (lambda arguments: arguments["path"] == "ALL", "pending"),
        (lambda arguments: arguments["path"] != "ALL", "ok"),
        (return_false, "ok"),
        (lambda arguments: None, "pending"),
        (lambda arguments: 0, "pending"),
        (lambda arguments: arguments["missing"], "pending"),
    ],
)
def test_when_skips_approval_only_for_explicit_false(tools, predicate, status):
    @tools.tool.approval(when=predicate)
    def delete(path: str = "ALL"): ...

    assert tools.dispatch("openai", make_call_block("delete", {})).status == status
    assert tools.dispatch("openai", make_call_block("delete", {"path": []})).status == "error"


def test_client_handlers_apply_only_to_client_tools(tools):
    @tools.tool.client
    def zoom(level: int = 3) -> int:
        raise NotImplementedError

    tools.register(lambda: "paid", name="pay", kind="approval")

    async def handle_call(arguments):
        return arguments["level"] or "none"

    calls = make_response(("zoom", {}), ("zoom", {"level": 0}), ("pay", {}))
    turn = tools.dispatch_all("openai", calls, client_handlers={"zoom": handle_call, "pay": handle_call})
    assert [(result.status, result.value) for result in turn.results] == [("ok", 3), ("error", None), ("pending", None)]
