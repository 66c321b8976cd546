"""Programs that wait."""

import asyncio
import gc
from contextlib import contextmanager, suppress
from datetime import date
from itertools import count

import pytest

from tests.code_mode.helpers import create_call, dispatch_code
from toolwire import Answer, Approve, Context, Deny, Limits, OutcomeUnknown, StoreError, ToolError
from toolwire.calls import SuspensionPolicy
from toolwire.code_mode import rewrite
from toolwire.storage.memory import MemoryStore


def approve_all(tools, turn, **options):
    while turn.pending:
        turn = tools.settle(turn.pending[0].id, Approve(), **options)
    return turn


def test_calls_of_one_gather_are_pending_together(create_tools, sent):
    tools = create_tools(limits=Limits(max_calls=4))
    code = (
        "await send(to='a')\nrows = await asyncio.gather(*[pay(amount=i) for i in range(10)])\nawait send(to='b')\nrows"
    )

    turn = dispatch_code(tools, code, owner="ada", metadata={"chat": 1})

    assert [(call.name, call.arguments["amount"]) for call in turn.pending] == [("pay", index) for index in range(10)]
    assert {(call.owner, call.turn_id, call.metadata["chat"]) for call in turn.pending} == {("ada", turn.id, 1)}
    assert sent == ["a"]
    (result,) = approve_all(tools, turn, owner="ada").results
    assert result.value == [{"paid": index} for index in range(10)]
    assert sent == ["a", *range(10), "b"]
    assert [each.name for each in result.nested_results] == ["send", *["pay"] * 10, "send"]


def test_loop_of_approvals_runs_each_call_and_prints_each_line_once(tools, sent):
    code = "for i in range(3):\n    print(i)\n    await send(to=str(i))\n    await pay(amount=i)"

    turn = approve_all(tools, dispatch_code(tools, code))

    assert turn.results[0].text == "0\n1\n2\n"
    assert sent == ["0", 0, "1", 1, "2", 2]


def test_async_dispatch_and_settle(tools, sent):
    async def run_program():
        turn = await tools.adispatch_calls([create_call("await send(to='a')\nawait pay(amount=1)")])
        return await tools.asettle(turn.pending[0].id, Approve())

    assert asyncio.run(run_program()).results[0].value == {"paid": 1}
    assert sent == ["a", 1]


def test_finished_program_reloads_with_value_text_and_nested_results(tools):
    turn = approve_all(tools, dispatch_code(tools, "print('x')\nawait send(to='a')\nawait pay(amount=1)"))

    (result,) = tools.turn(turn.id).results

    assert (result.value, result.text) == ({"paid": 1}, 'x\n{"paid":1}')
    assert [(each.name, each.value) for each in result.nested_results] == [("send", "sent"), ("pay", {"paid": 1})]


def test_denial_is_catchable(tools, sent):
    turn = dispatch_code(tools, "try:\n    await pay(amount=1)\nexcept PermissionError as error:\n    print(error)")

    assert "Too much" in tools.settle(turn.pending[0].id, Deny("Too much")).results[0].text
    assert sent == []


def test_edited_call_gives_program_only_its_value(tools):
    turn = dispatch_code(tools, "[await pay(amount=1), await pay(amount=2)]")

    turn = approve_all(tools, tools.settle(turn.pending[0].id, Approve({"amount": 9})))

    assert turn.results[0].value == [{"paid": 9}, {"paid": 2}]


def test_replay_gives_same_whole_results_clock_and_random_numbers(create_tools, sent):
    tools = create_tools(limits=Limits(max_result_size=300))
    rows = [date(2030, 1, 1), 1e22, 2**70, (1, "é")] * 100
    tools.register(lambda: rows, name="list_rows", format_result=lambda rows: {"rows": rows})
    tools.register(lambda: rows, name="approve_rows", format_result=lambda rows: {"rows": rows}, kind="approval")
    code = """
import datetime, random
values = []
for get_rows in (list_rows, approve_rows, list_rows):
    values.append(repr(await get_rows()))
    await pay(amount=len(values[-1]), reference=f"{datetime.datetime.now()} {random.random()} {hash(values[-1])}")
len(set(values))"""

    assert approve_all(tools, dispatch_code(tools, code)).results[0].value == 1
    assert len(sent) == 3
    assert sent[0] > 3000


