import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import date
from typing import Literal

import pytest
from pydantic import BaseModel

from tests.clock import advance_clock
from tests.pending.operations import make_operations_registry, make_response
from toolwire import (
    ANY_OWNER,
    Answer,
    Approve,
    CallPending,
    Context,
    DefinitionError,
    Deny,
    Fail,
    InvalidArguments,
    InvalidDecision,
    NotRunnable,
    Resumption,
    Suspension,
    ToolRegistry,
    UnknownCall,
    tool_channel,
)


class Address(BaseModel):
    city: str
    since: date


@pytest.fixture
def runs():
    return Counter()


@pytest.fixture
def job_ids():
    return []


@pytest.fixture
def tools(store, runs, job_ids):
    return make_operations_registry(store, runs, job_ids)


def start_turn(tools, *calls, **options):
    return tools.dispatch_all("anthropic", make_response(*calls), owner="ana", **options)


def test_job_answered_by_other_worker_resumes_once(tools, runs, job_ids):
    (approval,) = start_turn(tools, ("deploy", {"service": "api"})).pending
    turn = tools.settle(approval.id, Approve(), owner="ana")
    (job,) = turn.pending
    assert (job.id, job.reason, job.prompt, job.arguments) == (job_ids[0], "job", "Deploying", {"service": "api"})
    assert "has started" in str(turn.provisional_messages)

    worker = make_operations_registry(tools.store, runs, [])
    for _ in range(2):
        assert not worker.settle(job.id, Answer("live"), owner=ANY_OWNER, resume=False).just_finished
    turn = tools.turn(turn.id, "ana")
    assert (turn.just_finished, turn.results[0].text, turn.results[0].decision.by) == (True, "api live by ana", "ana")
    assert runs == {"deploy": 1, "announce": 1}


def test_job_without_on_resume_is_answered_by_registry_without_tool(tools, job_ids):
    start_turn(tools, ("back_up", {}))
    turn = ToolRegistry(tools.store).settle(job_ids[0], Answer({"size": 3}), owner=ANY_OWNER)
    assert (turn.results[0].value, turn.just_finished) == ({"size": 3}, True)


@pytest.mark.parametrize("calls", [[("deploy", {"service": "api"})], [("back_up", {}), ("notify", {})]])
def test_job_answer_that_its_process_cannot_apply_is_applied_by_next_reader(tools, runs, job_ids, calls):
    turn = start_turn(tools, *calls)
    if not job_ids:
        tools.settle(turn.pending[0].id, Approve(), owner="ana")
    stored = ToolRegistry(tools.store).settle(job_ids[0], Answer("live"), owner=ANY_OWNER, resume=False)
    assert (stored.finished, stored.pending) == (False, [])
    (unresumed,) = tools.unresumed("ana")
    assert [result.status for result in unresumed.results] == ["ok"] * len(calls)
    assert set(runs.values()) == {1}


def test_job_accepts_only_answer_or_fail_from_its_owner(tools, job_ids):
    turn = start_turn(tools, ("back_up", {}))
    for decision in (Approve(), Deny()):
        with pytest.raises(InvalidDecision):
            tools.settle(job_ids[0], decision, owner="ana")
    with pytest.raises(UnknownCall):
        tools.settle(job_ids[0], Answer("x"), owner="bob")
    assert tools.pending(by="ana") == []
    assert [call.reason for call in tools.cancel(turn.id, "ana").pending] == ["job"]
    (result,) = tools.settle(job_ids[0], Fail("Disk full."), owner="ana").results
    assert (result.status, result.text) == ("error", "Disk full.")


def test_job_progress_is_stored_and_published(tools, job_ids):
    start_turn(tools, ("back_up", {}))
    worker, events = ToolRegistry(tools.store), []
    worker.bus.subscribe(tool_channel("back_up", "progress"), events.append)
    worker.report_progress(job_ids[0], 1, 4, "Copying", owner=ANY_OWNER)
    assert tools.pending("ana")[0].progress == (1, 4, "Copying")
    assert [(event.owner, event.message) for event in events] == [("ana", "Copying")]


