"""Behavior shared by all three framework adapters, in sync and async runs."""

import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date
from functools import partial
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from tests.clock import advance_clock
from tests.integrations.frameworks.agent_runners import LangChainRunner, OpenAIAgentsRunner, PydanticAIRunner
from toolwire import ANY_OWNER, Approve, Context, Image, Limits, ToolError, ToolRegistry

PAY_CALL = ("pay", {"amount": 5})
PNG = Image(b"\x89PNG\r\n\x1a\n")


@pytest.fixture(params=[PydanticAIRunner, LangChainRunner, OpenAIAgentsRunner])
def framework(request):
    return request.param


@pytest.fixture(params=["sync", "async"])
def make_runner(request, framework):
    return partial(framework, sync=request.param == "sync")


def test_adapter_applies_type_conversion_repairs_and_middleware(make_runner):
    tools, traced = ToolRegistry(), []

    @tools.tool
    async def weekday(day: date, ahead: int, ctx: Context[dict]) -> dict:
        return {"weekday": day.weekday() + ahead, "user": ctx.value["user"], "call": ctx.call_id}

    @tools.use
    @contextmanager
    def record_execution(run):
        traced.append(run.tool.name)
        yield

    outcome = make_runner(tools, [("weekday", {"day": "2030-01-02", "ahead": "1"})]).run({"user": "ana"})
    assert outcome.results == ['{"weekday":3,"user":"ana","call":"call_0"}']
    assert traced == ["weekday"]


def test_adapter_explicit_context_overrides_framework_and_sets_owner(framework):
    tools = ToolRegistry()

    @tools.tool
    def who(ctx: Context[str]) -> str:
        return f"{ctx.value} {ctx.owner}"

    assert framework(tools, [("who", {})], context="bo", owner=str.upper).run({"user": "ana"}).results == ["bo BO"]


def test_adapter_repeated_tool_errors_do_not_end_run(make_runner):
    tools = ToolRegistry()

    @tools.tool
    def divide(by: int) -> float:
        if by < 0:
            raise ToolError("Use a positive number.")
        raise RuntimeError("password=example")

    turns = [[("divide", item)] for item in ({"by": True}, {"bye": 1}, {"by": -1}, {"by": 0})]
    wrong_type, wrong_name, deliberate, unexpected = make_runner(tools, *turns).run().results
    assert wrong_type.startswith("Invalid arguments: by:")
    assert "bye" in wrong_name
    assert deliberate == "Use a positive number."
    assert unexpected == "The tool failed with an internal error."


def test_adapter_applies_timeout_and_result_size_limit(make_runner):
    tools = ToolRegistry(limits=Limits(max_result_size=200))

    @tools.tool(timeout=0.02)
    async def stall() -> None:
        await asyncio.sleep(30)

    tools.register(lambda: "x" * 1000, name="flood")
    timed_out, truncated = make_runner(tools, [("stall", {}), ("flood", {})]).run().results
    assert "did not finish in time" in timed_out
    assert 150 < len(truncated) <= 200


def test_adapter_invalid_names_are_sanitized_and_restored(framework):
    tools = ToolRegistry()
    names = ["page[size]", "self", "config", "runtime", "callbacks", "run_manager", "ctx", "title"]
    schema = {"type": "object", "properties": {name: {"type": "integer"} for name in names}, "required": names}
    tools.tool(name="crm.find", input_schema=schema, execute=lambda given: " ".join(sorted(given)))

    probe = framework(tools)
    probe.run()
    [(name, declared)] = probe.declared.items()
    assert "." not in name
    assert "page[size]" not in declared["properties"]
    outcome = framework(tools, [(name, dict.fromkeys(declared["properties"], 1))]).run()
    assert outcome.results == [" ".join(sorted(names))]


def test_adapter_preserves_schema_semantics(framework):
    tools = ToolRegistry()

    @tools.tool
    def fetch(headers: dict[str, str], limit: int = 10) -> list:
        return [headers, limit]

    plain = framework(tools, strict=False)
    plain.run()
    assert plain.declared["fetch"]["required"] == ["headers"]
    assert plain.declared["fetch"]["properties"]["headers"]["additionalProperties"] == {"type": "string"}

    strict = framework(tools, [("fetch", {"headers": [{"key": "a", "value": "b"}], "limit": None})], strict=True)
    assert strict.run().results == ['[{"a":"b"},10]']
    assert strict.declared["fetch"] == tools.to_openai(strict=True)[0]["function"]["parameters"]


