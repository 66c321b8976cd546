"""At-most-once execution under races, crashes and store failures. TOOLWIRE_APPROVALS=1000 runs the full-size race."""

import asyncio
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.payloads import make_call_block, make_response
from tests.pending import settle_process
from tests.pending.sample_apps import CONFIRM, PAY, get_statuses
from toolwire import (
    Approve,
    Context,
    Deny,
    InvalidDecision,
    ToolRegistry,
    Turn,
)


def test_settle_racing_threads_run_each_call_once_and_one_finishes_turn(app):
    calls = app.start(*[("pay", {"amount": n}) for n in range(4)], CONFIRM).pending
    with ThreadPoolExecutor(8) as pool:
        turns = list(pool.map(lambda call: app.tools.settle(call.id, Approve()), calls * 4))
    assert (sorted(app.ran[:4]), app.ran[4:]) == ([0, 1, 2, 3], ["confirm"])
    assert sum(turn.just_finished for turn in turns) == 1


def test_lease_is_renewed_while_slow_call_runs(store):
    tools, entered, release = ToolRegistry(store, lease=1), threading.Event(), threading.Event()
    tools.register(lambda: entered.set() or release.wait(30), name="slow", kind="approval")
    call = tools.dispatch("openai", make_call_block("slow", {})).pending
    with ThreadPoolExecutor() as pool:
        first = pool.submit(tools.settle, call.id, Approve())
        entered.wait(30)
        time.sleep(1.5)
        duplicate = tools.settle(call.id, Approve())
        assert (get_statuses(duplicate), duplicate.pending, duplicate.finished) == (["pending"], [], False)
        assert get_statuses(tools.cancel(call.turn_id)) == ["pending"]
        release.set()
        assert (get_statuses(first.result()), first.result().just_finished) == (["ok"], True)


@pytest.mark.anyio
async def test_asettle_cancelled_during_execution_is_unknown_until_record_outcome(store):
    tools, runs = ToolRegistry(store), asyncio.Queue()

    @tools.tool.approval
    async def pay():
        runs.put_nowait(1)
        await asyncio.sleep(30)

    call = (await tools.adispatch("openai", make_call_block("pay", {}))).pending
    with pytest.raises(InvalidDecision):
        tools.record_outcome(call.id, "paid")
    task = asyncio.create_task(tools.asettle(call.id, Approve()))
    await runs.get()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    turn = await tools.asettle(call.id, Approve())
    assert (get_statuses(turn), turn.just_finished, runs.empty()) == (["unknown"], True, True)
    assert [result.stored_id for result in tools.unknown()] == [call.id]
    assert tools.record_outcome(call.id, "paid").results[0].text == "paid"
    assert tools.unknown() == []


@pytest.mark.anyio
@pytest.mark.parametrize(("decision", "expected_status"), [(Approve(), "pending"), (Deny(), "denied")])
async def test_asettle_cancelled_during_write_releases_claim(app, decision, expected_status):
    (call,) = app.start(PAY).pending
    put, entered, release = app.tools.store.put, threading.Event(), threading.Event()
    app.tools.store.put = lambda row: entered.set() or (release.wait(30) and put(row))
    task = asyncio.create_task(app.tools.asettle(call.id, decision))
    await asyncio.to_thread(entered.wait, 30)
    task.cancel()
    await asyncio.sleep(0.01)
    release.set()
    with pytest.raises(asyncio.CancelledError) as caught:
        await task
    assert (get_statuses(Turn.interrupted_by(caught.value)), app.ran) == ([expected_status], [])
    assert app.tools.settle(call.id, decision).just_finished
    assert app.ran == [5] * (decision == Approve())


def test_approved_call_that_worker_cannot_run_returns_to_pending(store):
    tools = ToolRegistry(store)
    tools.register(lambda: tools.settle(second.id, Approve(), context="app").id, name="first", kind="approval")

    @tools.tool.approval(sequential=True)
    def then(ctx: Context[str]):
        return ctx.value

    first, second = tools.dispatch_all("openai", make_response(("first", {}), ("then", {}))).pending
    assert tools.settle(first.id, Approve()).pending == [second]
    assert tools.settle(second.id, Approve(), context="app").results[1].value == "app"


def test_released_call_discards_edit_and_decision():
    tools = ToolRegistry()
    edit = Approve({"amount": 9})
    tools.register(lambda: tools.settle(second.id, edit, context="app").id, name="first", kind="approval")

    @tools.tool.approval(sequential=True, editable=True)
    def then(amount: int, ctx: Context[str]):
        return ctx.value

    first, second = tools.dispatch_all("openai", make_response(("first", {}), ("then", {"amount": 1}))).pending
    turn = tools.settle(first.id, Approve())
    assert (turn.pending, turn.results[1].decision) == ([second], None)


APPROVAL_COUNT = int(os.environ.get("TOOLWIRE_APPROVALS", 40))
RACING_USERS = ["maria", "max", "ana"]


@pytest.fixture
def log_path(tmp_path):
    (tmp_path / "executions").touch()
    return tmp_path / "executions"


def read_executions(log_path):
    return sorted(map(int, log_path.read_text().split()))