def test_prune_publishes_each_expiry_and_retains_expired_job(tools, monkeypatch):
    for call in (("back_up", {}), ("report", {}), ("refund", {"amount": 1})):
        start_turn(tools, call)
    results = []
    tools.bus.subscribe(tool_channel("*", "result"), lambda event: results.append(event.result))
    advance_clock(monkeypatch, 25 * 3600)
    tools.prune()
    tools.prune(0)
    assert [result.status for result in results] == ["unknown", "expired", "expired"]
    assert ["did not run" in result.text for result in results] == [False, False, True]
    assert [result.name for result in tools.unknown("ana")] == ["back_up"]


def start_job(store, **options):
    tools = ToolRegistry(store)

    @tools.tool(suspendable=True, **options)
    def run_job(ctx: Context):
        return ctx.suspend_for_job(expires_in=60)

    return tools, start_turn(tools, ("run_job", {}))


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize(("decision", "status"), [(Answer("first"), "ok"), (Fail("first"), "error")])
def test_late_job_result_replaces_unknown_outcome(store, monkeypatch, is_resumed, decision, status):
    tools, turn = start_job(store)
    advance_clock(monkeypatch, 120)
    assert tools.turn(turn.id, "ana", resume=is_resumed).results[0].status == "unknown"
    for late_decision in (decision, Answer("second")):
        ToolRegistry(tools.store).settle(turn.pending[0].id, late_decision, owner=ANY_OWNER, resume=False)
    (turn,) = tools.unresumed("ana")
    assert (turn.results[0].status, turn.results[0].text, turn.corrected) == (status, "first", is_resumed)


def test_late_job_answer_that_needs_on_resume_raises(store, monkeypatch):
    tools, turn = start_job(store, on_resume=lambda resumption: resumption.answer)
    advance_clock(monkeypatch, 120)
    with pytest.raises(InvalidDecision, match="record_outcome"):
        tools.settle(turn.pending[0].id, Answer("late"), owner=ANY_OWNER)


def test_stored_answer_does_not_expire_before_next_reader(tmp_path, monkeypatch):
    url = f"sqlite:///{tmp_path}/calls.db"
    tools, turn = start_job(url, on_resume=lambda resumption: resumption.answer.upper())
    assert not ToolRegistry(url).settle(turn.pending[0].id, Answer("built"), owner=ANY_OWNER).finished
    advance_clock(monkeypatch, 120)
    assert tools.turn(turn.id, "ana").results[0].text == "BUILT"


@pytest.mark.parametrize("on_resume", [None, lambda resumption: resumption.answer])
def test_answer_that_arrives_before_function_returns_is_kept(store, on_resume):
    tools = ToolRegistry(store)

    @tools.tool(suspendable=True, on_resume=on_resume)
    def run_job(ctx: Context):
        for output in ("first", "second"):
            assert not ToolRegistry(tools.store).settle(ctx.pending_id, Answer(output), owner=ANY_OWNER).finished
        return ctx.suspend_for_job()

    turn = start_turn(tools, ("run_job", {}))
    assert (turn.just_finished, turn.results[0].value) == (True, "first")


def test_late_answer_to_first_question_does_not_answer_second(tools, runs):
    (first,) = start_turn(tools, ("report", {})).pending
    assert (first.reason, first.prompt, first.answer_schema) == ("input", "Address?", {"type": "string"})
    (second,) = tools.settle(first.id, Answer("a@example.com"), owner="ana").pending
    assert tools.settle(first.id, Answer(5), owner="ana").pending == [second]
    with pytest.raises(InvalidArguments):
        tools.settle(second.id, Answer("many"), owner="ana")
    assert tools.settle(second.id, Answer(2), owner="ana").results[0].value == ["a@example.com", 2]
    assert runs == {"report": 1, "report 0": 1, "report 1": 1}


def test_racing_answers_resume_each_step_once(tools, runs):
    (question,) = start_turn(tools, ("report", {})).pending
    workers = [make_operations_registry(tools.store, runs, []) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda worker: worker.settle(question.id, Answer("a"), owner="ana"), workers))
        (question,) = tools.pending("ana")
        turns = list(pool.map(lambda worker: worker.settle(question.id, Answer(1), owner="ana"), workers))
    assert (sum(turn.just_finished for turn in turns), set(runs.values())) == (1, {1})