def test_adapter_returns_images_as_native_parts(framework):
    tools = ToolRegistry()
    tools.register(lambda: PNG, name="photo")
    [[_, image]] = framework(tools, [("photo", {})]).run().results
    if framework is PydanticAIRunner:
        assert (image.data, image.media_type) == (PNG.data, "image/png")
    elif framework is LangChainRunner:
        assert image == {"type": "image", "base64": PNG.base64, "mime_type": "image/png"}
    else:
        assert image == {"type": "input_image", "image_url": PNG.data_url}


def test_sequential_tool_runs_exclusively_in_call_order(make_runner):
    tools, log = ToolRegistry(), []

    def run_step(name: str) -> None:
        log.append(f"+{name}")
        time.sleep(0.02)
        log.append(f"-{name}")

    tools.register(run_step, name="read")
    tools.register(run_step, name="write", sequential=True)
    names = ["read", "write", "write", "read"]
    make_runner(tools, [(name, {"name": str(index)}) for index, name in enumerate(names)]).run()
    assert log == ["+0", "-0", "+1", "-1", "+2", "-2", "+3", "-3"]


def test_sequential_tool_is_blocked_by_earlier_pending_call(make_runner, bank):
    tools = bank.make_registry()
    tools.register(lambda: bank.executions.append("receipt"), name="receipt", sequential=True)
    runner = make_runner(tools, [PAY_CALL, ("receipt", {})], [("receipt", {})])
    paused = runner.run()
    assert bank.executions == []
    results = runner.resume(paused, call_0=True).results
    assert bank.executions == [500, "receipt"]
    assert sum("earlier call in this turn" in item for item in results) == 1


def test_approval_executes_displayed_arguments_and_other_call_once(make_runner, bank):
    runner = make_runner(bank.make_registry(), [("pay", {"amount": "5"}), ("balance", {})])
    paused = runner.run({"user": "ana"})
    assert paused.pending_arguments == {"call_0": {"amount": 500, "memo": "none"}}
    assert bank.executions == ["balance"]
    assert sorted(runner.resume(paused, {"user": "ana"}, call_0=True).results) == ["7", "Paid 500 for ana"]
    assert bank.executions == ["balance", 500]


def test_approval_decisions_apply_to_matching_calls(make_runner, bank):
    runner = make_runner(bank.make_registry(), [PAY_CALL, ("pay", {"amount": 6})])
    denied, paid = runner.resume(runner.run(), call_0=False, call_1=True).results
    assert "Not now" in denied
    assert (paid, bank.executions) == ("Paid 600", [600])


def test_denial_cannot_be_overridden(make_runner, bank):
    tools = bank.make_registry()
    runner = make_runner(tools, [PAY_CALL], owner="ana")
    paused = runner.run()
    [pending] = tools.pending("ana")
    assert "Not now" in runner.resume(paused, call_0=False).results[0]
    assert tools.pending(ANY_OWNER) == []
    assert tools.settle(pending.id, Approve(), owner="ana").results[0].status == "denied"
    assert "denied" in runner.resume(paused, call_0=True).results[0]
    assert bank.executions == []


def test_approval_submitted_twice_executes_once(make_runner, bank):
    runner = make_runner(bank.make_registry(), [PAY_CALL])
    paused = runner.run()
    assert [runner.resume(paused, call_0=True).results for _ in range(2)] == [["Paid 500"]] * 2
    assert bank.executions == [500]


def test_approval_concurrent_duplicate_waits_for_running_call(make_runner):
    tools, executions = ToolRegistry(), []

    @tools.tool.approval
    def slow() -> str:
        executions.append(time.sleep(0.3))
        return "done"

    runner = make_runner(tools, [("slow", {})])
    paused = runner.run()
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(lambda _: runner.resume(paused, call_0=True).results, range(3)))
    assert (outcomes, len(executions)) == ([["done"]] * 3, 1)


def test_approval_resumed_from_sqlite_executes_once(make_runner, bank, tmp_path):
    def create_worker():
        return make_runner(bank.make_registry(f"sqlite:///{tmp_path}/calls.db"), [PAY_CALL])

    paused = create_worker().run()
    assert [create_worker().resume(paused, call_0=True).results for _ in range(2)] == [["Paid 500"]] * 2
    assert bank.executions == [500]


