"""Concurrency limits and `sequential=True`. A deadlock appears as a status other than "ok"."""

import asyncio
import threading
from contextvars import ContextVar

import pytest

from tests.payloads import make_response
from toolwire import Context, ToolRegistry

REQUEST = ContextVar("request")


def test_dispatch_all_runs_calls_in_order_on_calling_thread(tools):
    observed = []
    tools.register(lambda n: observed.append((n, threading.get_ident())), name="f")
    tools.dispatch_all("openai", make_response(("f", {"n": 1}), ("f", {"n": 2})))
    assert observed == [(1, threading.get_ident()), (2, threading.get_ident())]


def test_dispatch_all_with_concurrency_runs_calls_in_threads(tools):
    barrier = threading.Barrier(3, timeout=10)
    tools.register(lambda: (barrier.wait(), REQUEST.get())[1], name="f")
    REQUEST.set("r1")
    assert [
        result.value for result in tools.dispatch_all("openai", make_response(*[("f", {})] * 3), concurrency=3).results
    ] == ["r1"] * 3


@pytest.mark.anyio
async def test_adispatch_all_runs_calls_concurrently_with_context_variables(tools):
    barrier = threading.Barrier(50, timeout=10)
    tools.register(lambda: (barrier.wait(), REQUEST.get())[1], name="f")
    tools.register(lambda: threading.get_ident(), name="here", inline=True)
    REQUEST.set("r2")
    turn = await tools.adispatch_all("openai", make_response(*[("f", {})] * 50, ("here", {})))
    assert [result.value for result in turn.results] == ["r2"] * 50 + [threading.get_ident()]


def test_sequential_tool_runs_alone_and_in_call_order(tools, run_turn):
    log = []

    async def log_execution(ctx: Context):
        log.append(f"+{ctx.call_id[-1]}")
        await asyncio.sleep(0.01)
        log.append(f"-{ctx.call_id[-1]}")

    tools.register(log_execution, name="work")
    tools.register(log_execution, name="alone", sequential=True)
    run_turn(tools, *[(name, {}) for name in ("work", "work", "alone", "work")])
    assert log[4:] == ["+2", "-2", "+3", "-3"]


def test_call_async_tools_share_one_event_loop(tools):
    @tools.tool
    async def loop():
        return id(asyncio.get_running_loop()), REQUEST.get()

    @tools.tool
    async def nested():
        return tools.call("loop", {})[1]

    async def call_from_event_loop():
        return tools.call("loop", {})

    REQUEST.set("r3")
    assert tools.call("loop", {}) == tools.call("loop", {}) == asyncio.run(call_from_event_loop())
    assert tools.call("nested", {}) == "r3"


@pytest.mark.parametrize("concurrency", [0, -1, "2"])
def test_dispatch_all_invalid_concurrency_raises_value_error(tools, run_turn, concurrency):
    with pytest.raises(ValueError, match="concurrency must be a positive int"):
        run_turn(tools, concurrency=concurrency)


@pytest.mark.parametrize(
    ("registry_limit", "turn_limit", "expected_concurrency"), [(1, None, 1), (2, None, 2), (1, 3, 3)]
)
def test_concurrency_limit_applies_to_sync_and_async_dispatch(
    run_turn, registry_limit, turn_limit, expected_concurrency
):
    tools = ToolRegistry(concurrency=registry_limit)
    barrier = threading.Barrier(expected_concurrency, timeout=10)
    running, counts = [], []

    @tools.tool
    def work() -> None:
        running.append(1)
        barrier.wait()
        counts.append(len(running))
        barrier.wait()
        running.pop()

    turn = run_turn(tools, *[("work", {})] * 6, concurrency=turn_limit)
    assert [result.status for result in turn.results] == ["ok"] * 6
    assert max(counts) == expected_concurrency


def test_sequential_call_after_timed_out_call_is_cancelled(run_turn):
    tools = ToolRegistry(timeout=0.05)
    release, ran = threading.Event(), []
    tools.register(lambda: release.wait(30), name="slow")
    tools.register(lambda: ran.append(1), name="alone", sequential=True)
    timed_out, skipped = run_turn(tools, ("slow", {}), ("alone", {})).results
    release.set()
    assert (timed_out.status, skipped.status, ran) == ("unknown", "cancelled", [])
    assert "may still be running" in skipped.text