@pytest.mark.parametrize("status", ["denied", "cancelled"])
def test_stopped_question_says_that_tool_started(tools, runs, status):
    turn = start_turn(tools, ("report", {}), ("notify", {}))
    turn = (
        tools.cancel(turn.id, "ana") if status == "cancelled" else tools.settle(turn.pending[0].id, Deny(), owner="ana")
    )
    assert [result.status for result in turn.results] == [status, "cancelled"]
    assert turn.results[0].text.startswith("The tool started and was stopped")
    assert runs == {"report": 1}


@pytest.mark.parametrize(
    ("answer_type", "output", "expected"),
    [
        (Address, {"city": "Oslo", "since": "2030-01-02"}, Address(city="Oslo", since=date(2030, 1, 2))),
        (list[date] | None, ["2030-01-02"], [date(2030, 1, 2)]),
        (tuple[int, ...], [1], (1,)),
        (Literal["a", "b"], "b", "b"),
        ({"type": "integer", "minimum": 3}, 3, 3),
    ],
)
def test_answer_is_validated_and_converted_to_answer_type(answer_type, output, expected):
    tools, answers = ToolRegistry(), []

    @tools.tool(on_resume=lambda resumption: answers.append(resumption.answer))
    def ask(ctx: Context):
        return ctx.suspend_for_input("?", answer_type=answer_type)

    (question,) = start_turn(tools, ("ask", {})).pending
    with pytest.raises(InvalidArguments):
        tools.settle(question.id, Answer(2), owner="ana")
    tools.settle(question.id, Answer(output), owner="ana")
    assert answers == [expected]


def test_async_steps_run_inside_middleware_with_distinct_ids():
    tools, events, ids = ToolRegistry(), [], []

    @tools.use
    @contextmanager
    def record_commit(run):
        yield
        events.append(type(run.value))

    async def finish(resumption: Resumption, ctx: Context[str]):
        ids.extend([ctx.pending_id, ctx.idempotency_key])
        return ctx.value

    @tools.tool(on_resume=finish)
    async def ask(ctx: Context[str]) -> str | Suspension:
        ids.extend([ctx.pending_id, ctx.idempotency_key])
        return ctx.suspend_for_input("?")

    async def run_turn():
        (question,) = (await tools.adispatch_all("anthropic", make_response(("ask", {})), context="first")).pending
        with pytest.raises(NotRunnable, match="context="):
            await tools.asettle(question.id, Answer("x"))
        return await tools.asettle(question.id, Answer("x"), context="second")

    assert asyncio.run(run_turn()).results[0].value == "second"
    assert (events, len(set(ids))) == ([Suspension, str], 4)


@pytest.mark.parametrize(
    ("suspendable", "suspend", "status", "logged"),
    [
        (False, lambda ctx: ctx.suspend_for_job(), "unknown", "suspendable=True"),
        (False, lambda ctx: ctx.suspend_for_input("?"), "error", "suspendable=True"),
        (True, lambda ctx: ctx.suspend_for_job(state={"at": date.min}), "unknown", "state= must be JSON data"),
        (True, lambda ctx: ctx.suspend_for_input("?", state={1: "a"}), "error", "state= must be JSON data"),
        (True, lambda ctx: ctx.suspend_for_turn(None), "error", "suspend_for_turn takes a Turn"),
    ],
)
def test_suspension_that_cannot_be_stored_gives_honest_result(caplog, suspendable, suspend, status, logged):
    tools = ToolRegistry()

    @tools.tool(suspendable=suspendable)
    def work(ctx: Context):
        return suspend(ctx)

    (result,) = start_turn(tools, ("work", {})).results
    assert (result.status, result.text.startswith("The tool started")) == (status, True)
    assert logged in caplog.text


def test_call_of_tool_that_suspends_raises_with_pending_call(tools):
    with pytest.raises(CallPending) as caught:
        tools.call("report", {}, owner="ana")
    assert tools.pending("ana") == [caught.value.result.pending]


def test_suspendable_option_rejects_client_tool():
    with pytest.raises(DefinitionError, match="suspendable= applies only to server and approval tools"):
        ToolRegistry().register(lambda: None, name="pick", kind="client", suspendable=True)