def test_clock_advances_across_a_wait(tools):
    turn = dispatch_code(tools, "import time\nstart = time.time()\nawait pay(amount=1)\ntime.time() - start")
    asyncio.run(asyncio.sleep(1.1))

    assert approve_all(tools, turn).results[0].value >= 1.1


def test_guards_run_once_for_each_call(tools):
    names = []
    tools.guard(lambda execution: names.append(execution.tool.name))

    approve_all(tools, dispatch_code(tools, "await send(to='a')\nawait pay(amount=1)\nawait send(to='b')"))

    assert names == ["run_code", "send", "pay", "send"]


@pytest.mark.parametrize("replacement", ["x = 7", "raise ValueError('changed')", "return"])
def test_diverged_replay_runs_nothing_and_reports_earlier_calls(tools, sent, monkeypatch, replacement):
    turn = dispatch_code(tools, "x = 1\nawait pay(amount=x)\nawait send(to='a')")
    # This stands in for a sandbox that evaluates the program differently after an upgrade.
    tree_type = rewrite.SyntaxTree
    monkeypatch.setattr(
        "toolwire.code_mode.execution.SyntaxTree", lambda code: tree_type(code.replace("x = 1", replacement))
    )

    (result,) = approve_all(tools, turn).results

    assert result.status == "error"
    assert 'pay, 1 ok: [{"amount":1' in result.text
    assert sent == [1]


@pytest.mark.parametrize("key", [None, "key"])
def test_unknown_outcome_holds_program_until_it_is_recorded(tools, sent, key):
    @tools.tool
    def charge() -> str:
        sent.append("charge")
        raise OutcomeUnknown("The connection was lost.")

    code = """
for _ in range(3):
    try:
        return await asyncio.gather(send(to='a'), charge())
    except BaseException:
        pass"""

    turn = dispatch_code(tools, code, key=key)

    assert (turn.finished, turn.pending) == (False, [])
    (unknown,) = tools.unknown()
    assert unknown.name == "charge"
    assert tools.record_outcome(unknown.stored_id, "charged").results[0].value == ["sent", "charged"]
    assert sent == ["a", "charge"]


@pytest.mark.parametrize("method", ["get", "put"])
def test_store_outage_from_each_operation_leaves_program_for_next_reader(create_tools, sent, monkeypatch, method):
    code = "await pay(amount=1)\nawait send(to='a')\nawait asyncio.gather(send(to='b'), send(to='c'))\n'done'"
    monkeypatch.setattr("toolwire.pending.worker._SAVE_TIMEOUT", 0)
    monkeypatch.setattr("toolwire.storage.update._MAX_WRITE_ATTEMPTS", 1)

    def run_with_failure(failure_index):
        tools, indexes = create_tools(), count()
        turn = dispatch_code(tools, code)
        operation = getattr(tools.store, method)

        def fail_from_index(*arguments, **options):
            if next(indexes) >= failure_index:
                raise StoreError("The store is unreachable.")
            return operation(*arguments, **options)

        with monkeypatch.context() as patch, suppress(StoreError):
            patch.setattr(tools.store, method, fail_from_index)
            tools.settle(turn.pending[0].id, Approve())
        return approve_all(tools, tools.turn(turn.id)).results[0], next(indexes) > failure_index

    for index in count():
        sent.clear()
        result, has_failed = run_with_failure(index)
        assert (result.text, sent) == ("done", [1, "a", "b", "c"]), index
        if not has_failed:
            break
    assert index > 3


def test_repeated_key_runs_program_once(tools, sent):
    turns = [dispatch_code(tools, "await send(to='a')", key="key") for _ in range(2)]

    assert [turn.results[0].value for turn in turns] == ["sent", "sent"]
    assert sent == ["a"]


def test_journal_survives_prune(tools, sent):
    code = "await send(to='a')\nawait pay(amount=1)\nawait send(to='b')\nawait pay(amount=2)"
    turn = tools.settle(dispatch_code(tools, code, key="key").pending[0].id, Approve())

    tools.prune(older_than=1e-6)

    assert approve_all(tools, turn).results[0].value == {"paid": 2}
    assert sent == ["a", 1, "b", 2]


def test_cancel_ends_program_and_its_pending_calls(tools, sent):
    turn = dispatch_code(tools, "await send(to='a')\ntry:\n    await pay(amount=1)\nfinally:\n    await send(to='b')")

    (result,) = tools.cancel(turn.id).results

    assert result.status == "cancelled"
    assert 'send, 1 ok: [{"to":"a"}]' in result.text
    assert tools.pending() == []
    assert sent == ["a"]


