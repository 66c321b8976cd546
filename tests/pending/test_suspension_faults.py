"""A job, a two-question tool and a twice-nested approval, with the store or the worker failing at each write."""

import random
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from tests.pending.operations import make_operations_registry, make_response
from tests.pending.test_faults import FailingStore
from toolwire import Answer, Approve, MemoryStore, StoreError

SCENARIOS = {
    "job": (("deploy", {"service": "api"}), "api live by ana"),
    "questions": (("report", {}), '["a@example.com",2]'),
    "nested": (("delegate", {"depth": 1}), "Refunded 1. Refunded 2."),
}


@pytest.fixture(autouse=True)
def skip_retry_delays(monkeypatch):
    monkeypatch.setattr("toolwire.storage.update.sleep", lambda seconds: None)
    monkeypatch.setattr("toolwire.pending.worker.sleep", lambda seconds: None)


def choose_decision(call):
    answers = {"Deploying": "live", "Address?": "a@example.com", "Copies?": 2}
    return Approve() if call.reason == "approval" else Answer(answers[call.prompt])


def advance_turn(tools, call, turns, generator):
    if turns and turns[-1].pending:
        pending_call = generator.choice(turns[-1].pending)
        turns.append(tools.settle(pending_call.id, choose_decision(pending_call), owner="ana"))
    else:
        turns.append(tools.dispatch_all("anthropic", make_response(call), owner="ana", key="key"))


@pytest.mark.parametrize("outage", [0, 5])
@pytest.mark.parametrize("moment", ["before", "after", "late"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_store_failure_at_each_write_runs_no_step_twice(scenario, moment, outage):
    call, expected_text = SCENARIOS[scenario]
    for failing_write in count(1):
        store, runs, turns = FailingStore(MemoryStore(), failing_write, moment, outage), Counter(), []
        tools, generator = make_operations_registry(store, runs, []), random.Random(failing_write)
        for _ in range(50):
            with suppress(StoreError):
                advance_turn(tools, call, turns, generator)
            if turns and turns[-1].finished:
                break
        assert sum(turn.just_finished for turn in turns) == 1
        assert max(runs.values(), default=1) == 1
        assert turns[-1].results[0].text == expected_text or outage
        store.failures_left = 0
        assert tools.pending("ana") == []
        if failing_write > store.write_count:
            break
    assert failing_write > 5


class WorkerKilled(BaseException):
    pass


class DyingStore:
    """A worker's connection to `inner`, which is lost for good after `write_count` writes."""

    def __init__(self, inner, write_count):
        self.inner, self.write_count = inner, write_count
        self.find, self.prune, self.get = inner.find, inner.prune, inner.get

    def put(self, row):
        if self.write_count <= 0:
            raise WorkerKilled
        self.write_count -= 1
        return self.inner.put(row)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_worker_killed_at_each_write_is_continued_by_next_reader(scenario, monkeypatch):
    call, expected_text = SCENARIOS[scenario]
    monkeypatch.setattr("toolwire.pending.worker.TurnWorker._release", lambda worker: None)
    statuses = Counter()
    for write_count in count():
        store, runs, turns, generator = MemoryStore(), Counter(), [], random.Random(write_count)
        dying = make_operations_registry(DyingStore(store, write_count), runs, [])
        with suppress(WorkerKilled):
            while not (turns and turns[-1].finished):
                advance_turn(dying, call, turns, generator)
            break
        turns.append(
            make_operations_registry(store, runs, []).dispatch_all(
                "anthropic", make_response(call), owner="ana", key="key"
            )
        )
        with monkeypatch.context() as patch:
            patch.setattr("toolwire.pending.record.is_lease_expired", lambda expires_at: expires_at < time.time() + 60)
            survivor = make_operations_registry(store, runs, [], lease=3600)
            while not turns[-1].finished:
                advance_turn(survivor, call, turns, generator)
            assert survivor.pending("ana") == []
        (result,) = turns[-1].results
        assert max(runs.values(), default=1) == 1
        assert result.text == expected_text or "may or may not have taken effect" in result.text
        assert sum(turn.just_finished for turn in turns) <= 1
        statuses[result.text == expected_text] += 1
    assert statuses.keys() == {True, False}
