import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.pending.operations import make_response
from tests.pending.test_suspension_faults import DyingStore, WorkerKilled
from toolwire import Approve, Deny, MemoryStore, NotAllowed, ToolRegistry, UnknownCall


class CountingStore:
    """Has only the four documented methods."""

    def __init__(self):
        self.inner, self.counts = MemoryStore(), Counter()
        self.find, self.prune = self.inner.find, self.inner.prune

    def get(self, id):
        self.counts["get"] += 1
        return self.inner.get(id)

    def put(self, row):
        self.counts["put"] += row.state != "part"
        return self.inner.put(row)


def make_registry(store, sent, asked=None):
    tools = ToolRegistry(store)

    def is_allowed(call, by):
        if asked is not None:
            asked.append((by, call.arguments["invoice"]))
        return by == "max" and call.arguments["invoice"] != 666

    tools.register(lambda invoice: sent.append(invoice) or invoice, name="remind", kind="approval", approver=is_allowed)
    return tools


def request_reminders(tools, invoices, **options):
    response = make_response(*[("remind", {"invoice": invoice}) for invoice in invoices])
    return [call.id for call in tools.dispatch_all("anthropic", response, **{"owner": "ana", **options}).pending]


def test_settle_all_returns_distinct_turns_with_record_for_each_call(store):
    tools = make_registry(store, sent := [])
    ids = request_reminders(tools, range(20)) + request_reminders(tools, range(20, 25))
    turns = tools.settle_all([*ids, ids[0]], Approve(reason="Due"), by="max")
    assert [(len(turn.results), turn.just_finished) for turn in turns] == [(20, True), (5, True)]
    assert [turn.just_finished for turn in tools.settle_all(ids, Approve(), by="max")] == [False, False]
    assert sent == [result.value for result in tools.history("ana")] == list(range(25))
    assert {(result.decision.by, result.decision.reason) for result in tools.history("ana")} == {("max", "Due")}
    assert tools.settle_all([], Deny()) == []


@pytest.mark.parametrize("error", [NotAllowed, UnknownCall])
def test_settle_all_with_one_rejected_id_changes_nothing(error):
    tools = make_registry(None, sent := [])
    ids = request_reminders(tools, [1, 2]) + request_reminders(tools, [666])
    with pytest.raises(error):
        tools.settle_all(ids if error is NotAllowed else [ids[0], ids[1][:-1]], Approve(), by="max")
    assert (sent, len(tools.pending("ana"))) == ([], 3)


def test_settle_all_racing_with_settle_runs_each_call_once(store):
    tools = make_registry(store, sent := [])
    ids = request_reminders(tools, range(20))
    with ThreadPoolExecutor(4) as pool:
        batches = [pool.submit(make_registry(tools.store, sent).settle_all, ids, Approve(), by="max") for _ in range(2)]
        turns = list(pool.map(lambda call_id: tools.settle(call_id, Approve(), by="max"), ids))
    turns += [turn for batch in batches for turn in batch.result()]
    assert (sorted(sent), sum(turn.just_finished for turn in turns)) == (list(range(20)), 1)


def test_asettle_all_runs_calls_concurrently():
    tools, barrier = ToolRegistry(), asyncio.Barrier(20)

    @tools.tool.approval
    async def remind(invoice: int):
        await barrier.wait()

    (turn,) = asyncio.run(tools.asettle_all(request_reminders(tools, range(20)), Approve(), owner="ana"))
    assert {result.status for result in turn.results} == {"ok"}


def test_settle_all_of_quick_calls_makes_bounded_number_of_writes(monkeypatch):
    monkeypatch.setattr("toolwire.pending.worker._QUICK_CALL_SECONDS", 1000)
    tools = make_registry(CountingStore(), [])
    tools.settle_all(request_reminders(tools, range(120)), Approve(), by="max")
    assert tools.store.counts == {"put": 11}


def test_concurrent_asettle_makes_two_writes_for_each_call():
    tools = make_registry(CountingStore(), [])

    async def approve_all(ids):
        await asyncio.gather(*[tools.asettle(call_id, Approve(), by="max") for call_id in ids])

    asyncio.run(approve_all(request_reminders(tools, range(30))))
    assert tools.store.counts["put"] == 61


def test_settle_reads_nothing_unless_cached_version_is_stale():
    tools = make_registry(CountingStore(), sent := [])
    tools.settle(request_reminders(tools, [1])[0], Approve(), by="max")
    assert tools.store.counts == {"put": 3}
    (call_id,) = request_reminders(tools, [2])
    make_registry(tools.store, sent).settle(call_id, Deny(), by="max")
    assert (tools.settle(call_id, Approve(), by="max").results[0].status, sent) == ("denied", [1])


def test_worker_killed_during_settle_all_leaves_unstarted_calls_pending(monkeypatch):
    monkeypatch.setattr("toolwire.pending.worker.TurnWorker._release", lambda worker: None)
    tools = make_registry(None, sent := [])
    ids = request_reminders(tools, range(4))
    with suppress(WorkerKilled):
        make_registry(DyingStore(tools.store, write_count=2), sent).settle_all(ids, Approve(), by="max")
    monkeypatch.setattr("toolwire.pending.record.is_lease_expired", lambda expires_at: True)
    assert [result.status for result in tools.history("ana")] == ["ok", "unknown", "pending", "pending"]
    assert sent == [0, 1]


@pytest.mark.parametrize("is_custom_store", [False, True])
def test_pending_pages_are_filtered_before_approver_is_asked(store, is_custom_store):
    tools = make_registry(CountingStore() if is_custom_store else store, [], asked := [])
    for start in range(660, 672, 3):
        for tenant in (1, 2):
            request_reminders(tools, range(start, start + 3), metadata={"tenant": tenant, "tags": [start]})
    asked.clear()
    pages = [tools.pending(by="max", metadata={"tenant": 2.0}, limit=5)]
    assert len(asked) == 5
    tools.settle(pages[0][-1].id, Deny(), owner="ana")
    while pages[-1]:
        pages.append(tools.pending(by="max", metadata={"tenant": 2}, limit=5, after=pages[-1][-1].id))
    invoices = [[call.arguments["invoice"] for call in page] for page in pages]
    assert invoices == [[660, 661, 662, 663, 664], [665, 667, 668, 669, 670], [671], []]
    assert [len(tools.pending("ana", metadata=items)) for items in ({"tags": [660]}, {"tenant": True}, {})] == [
        6,
        0,
        23,
    ]


def test_get_pending_call_applies_owner_and_approver(store):
    tools = make_registry(store, [])
    (call_id,) = request_reminders(tools, [1])
    (call,) = tools.pending("ana")
    assert tools.get_pending_call(call_id, "ana") == tools.get_pending_call(call_id, by="max") == call
    assert call.created_at == tools.history("ana")[0].stored_at
    with pytest.raises(NotAllowed):
        tools.get_pending_call(call_id, by="bob")
    with pytest.raises(UnknownCall):
        tools.get_pending_call(call_id, "bob")
    tools.settle(call_id, Deny(), owner="ana")
    with pytest.raises(UnknownCall):
        tools.get_pending_call(call_id, "ana")