def start_workers(users, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    processes = [
        subprocess.Popen([sys.executable, settle_process.__file__, user, *arguments], **pipes) for user in users
    ]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * len(users)
    return processes


def run_race(url, log_path, on_each_call=lambda n: None):
    """Send each call concurrently to two approvers and to its owner, who denies it."""
    processes = start_workers(RACING_USERS, url, log_path)  # Started first, so they also race to create the table.
    tools, rng = settle_process.make_registry(url, log_path), random.Random(0)
    for n in range(APPROVAL_COUNT):
        call = tools.dispatch("openai", make_call_block("pay", {"n": n}), owner="ana").pending
        for process in rng.sample(processes, len(processes)):
            print(call.id, file=process.stdin, flush=True)
            time.sleep(rng.choice([0, 0.004]))  # Without jitter, the faster denial always wins.
        on_each_call(n)
        assert sorted(process.stdout.readline() for process in processes) == ["False\n", "False\n", "True\n"]
    for process in processes:
        process.communicate()

    results = tools.history("ana")
    assert len(results) == APPROVAL_COUNT
    assert read_executions(log_path) == [result.arguments["n"] for result in results if result.status == "ok"]
    for result in results:
        # The tool returns the name of the user whose process ran it.
        expected_user = {"ok": result.value, "denied": "ana"}[result.status]
        assert result.decision.by == expected_user
    assert {result.status for result in results} == {"ok", "denied"}


def test_settle_racing_processes_on_sqlite_decide_each_call_once(sqlite_url, log_path):
    run_race(sqlite_url, log_path)


def test_settle_racing_processes_decide_each_call_once_across_postgres_crash(postgres, postgres_url, log_path):
    def restart_halfway(n):
        if n == APPROVAL_COUNT // 2:
            postgres.crash()
            postgres.start()

    run_race(postgres_url, log_path, restart_halfway)


def test_result_is_saved_after_database_restart(postgres, postgres_url):
    tools, restart = ToolRegistry(postgres_url), threading.Timer(0.5, postgres.start)

    @tools.tool.approval
    def pay():
        postgres.crash()
        restart.start()
        return "paid"

    call, other = (tools.dispatch("openai", make_call_block("pay", {})).pending for _ in range(2))
    assert tools.settle(call.id, Approve()).just_finished
    restart.join()
    assert (tools.turn(call.turn_id).results[0].value, tools.pending()) == ("paid", [other])


@pytest.mark.parametrize(
    ("step", "status", "expected_executions"),
    [
        ("before the claim", "ok", [7]),
        ("after the claim", "unknown", []),
        ("in the tool", "unknown", [7]),
        ("before the result is saved", "unknown", [7]),
        ("after the result is saved", "ok", [7]),
    ],
)
def test_killed_worker_never_causes_second_execution(sqlite_url, log_path, step, status, expected_executions):
    tools = settle_process.make_registry(sqlite_url, log_path)
    call = tools.dispatch("openai", make_call_block("pay", {"n": 7})).pending
    (process,) = start_workers(["maria"], sqlite_url, log_path, step)
    process.communicate(call.id, timeout=60)
    assert process.returncode == -signal.SIGKILL
    assert tools.pending() == ([call] if step == "before the claim" else [])
    for _ in range(200):
        turn = tools.settle(call.id, Approve(), by="max", context="max")
        if turn.finished:
            break
        time.sleep(0.05)
    assert (turn.results[0].status, read_executions(log_path)) == (status, expected_executions)


def test_suspended_worker_replaces_unknown_with_result_after_resuming(sqlite_url):
    code = f"""
import os, signal, sys, toolwire
tools = toolwire.ToolRegistry({sqlite_url!r}, lease=0.2)
tools.register(lambda: os.kill(os.getpid(), signal.SIGSTOP) or "paid", name="pay", kind="approval")
call = tools.dispatch("anthropic", dict(type="tool_use", id="a", name="pay", input={{}})).pending
print(call.turn_id, flush=True)
print(tools.settle(call.id, toolwire.Approve()).just_finished)
"""
    tools = ToolRegistry(sqlite_url)
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
        turn_id = process.stdout.readline().strip()
        os.waitpid(process.pid, os.WUNTRACED)
        time.sleep(0.3)
        try:
            expired_turn = tools.turn(turn_id)
        finally:
            process.send_signal(signal.SIGCONT)
        assert (expired_turn.results[0].status, expired_turn.just_finished, process.stdout.read()) == (
            "unknown",
            True,
            "False\n",
        )
    assert tools.turn(turn_id).results[0].value == "paid"


@pytest.mark.anyio
@pytest.mark.parametrize("seed", range(2))
async def test_asettle_random_duplicate_and_cancelled_decisions_run_each_call_at_most_once(store, seed):
    rng, execution_counts, tools = random.Random(seed), Counter(), ToolRegistry(store)

    async def count_execution(n: int):
        execution_counts[n] += 1
        await asyncio.sleep(rng.random() / 500)

    for kind in ("server", "approval"):
        tools.register(count_execution, name=kind, kind=kind)
        tools.register(count_execution, name=f"{kind}_in_order", kind=kind, sequential=True)

    async def settle_with_timeout(call):
        settling = tools.asettle(call.id, Approve() if rng.random() < 0.9 else Deny())
        try:
            async with asyncio.timeout(rng.choice([None, rng.random() / 200])):
                return await settling
        except TimeoutError:
            return None

    for start in range(0, 60, 6):
        names = ["approval", *rng.choices([tool.name for tool in tools], k=5)]
        turn = await tools.adispatch_all(
            "openai", make_response(*[(name, {"n": n}) for n, name in enumerate(names, start)])
        )
        observed = await asyncio.gather(*map(settle_with_timeout, turn.pending * 3))
        while await tools.apending():  # Calls whose claim a cancelled caller released.
            observed.append(await tools.asettle(tools.pending()[0].id, Approve()))
        last = await tools.aturn(turn.id)
        observed.append(last)
        assert last.finished
        assert sum(turn.just_finished for turn in observed if turn) == 1
        assert [execution_counts[n] for n in range(start, start + 6)] == [
            result.status in ("ok", "unknown") for result in last.results
        ]
