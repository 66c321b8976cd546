"""The changes that one worker makes to a stored turn. Nothing here accesses a store or runs a tool."""

from math import ceil
from time import time

from toolwire.calls import ToolResult
from toolwire.dispatch.outcomes import INTERRUPTED_TEXT, create_interrupted_result
from toolwire.dispatch.scheduling import is_exclusive
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.pending.saving import save_result
from toolwire.pending.steps import CallStep
from toolwire.pending.suspension import apply_suspension
from toolwire.storage.lease import Lease

_MAX_WRITES_FOR_QUICK_CALLS = 8
_NOT_RUNNABLE_TEXT = "The call did not run: the worker that it fell to could not run it."


class Claims:
    """The calls that the holder of `lease` has claimed, with their steps and outcomes.

    A claimed call is reserved until a write marks it as started. Only marked calls are "unknown" if the worker dies.
    Each write saves the finished calls and marks the next. A long series of quick calls is marked an eighth at a time.
    """

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.worker_id = lease.holder
        self.steps: dict[tuple[str, int], CallStep] = {}
        """By the call's id and step."""
        self.results: dict[str, ToolResult] = {}
        """The results created here. Unlike stored ones, they have their original value and exception."""
        self.applied_steps: list[CallStep] = []
        """The steps whose outcome is in the write that is in progress."""
        self.max_started_count: float = 1
        self.are_calls_quick = False

    def claim(self, call: StoredCall) -> None:
        call.state = "running"
        call.worker_id = self.worker_id
        call.lease_expires_at = self.lease.compute_expiry()
        call.is_reserved = True

    def claim_ready_calls(self, turn: StoredTurn) -> None:
        """Claim the unblocked calls, and mark those that are about to start."""
        turn.apply_timeouts(time())
        for call in turn.list_ready_calls():
            self.claim(call)
        self._mark_started_calls(turn)

    def _mark_started_calls(self, turn: StoredTurn) -> None:
        """Clear `is_reserved` on the calls that are about to start."""
        claimed_calls = turn.list_claimed_calls(self.worker_id)
        max_count = self.max_started_count
        if self.are_calls_quick:
            max_count = ceil(len(turn.calls) / _MAX_WRITES_FOR_QUICK_CALLS)
        for count, call in enumerate(claimed_calls):
            if count and is_exclusive(call.sequential, claimed_calls[0].sequential):
                max_count = 0
            step = self.steps.get((call.id, call.step))
            if count < max_count or (step and step.is_due):
                call.is_reserved = False

    def release_claims(self, call_ids: list[str], turn: StoredTurn) -> None:
        for call in turn.list_claimed_calls(self.worker_id):
            if call.id in call_ids:
                call.release_claim(_NOT_RUNNABLE_TEXT)

    def extend_leases(self, turn: StoredTurn) -> None:
        expires_at = self.lease.compute_expiry()
        for call in turn.list_claimed_calls(self.worker_id):
            if call.lease_expires_at < expires_at - self.lease.duration / 8:  # Otherwise it is unchanged.
                call.lease_expires_at = expires_at

    def is_claimed(self, call: StoredCall) -> bool:
        return call.state == "running" and call.worker_id == self.worker_id

    def awaits_outcome(self, call: StoredCall) -> bool:
        """This still holds after the lease has expired, because the true outcome is better than "unknown"."""
        return call.worker_id == self.worker_id and call.status in ("pending", "unknown")

    def apply_outcomes(self, turn: StoredTurn) -> None:
        for call in turn.calls:
            step = self.steps.get((call.id, call.step)) if self.awaits_outcome(call) else None
            if step is None or not step.is_finished or step.is_saved:
                continue
            self.applied_steps.append(step)
            call.inner_turn_ids = list(dict.fromkeys([*call.inner_turn_ids, *step.inner_turn_ids]))
            was_reported_unknown = call.status == "unknown" and turn.resumed_by is not None
            if step.suspension_fields is None:
                save_result(call, self.results[call.id], step.prepared.tool)
                turn.is_corrected |= was_reported_unknown and call.status != "unknown"
            elif was_reported_unknown:  # The conversation has been resumed, so the call cannot be pending again.
                call.worker_id = None
            else:
                apply_suspension(call, step.suspension_fields)

    def save_and_release(self, turn: StoredTurn) -> None:
        """Save what has started, and release the other claims and the right to resume."""
        if turn.resumed_by == self.worker_id:
            turn.resumed_by = None
        step: CallStep | None
        for step in self.steps.values():
            prepared = step.prepared
            if prepared.started_at is not None and not step.is_finished and not step.call.is_replayable:
                outcome = prepared.outcome
                self.results[step.call.id] = (
                    outcome if isinstance(outcome, ToolResult) else create_interrupted_result(prepared)
                )
                step.is_finished = True
        self.apply_outcomes(turn)
        for call in turn.calls:
            step = self.steps.get((call.id, call.step))
            if not self.awaits_outcome(call) or call.id in self.results:
                continue
            if step and step.prepared.started_at is not None:
                call.interrupt(INTERRUPTED_TEXT)
            elif turn.resumed_by is None:
                turn.release_call(call)
            else:  # The lease expired and the conversation has been resumed, so the call cannot be pending again.
                call.cancel()
        turn.apply_timeouts(time())
        while ready_calls := [call for call in turn.list_ready_calls() if not turn.can_requeue(call)]:
            ready_calls[0].release_claim()
            turn.apply_timeouts(time())
