import random
import time
from contextlib import suppress
from itertools import count

import pytest

from tests.clock import advance_clock
from tests.payloads import make_response
from tests.pending.sample_apps import (
    SMALL_FETCH,
    approve_all,
    approve_call,
    dispatch_pending,
    dispatch_turn,
    make_fetch_registry,
    run_fork_script,
)
from toolwire import MemoryStore, Row, StoreError, ToolRegistry, testing

ROW_IDS = map(str, count())


def put_row(store, owner, state, size=400, closes_in=60, **hints):
    """Put a new row, which counts as `size` + 600 bytes, and return its id."""
    row = Row(next(ROW_IDS), 1, owner, state, time.time(), time.time() + closes_in, "x" * size, **hints)
    assert store.put(row)
    return row.id


def fill_store(store, owner, state="open", **options):
    """Put rows until `owner` is rejected, and return their ids."""
    row_ids = []
    with pytest.raises(StoreError, match="full"):
        for _ in range(1_000):
            row_ids.append(put_row(store, owner, state, **options))
    return row_ids


def test_forked_child_does_not_inherit_pending_calls():
    code = """
request_payment(0)
if os.fork():
    os.wait()
print(len(tools.pending()))
"""
    assert run_fork_script("", code) == ["0", "1"]


def test_eviction_keeps_unknown_outcome():
    tools = make_fetch_registry(MemoryStore(max_turns=3))
    dispatch_turn(tools, ("wire", {}))
    for _ in range(5):
        approve_all(tools, SMALL_FETCH)
    assert [result.status for result in tools.history()] == ["unknown", "ok", "ok"]


def test_max_bytes_evicts_finished_turns_and_never_pending_calls():
    tools = make_fetch_registry(MemoryStore(max_bytes=100_000))
    pending = dispatch_turn(tools, SMALL_FETCH).pending
    for _ in range(10):
        approve_all(tools, ("fetch", {"size": 30_000}))
    assert [result.status for result in tools.history()] == ["pending", "ok", "ok", "ok"]
    with pytest.raises(StoreError, match="full"):
        dispatch_turn(tools, ("fetch", {"size": 1, "note": "n" * 100_000}))
    assert tools.pending() == pending

    too_large = approve_all(tools, ("fetch", {"size": 200_000}))
    assert len(tools.turn(too_large.id).results[0].value) == 200_000


def test_cache_rows_are_evicted_for_pending_call_and_do_not_count_as_turns():
    tools = make_fetch_registry(MemoryStore(max_turns=1, max_bytes=10_000))
    for id in ("page:1", "page:2"):
        assert tools.store.put(Row(id, 1, "", "cache", time.time(), time.time() + 60, "x" * 4_900))
    assert len(dispatch_turn(tools, SMALL_FETCH).pending) == 1
    assert (tools.store.get("page:1"), tools.store.get("page:2").version) == (None, 1)


def test_max_turns_evicts_only_finished_turns():
    tools, ran = ToolRegistry(MemoryStore(max_turns=2)), []
    tools.register(lambda: 1, name="pay", kind="approval")
    tools.register(lambda: ran.append(1), name="search")
    first, second = dispatch_pending(tools, "pay", {}), dispatch_pending(tools, "pay", {})
    with pytest.raises(StoreError, match="full"):
        tools.dispatch_all("openai", make_response(("search", {}), ("pay", {})))
    assert ran == []
    approve_call(tools, second)
    assert tools.pending() == [first]
    assert [first, dispatch_pending(tools, "pay", {})] == tools.pending()


@pytest.mark.parametrize("state", ["open", "unknown", "held", "done", "grant", "chat"])
def test_protected_row_is_never_evicted(state):
    store = MemoryStore(max_bytes=10_000)
    row_ids = fill_store(store, "ana", state)
    for evictable_state in ["resumed", "cache"] * 20:
        put_row(store, "bob", evictable_state)
    assert [row.id for row in store.find(state, "ana")] == row_ids
    assert len(row_ids) == 10


@pytest.mark.parametrize("state", ["grant", "chat", "evicted", "cache"])
def test_expired_row_releases_its_space(state):
    store = MemoryStore(max_bytes=10_000)
    for _ in range(30):
        put_row(store, "ana", state, closes_in=-1, idle_at=0)
    assert len(fill_store(store, "ana")) == 10


@pytest.mark.parametrize("limits", [{"max_turns": 64}, {"max_bytes": 64_000}])
def test_owners_who_fill_store_do_not_block_another_and_total_is_bounded(limits):
    store = MemoryStore(**limits)
    counts = [len(fill_store(store, f"owner {number}")) for number in range(20)]
    assert counts[:5] == [64, 32, 16, 8, 4]
    assert sum(counts) <= 128


def test_oversized_result_does_not_block_another_owner():
    store = MemoryStore(max_bytes=10_000)
    row = store.get(put_row(store, "bob", "open"))
    assert store.put(row._replace(version=2, state="done", data="x" * 100_000))
    assert len(fill_store(store, "ana")) == 5