def test_inner_calls_are_listed_once_and_last_settle_returns_outermost_turn(tools, runs):
    turn = start_turn(tools, ("delegate", {"depth": 1}), metadata={"chat": 1})
    assert [(call.name, call.turn_id, call.metadata) for call in turn.pending] == [("refund", turn.id, {"chat": 1})] * 2
    assert tools.pending("ana") == turn.pending
    worker, turns = make_operations_registry(tools.store, runs, []), [turn]
    while turns[-1].pending:
        turns.append(worker.settle(turns[-1].pending[0].id, Approve(), owner="ana"))
    turns.append(worker.settle(turn.pending[0].id, Approve(), owner="ana"))
    assert [(each.id, each.just_finished) for each in turns] == [(turn.id, index == 2) for index in range(4)]
    assert (turns[2].results[0].text, set(runs.values())) == ("Refunded 1. Refunded 2.", {1})
    assert (tools.unresumed("ana"), tools.prune(0), tools.history("ana")) == ([], 3, [])


def test_cancel_of_outer_turn_closes_inner_turns(tools, runs):
    turn = start_turn(tools, ("delegate", {"depth": 1}))
    (result,) = tools.cancel(turn.id, "ana").results
    assert (result.status, "did not run" in result.text, tools.pending("ana")) == ("cancelled", False, [])
    tools.settle(turn.pending[0].id, Approve(), owner="ana")
    assert runs == {"delegate 1": 1, "delegate 0": 1}


def test_cancel_of_outer_turn_leaves_inner_job_running(tools, job_ids):
    turn = start_turn(tools, ("delegate", {"depth": 1, "inner": "back_up"}))
    assert tools.cancel(turn.id, "ana").pending == turn.pending
    assert tools.settle(job_ids[0], Answer("Saved."), owner=ANY_OWNER).results[0].text == "Saved."


def test_expired_inner_turn_resumes_outer_call(tools, monkeypatch):
    turn = start_turn(tools, ("delegate", {"depth": 0}))
    advance_clock(monkeypatch, 25 * 3600)
    assert tools.pending("ana") == []
    assert "not answered in time" in tools.turn(turn.id, "ana").results[0].text


def test_nesting_past_limit_is_rejected(tools):
    turn = start_turn(tools, ("delegate", {"depth": 20}))
    assert "at most 8 levels" in turn.results[0].text


@pytest.mark.parametrize("suspendable", [False, True])
@pytest.mark.parametrize("shares_store", [False, True])
def test_escaping_call_pending_cancels_inner_turn(caplog, runs, suspendable, shares_store):
    inner = make_operations_registry(None, runs, [])
    outer = ToolRegistry(inner.store if shares_store else None)
    outer.register(
        lambda: start_turn(inner, ("refund", {"amount": 1})).messages, name="delegate", suspendable=suspendable
    )
    assert start_turn(outer, ("delegate", {})).results[0].status == "error"
    assert (inner.pending("ana"), "suspend_for_turn" in caplog.text) == ([], True)


@pytest.mark.parametrize("on_thread", [False, True])
def test_inner_turn_of_other_registry_is_settled_through_outer_registry(sqlite_url, runs, on_thread):
    inner, outer = make_operations_registry(sqlite_url, runs, []), ToolRegistry(sqlite_url)

    @outer.tool(suspendable=True)
    def ask_billing(ctx: Context):
        with ThreadPoolExecutor(1) as pool:
            call = ("refund", {"amount": 1})
            return ctx.suspend_for_turn(
                pool.submit(start_turn, inner, call).result() if on_thread else start_turn(inner, call)
            )

    (call,) = start_turn(outer, ("ask_billing", {})).pending
    turn = outer.settle(call.id, Approve(), owner="ana")
    assert turn.just_finished
    assert turn.results[0].value == [{"name": "refund", "status": "ok", "result": "Refunded 1."}]


def test_inner_turn_in_other_store_is_cancelled_with_clear_error(caplog, runs):
    inner, outer = make_operations_registry(None, runs, []), ToolRegistry()

    @outer.tool(suspendable=True)
    def ask_billing(ctx: Context):
        return ctx.suspend_for_turn(start_turn(inner, ("refund", {"amount": 1})))

    assert start_turn(outer, ("ask_billing", {})).results[0].status == "error"
    assert (inner.pending("ana"), "the same store=" in caplog.text) == ([], True)
