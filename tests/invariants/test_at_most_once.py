"""A stored call runs at most once, and the first decision wins."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event, Timer

from tests.invariants.bank import PAY
from tests.invariants.drivers.base import Capability
from tests.invariants.entry_points import requires
from toolwire import ANY_OWNER, Approve, Deny, OutcomeUnknown

TIMEOUT = 30


@requires(Capability.RESUMPTION)
def test_repeated_or_opposite_decision_returns_recorded_result(bank, driver):
    bank.add_payment_tool()
    paused = driver.start(PAY)
    for decision in (Approve(), Approve(), Deny()):
        assert driver.resume(paused, decision).results == ["Paid 5."]
    assert bank.executions == [5]


@requires(Capability.RESUMPTION)
def test_approval_after_denial_runs_nothing(bank, driver):
    bank.add_payment_tool()
    paused = driver.start(PAY)
    for decision in (Deny(), Approve()):
        assert len(driver.resume(paused, decision).results) == 1
    assert [result.status for result in bank.tools.history(ANY_OWNER)] == ["denied"]
    assert bank.executions == []


@requires(Capability.RESUMPTION, Capability.THREADS)
def test_concurrent_approvals_run_call_once(bank, driver):
    bank.add_payment_tool()
    paused, barrier = driver.start(PAY), Barrier(3)

    def approve_call(_):
        barrier.wait(TIMEOUT)
        return driver.resume(paused, Approve()).results

    with ThreadPoolExecutor(barrier.parties) as pool:
        results = list(pool.map(approve_call, range(barrier.parties)))
    assert ["Paid 5."] in results
    assert all(texts in ([], ["Paid 5."]) for texts in results)
    assert bank.executions == [5]


@requires(Capability.RESUMPTION)
def test_approval_while_other_worker_runs_call_does_not_run_it_again(bank, driver):
    has_started, may_finish = Event(), Event()

    @bank.tools.tool.approval
    def pay(amount: int) -> str:
        bank.executions.append(amount)
        has_started.set()
        assert may_finish.wait(TIMEOUT)
        return "Paid."

    paused = driver.start(PAY)
    (call,) = bank.list_pending_calls()
    with ThreadPoolExecutor() as pool:
        settlement = pool.submit(bank.tools.settle, call.id, Approve(), owner=call.owner, resume=False)
        assert has_started.wait(TIMEOUT)
        Timer(0.05, may_finish.set).start()  # Some entry points wait for the result, and the others return at once.
        assert driver.resume(paused, Approve()).results in ([], ["Paid."])
        settlement.result()
    assert (driver.resume(paused).results, bank.executions) == (["Paid."], [5])


@requires(Capability.RESUMPTION)
def test_call_with_unknown_outcome_is_not_retried(bank, driver):
    @bank.tools.tool.approval
    def pay(amount: int) -> str:
        bank.executions.append(amount)
        raise OutcomeUnknown("The connection was lost.")

    paused = driver.start(PAY)
    for _ in range(2):
        assert "The connection was lost." in driver.resume(paused, Approve()).text
    assert (len(bank.tools.unknown(ANY_OWNER)), bank.executions) == (1, [5])
