"""Fault injection: for each seed, the store fails at every write of one random turn."""

import random
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from tests.payloads import make_response
from toolwire import Answer, Approve, Deny, MemoryStore, StoreError, ToolRegistry, tool_channel


class FailingStore:
    """A minimal `Store` that fails at write number `failing_write`, then for `outage_length` more operations."""

    def __init__(self, inner, failing_write, fault_timing, outage_length):
        self.inner, self.failing_write, self.fault_timing, self.outage_length = (
            inner,
            failing_write,
            fault_timing,
            outage_length,
        )
        self.write_count = 0
        self.remaining_failures = 0
        self.in_flight = None

    def get(self, id):
        self.fail_during_outage()
        return self.inner.get(id)

    def put(self, row):
        self.fail_during_outage()
        if self.in_flight:
            self.inner.put(self.in_flight)
            self.in_flight = None
        self.write_count += 1
        if self.write_count != self.failing_write:
            return self.inner.put(row)
        if self.fault_timing == "after":
            self.inner.put(row)
        if self.fault_timing == "late":  # The write is applied only after the writer has read the row back.
            self.in_flight = row
        self.remaining_failures = self.outage_length
        raise StoreError("The connection was lost.")

    def find(self, state, owner):
        self.fail_during_outage()
        return self.inner.find(state, owner)

    def prune(self, closed_before):
        return self.inner.prune(closed_before)

    def fail_during_outage(self):
        if self.remaining_failures:
            self.remaining_failures -= 1
            raise StoreError("The database is down.")


@pytest.fixture(autouse=True)
def disable_sleep(monkeypatch):
    monkeypatch.setattr("toolwire.storage.update.sleep", lambda seconds: None)
    monkeypatch.setattr("toolwire.pending.worker.sleep", lambda seconds: None)


def run_random_turn(seed, store, key):
    """Finish a random turn, retrying on StoreError. Return the number of attempts that raised."""
    rng, execution_counts, result_event_counts, tools = random.Random(seed), Counter(), Counter(), ToolRegistry(store)

    def count_execution(n: int):
        execution_counts[n] += 1
        return f"{n} " * 600

    for kind in ("server", "approval", "client"):
        tools.register(count_execution, name=kind, kind=kind)
        tools.register(count_execution, name=f"{kind}_in_order", kind=kind, sequential=True)
    tools.bus.subscribe(tool_channel("*", "result"), lambda event: result_event_counts.update([event.result.call_id]))
    names = rng.choices([tool.name for tool in tools], k=rng.choice([1, 3, 10]))
    calls = make_response(*[(name, {"n": n}) for n, name in enumerate(names)])

    turns, attempts = [], 0
    while not (turns and turns[-1].finished):
        attempts += 1
        assert attempts < 50
        with suppress(StoreError):
            if not (turns and turns[-1].pending):
                turns.append(tools.dispatch_all("openai", calls, key=key))
                continue
            call = rng.choice(turns[-1].pending)
            decision = Approve() if call.kind == "approval" else Answer("done")
            turns.append(tools.settle(call.id, Deny() if rng.random() < 0.1 else decision))

    assert sum(turn.just_finished for turn in turns) == 1
    for n, result in enumerate(turns[-1].results):
        assert result.status in ("ok", "denied", "cancelled")
        assert execution_counts[n] == (result.status == "ok" and not result.name.startswith("client"))
        assert result.value == f"{n} " * 600 or not execution_counts[n]
    error_count = attempts - len(turns)
    assert max(result_event_counts.values(), default=0) <= 1
    assert len(result_event_counts) == len(names) or store.outage_length
    return error_count


def fail_each_write(seed, make_store, fault_timing, outage_length):
    error_count = 0
    for failing_write in count(1):
        store = FailingStore(make_store(), failing_write, fault_timing, outage_length)
        error_count += run_random_turn(seed, store, key=f"{fault_timing} {failing_write}")
        if store.write_count < failing_write:
            break
    return error_count


@pytest.mark.parametrize("fault_timing", ["before", "after", "late"])
@pytest.mark.parametrize("seed", range(5))
def test_single_lost_write_or_acknowledgment_is_retried_without_error(seed, fault_timing):
    assert fail_each_write(seed, MemoryStore, fault_timing, outage_length=0) == 0


@pytest.mark.parametrize("fault_timing", ["before", "after", "late"])
@pytest.mark.parametrize("seed", range(5))
def test_memory_store_outage_raises_without_duplicate_or_unknown_calls(seed, fault_timing):
    assert fail_each_write(seed, MemoryStore, fault_timing, outage_length=5) > 0


def test_sql_store_outage_raises_without_duplicate_or_unknown_calls(url):
    database = ToolRegistry(url).store
    for fault_timing in ("before", "after", "late"):
        assert fail_each_write(1, lambda: database, fault_timing, outage_length=5) > 0


def test_unsaved_result_is_saved_after_store_recovers(monkeypatch):
    monkeypatch.setattr("toolwire.pending.worker._SAVE_TIMEOUT", 0)
    store = FailingStore(MemoryStore(), failing_write=3, fault_timing="before", outage_length=1_000)
    tools = ToolRegistry(store)
    tools.register(lambda: "paid", name="pay", kind="approval")
    (call,) = tools.dispatch_all("openai", make_response(("pay", {}))).pending
    with pytest.raises(StoreError) as caught:
        tools.settle(call.id, Approve())
    assert caught.value.result.value == "paid"
    store.remaining_failures = 0
    turn = tools.turn(call.turn_id)
    assert (turn.results[0].value, turn.just_finished) == ("paid", True)


def test_claim_release_during_permanent_outage_stops_with_one_log_record(monkeypatch, caplog):
    monkeypatch.setattr("toolwire.pending.worker._RELEASE_TIMEOUT", 0)
    store = FailingStore(MemoryStore(), failing_write=2, fault_timing="before", outage_length=1_000)
    tools = ToolRegistry(store)
    tools.register(lambda: "paid", name="pay", kind="approval")
    (call,) = tools.dispatch_all("openai", make_response(("pay", {}))).pending
    with pytest.raises(StoreError):
        tools.settle(call.id, Approve())
    store.remaining_failures = 0
    assert (tools.turn(call.turn_id).pending, store.write_count) == ([call], 2)
    assert caplog.text.count("is left as it is\n") == 1