def test_approval_missing_from_store_does_not_execute(framework, bank):
    paused = framework(bank.make_registry(), [PAY_CALL]).run()
    other_worker = framework(bank.make_registry(), [PAY_CALL]).resume(paused, call_0=True)
    assert (
        other_worker.pending_arguments if framework is PydanticAIRunner else "not on record" in other_worker.results[0]
    )
    assert bank.executions == []


def test_approval_is_required_again_in_other_conversation(framework, bank):
    runner = framework(bank.make_registry(), [PAY_CALL])
    for user in ("ana", "bo"):
        paused = runner.run({"user": user})
        assert paused.pending_arguments
        assert runner.resume(paused, {"user": user}, call_0=True).results == [f"Paid 500 for {user}"]


def test_approval_is_required_again_in_later_turn(framework, bank):
    runner = framework(bank.make_registry(), [PAY_CALL], [PAY_CALL])
    repeated_outcome = runner.resume(runner.run(), call_0=True)
    assert bank.executions == [500]
    runner.resume(repeated_outcome, **dict.fromkeys(repeated_outcome.pending_arguments, True))
    assert bank.executions == [500, 500]


def test_approval_settled_by_operator_is_not_executed_again(framework, bank):
    tools = bank.make_registry()
    runner = framework(tools, [PAY_CALL])
    paused = runner.run()
    tools.settle(tools.pending()[0].id, Approve())
    assert (runner.resume(paused, call_0=True).results, bank.executions) == (["Paid 500"], [500])


def test_approval_executes_displayed_generated_default(framework):
    class Order(BaseModel):
        reference: str = Field(default_factory=lambda: uuid4().hex)

    tools = ToolRegistry()
    tools.tool.approval(name="order", input_schema=Order, execute=lambda order: order.reference)
    runner = framework(tools, [("order", {})])
    paused = runner.run()
    assert runner.resume(paused, call_0=True).results == [paused.pending_arguments["call_0"]["reference"]]


def test_approval_is_not_requested_for_invalid_arguments(framework, bank):
    tools = bank.make_registry()
    outcome = framework(tools, [("pay", {"amount": "lots"})]).run()
    assert outcome.results[0].startswith("Invalid arguments")
    assert (outcome.pending_arguments, tools.pending(), bank.executions) == ({}, [], [])


@pytest.mark.parametrize(
    ("predicate", "is_pending"),
    [
        (lambda arguments: arguments["amount"] > 900, False),
        (lambda arguments: arguments["amount"] > 100, True),
        (lambda arguments: None, True),
        (lambda arguments: 1 / 0, True),
    ],
)
def test_approval_is_skipped_only_if_when_returns_false(framework, bank, predicate, is_pending):
    outcome = framework(bank.make_registry(when=predicate), [PAY_CALL]).run()
    assert (bool(outcome.pending_arguments), bank.executions) == (is_pending, [] if is_pending else [500])


@pytest.mark.parametrize("framework", [PydanticAIRunner, LangChainRunner])
def test_truncated_call_is_not_executed(framework, bank):
    outcome = framework(bank.make_registry(), [("balance", {})], finish_reason="length").run()
    assert "cut off" in outcome.results[0]
    assert bank.executions == []


@pytest.mark.parametrize("framework", [PydanticAIRunner, OpenAIAgentsRunner])
def test_argument_text_is_repaired_or_rejected_by_registry(framework):
    tools = ToolRegistry()

    @tools.tool
    def remove(path: str = "ALL") -> str:
        return path

    texts = ['```json\n{"path":"a"}\n```', '{"path":"tm', ""]
    fenced, broken, blank = framework(tools, [("remove", text) for text in texts]).run().results
    assert "did not run" in blank
    assert fenced == "a"
    assert "not valid JSON" in broken


def test_approval_after_expiry_does_not_execute(framework, bank, monkeypatch):
    runner = framework(bank.make_registry(expires_in=60), [PAY_CALL])
    paused = runner.run()
    advance_clock(monkeypatch, 61)
    assert "not answered in time" in runner.resume(paused, call_0=True).results[0]
    assert bank.executions == []


def test_approval_by_other_owner_does_not_execute(framework, bank):
    tools = bank.make_registry()
    runner = framework(tools, [PAY_CALL], owner=lambda context: context["user"])
    paused = runner.run({"user": "ana"})
    runner.resume(paused, {"user": "bo"}, call_0=True)
    assert (bank.executions, len(tools.pending("ana"))) == ([], 1)