@pytest.mark.parametrize("state", ["resumed", "cache"])
@pytest.mark.parametrize("other_state", ["open", "resumed", "cache"])
def test_eviction_takes_from_owner_who_holds_most(state, other_state):
    store = MemoryStore(max_bytes=20_000)
    row_ids = [put_row(store, "ana", state) for _ in range(2)]
    with suppress(StoreError):
        for _ in range(100):
            put_row(store, "bob", other_state)
    row_ids.append(put_row(store, "ana", state))
    assert [row.id for row in store.find(state, "ana")] == row_ids


def test_eviction_among_equal_owners_takes_oldest_turn():
    store = MemoryStore(max_turns=5)
    row_ids = [put_row(store, f"owner {number % 7}", "resumed") for number in range(20)]
    assert [row.id for row in store.find("resumed", None)] == row_ids[-5:]


def test_store_full_of_resumed_turns_keeps_a_quarter_for_cache_rows():
    store = MemoryStore(max_bytes=20_000)
    for state in ["resumed"] * 20 + ["cache"] * 20 + ["resumed"] * 20:
        put_row(store, "ana", state)
    assert (len(store.find("cache", None)), len(store.find("resumed", None))) == (5, 15)


def test_evicted_turn_reserves_its_id_until_its_key_expires():
    store = MemoryStore(max_turns=1, max_bytes=10_000)
    expired_id = put_row(store, "ana", "resumed", key_expires_at=time.time() - 1)
    row_ids = fill_store(store, "ana", "resumed", key_expires_at=time.time() + 60)
    assert store.get(expired_id) is None
    assert [(row.state, row.data) for row in map(store.get, row_ids[:-1])] == [("evicted", "")] * 16
    assert not store.put(Row(row_ids[0], 1, "ana", "open", time.time(), 0, ""))


def test_idle_open_turn_is_evicted_with_its_parts():
    store, now = MemoryStore(max_turns=2), time.time()
    for name, closes_at in [("recent", now - 80_000), ("abandoned", now - 90_000)]:
        assert store.put(Row(f"part:{name}", 1, "ana", "part", 1, closes_at, "text"))
        assert store.put(
            Row(
                name,
                1,
                "ana",
                "open",
                1,
                closes_at,
                f"part:{name}",
                key_expires_at=now + 60,
                idle_at=closes_at + 86_400,
            )
        )
    assert len(fill_store(store, "ana")) == 1
    assert [store.get(name).state for name in ("recent", "abandoned")] == ["open", "evicted"]
    assert [row.id for row in store.find("part", None)] == ["part:recent"]


def test_idle_rows_are_evicted_after_resumed_turns():
    store = MemoryStore(max_bytes=10_000)
    idle_ids = [put_row(store, "ana", state, idle_at=0) for state in ("open", "done", "chat")]
    for _ in range(30):
        put_row(store, "ana", "resumed")
    assert all(map(store.get, idle_ids))
    assert len(fill_store(store, "ana")) == 10


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("names", [["send"], ["read", "send"]])
def test_expired_calls_do_not_fill_store(is_listed, names, monkeypatch):
    tools = ToolRegistry(MemoryStore(max_turns=3), expires_in=60)
    tools.register(lambda: "Sent.", name="send", kind="approval")
    tools.register(lambda: "Read.", name="read")

    def abandon_turns(interval):
        for _ in range(10):
            tools.dispatch_all("openai", testing.response("openai", *[(name, {}) for name in names]))
            advance_clock(monkeypatch, interval)
            assert not (is_listed and tools.pending())

    if "read" in names:  # A result is kept for a day.
        with pytest.raises(StoreError, match="full"):
            abandon_turns(61)
        advance_clock(monkeypatch, 86_461)
    abandon_turns(86_461 if "read" in names else 61)
    assert len(tools.unresumed()) == 3


def test_random_writes_keep_protected_rows_and_bound_size():
    store, generator, open_ids = MemoryStore(max_turns=30, max_bytes=50_000), random.Random(0), set()
    states = ["open", "resumed", "cache", "chat", "grant"]
    for _ in range(3_000):
        owner, state = f"owner {int(generator.expovariate(0.5))}", generator.choice(states)
        with suppress(StoreError):
            row_id = put_row(
                store,
                owner,
                state,
                generator.randrange(5_000),
                closes_in=60 if state == "cache" else -1,
                idle_at=0 if state == "chat" else time.time() + 60,
            )
            open_ids |= {row_id} if state == "open" else set()
        if open_ids and generator.random() < 0.15:
            row = store.get(generator.choice(sorted(open_ids)))
            assert store.put(row._replace(version=2, state="resumed"))
            open_ids.remove(row.id)
        rows = [row for state in states for row in store.find(state, None)]
        assert {row.id for row in rows if row.state == "open"} == open_ids
        assert sum(len(row.data) + 600 for row in rows) <= 100_000
        assert sum(row.state in ("open", "resumed") for row in rows) <= 60