def test_remembered_approval_lasts_for_rest_of_program(tools, sent):
    code = "for i in range(3):\n    await pay(amount=i)"

    turn = tools.settle(dispatch_code(tools, code).pending[0].id, Approve(remember="tool"))

    assert turn.finished
    assert sent == [0, 1, 2]
    assert dispatch_code(tools, code).pending


def test_nested_tool_may_suspend_and_be_answered_by_client(tools):
    @tools.tool(suspendable=True)
    def ask_name(ctx: Context):
        return ctx.suspend_for_input("Name?")

    @tools.tool.client
    def get_location() -> dict[str, float]: ...

    turn = dispatch_code(tools, "await asyncio.gather(ask_name(), get_location())")
    for call, answer in zip(turn.pending, ["Ada", {"latitude": 1.5}], strict=True):
        turn = tools.settle(call.id, Answer(answer))

    assert turn.results[0].value == ["Ada", {"latitude": 1.5}]


def test_client_handler_answers_beside_an_approval(tools):
    @tools.tool.client
    def get_location() -> str: ...

    code = "await asyncio.gather(get_location(), pay(amount=1))"
    turn = dispatch_code(tools, code, client_handlers={"get_location": lambda _: "Oslo"})

    assert [call.name for call in turn.pending] == ["pay"]


def reject_send(execution):
    if execution.tool.name == "send":
        raise ToolError("Not allowed.")


def test_program_keeps_guards_and_middleware_of_subset_when_parent_settles(tools, sent):
    subset, names = tools.subset(["pay", "send"]), []
    subset.guard(reject_send)

    @subset.use
    @contextmanager
    def record_name(execution):
        names.append(execution.tool.name)
        yield

    turn = dispatch_code(subset, "await pay(amount=1)\nawait asyncio.gather(send(to='a'), return_exceptions=True)")

    assert approve_all(tools, turn).results[0].value == ["RuntimeError('Not allowed.')"]
    assert sent == [1]


@contextmanager
def reject_all(execution):
    if execution.tool.name == "send":
        raise ToolError("Not allowed.")
    yield


@pytest.mark.parametrize("is_subset", [False, True])
@pytest.mark.parametrize(("method", "hook"), [("guard", reject_send), ("use", reject_all)])
def test_program_waits_for_registry_that_has_its_guards_and_middleware(create_tools, sent, is_subset, method, hook):
    store = MemoryStore()

    def create_restricted_tools():
        tools = create_tools(store).subset(["pay", "send"]) if is_subset else create_tools(store)
        getattr(tools, method)(hook)
        return tools

    pending_id = dispatch_code(create_restricted_tools(), "await pay(amount=1)\nawait send(to='a')").pending[0].id
    gc.collect()

    turn = create_tools(store).settle(pending_id, Approve())

    assert not turn.finished
    assert "Not allowed" in create_restricted_tools().turn(turn.id).results[0].text
    assert sent == [1]


def test_program_continues_when_narrower_subset_settles(tools, sent):
    turn = dispatch_code(tools, "await pay(amount=1)\nawait send(to='a')\nawait pay(amount=2)")

    assert approve_all(tools.subset(["pay"]), turn).results[0].value == {"paid": 2}
    assert sent == [1, "a", 2]


def test_program_stops_if_its_tool_was_removed(tools, sent):
    turn = dispatch_code(tools, "await pay(amount=1)\nawait send(to='a')")
    tools.unregister("send")
    tools.register(lambda to: sent.append("other"), name="Send")

    assert "send is no longer available" in approve_all(tools, turn).results[0].text
    assert sent == [1]


def test_tool_that_is_stored_only_when_it_suspends_runs_once(tools, sent):
    @tools.tool(suspendable=SuspensionPolicy(is_stored_first=False))
    def ask_name(ctx: Context):
        sent.append("ask")
        return ctx.suspend_for_input("Name?")

    turn = dispatch_code(tools, "name, _ = await asyncio.gather(ask_name(), send(to='a'))\nawait pay(amount=len(name))")
    turn = approve_all(tools, tools.settle(turn.pending[0].id, Answer("Ada")))

    assert turn.results[0].value == {"paid": 3}
    assert sent == ["ask", "a", 3]