def test_guard_rejects_before_approval_request(make_runner, bank):
    tools = bank.make_registry()
    tools.guard(lambda run: run.context.value["user"] == "ana")
    outcome = make_runner(tools, [PAY_CALL, ("balance", {})]).run({"user": "guest"})
    assert outcome.results == ["This call is not allowed."] * 2
    assert (outcome.pending_arguments, tools.pending(), bank.executions) == ({}, [], [])


def test_approval_by_owner_does_not_replace_approver(make_runner, framework, bank):
    tools = bank.make_registry(approver=lambda call, by: by == "maria")
    runner = make_runner(tools, [PAY_CALL], owner="ana")
    paused = runner.run()
    repeated_outcome = runner.resume(paused, call_0=True)
    assert (
        "someone other than the user" in repeated_outcome.results[0]
        if framework is OpenAIAgentsRunner
        else repeated_outcome.pending_arguments
    )
    assert bank.executions == []

    [pending] = tools.pending(by="maria")
    tools.settle(pending.id, Approve(), by="maria", resume=False)
    assert (runner.resume(paused, call_0=True).results, bank.executions) == (["Paid 500"], [500])


def test_exempt_call_is_recorded_in_history(framework, bank):
    tools = bank.make_registry(when=lambda arguments: False)
    assert framework(tools, [PAY_CALL], owner="ana").run().results == ["Paid 500"]
    assert [result.text for result in tools.history("ana")] == ["Paid 500"]


def test_approval_of_changed_tool_does_not_execute(framework, bank, tmp_path):
    store = f"sqlite:///{tmp_path}/calls.db"
    paused = framework(bank.make_registry(store, approval_description="Pay the shop."), [PAY_CALL]).run()
    deployed = bank.make_registry(store, approval_description="Pay the shop, plus a fee.")
    for _ in range(2):
        [text] = framework(deployed, [PAY_CALL]).resume(paused, call_0=True).results
        assert "did not run" in text
    assert (bank.executions, deployed.pending()) == ([], [])


def test_adapter_enforces_registry_concurrency(make_runner):
    tools, log = ToolRegistry(concurrency=1), []

    @tools.tool
    def work() -> None:
        log.append("start")
        time.sleep(0.02)
        log.append("end")

    make_runner(tools, [("work", {})] * 3).run()
    assert log == ["start", "end"] * 3


@pytest.mark.parametrize("strict", [False, True])
def test_deferred_tool_is_approved_under_its_own_name(make_runner, bank, strict):
    tools = bank.make_registry(defer_loading=True)
    arguments = '{"amount": 5}' if strict else {"amount": 5}
    turns = [("search_tools", {"query": "pay"})], [("call_tool", {"name": "pay", "arguments": arguments})]
    runner = make_runner(tools, *turns, strict=strict)
    paused = runner.run()
    assert list(runner.declared) == ["balance", "search_tools", "call_tool"]
    assert '"name":"pay"' in paused.results[0]
    [(call_id, pending_arguments)] = paused.pending_arguments.items()
    assert (pending_arguments, tools.pending()[0].name) == ({"amount": 500, "memo": "none"}, "pay")
    for _ in range(2):
        assert runner.resume(paused, **{call_id: True}).results[1] == "Paid 500"
    assert bank.executions == [500]


def test_deferred_tool_denial_is_stored(framework, bank):
    tools = bank.make_registry(defer_loading=True)
    runner = framework(tools, [("call_tool", {"name": "pay", "arguments": {"amount": 5}})])
    assert "Not now" in runner.resume(runner.run(), call_0=False).results[0]
    assert (bank.executions, tools.pending()) == ([], [])


def test_truncated_result_can_be_paginated(framework):
    tools = ToolRegistry(page_results=True, limits=Limits(max_result_size=1000))
    tools.register(lambda: "start " + "x" * 5000 + " needle " + "x" * 5000, name="dump")
    runner = framework(tools, [("dump", {})], owner="ana")
    [truncated] = runner.run().results
    assert "read_result" in runner.declared
    result_id = re.search(r"id\W+([\w-]{8,})", truncated)[1]
    [found] = framework(tools, [("read_result", {"id": result_id, "search": "needle"})], owner="ana").run().results
    assert " needle " in found
