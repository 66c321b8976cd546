"""Check a decision against the calls of one turn, and compute what it changes. Nothing is written here."""

from dataclasses import dataclass, field
from time import time
from typing import Any

from toolwire.calls import ToolResult
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.dispatch.prepared import PreparedCall
from toolwire.errors import InvalidDecision, NotRunnable
from toolwire.pending.approvers import authorize_decision, get_decider
from toolwire.pending.decisions import Answer, Approve, Fail, Settlement
from toolwire.pending.flow import Flow
from toolwire.pending.grants import StoredGrant, create_grant
from toolwire.pending.record import StoredCall, StoredTurn, create_unknown_call_error
from toolwire.pending.resolution import (
    Resolution,
    create_recorded_result,
    get_decision_reason,
    resolve_decision,
    validate_decision_type,
)
from toolwire.pending.revalidation import prepare_queued_call
from toolwire.pending.suspension import serialize_decision


@dataclass(slots=True)
class SettlementPlan:
    """The changes to `turn`, by call index."""

    turn: StoredTurn
    dispatcher: Dispatcher
    resolutions: dict[int, Resolution] = field(default_factory=dict)
    grants: dict[int, StoredGrant] = field(default_factory=dict)
    early_decisions: dict[int, tuple[int, str]] = field(default_factory=dict)
    """The step and the decision, for a decision that is stored now and applied later."""
    unblocked_calls: dict[int, PreparedCall] = field(default_factory=dict)
    """The queued calls that the resolutions may unblock."""
    late_results: dict[int, ToolResult] = field(default_factory=dict)
    """The results of jobs that have expired."""


def plan_settlement(
    dispatcher: Dispatcher, turn: StoredTurn, call_ids: list[str], settlement: Settlement, expires_in: float
) -> Flow[SettlementPlan]:
    """Return the effect of `settlement` on each of `call_ids`. Raises a `ToolwireError` if one is not allowed."""
    plan = SettlementPlan(turn, dispatcher)
    decision = settlement.decision

    def serialize() -> str:
        return serialize_decision(decision, get_decider(settlement), get_decision_reason(decision), dispatcher.limits)

    turn.apply_timeouts(time())
    for call_id, (index, step) in zip(call_ids, turn.find_calls(call_ids), strict=True):
        call, tool = turn.calls[index], dispatcher.find_tool(turn.calls[index].name)
        if step > call.step + 1:
            raise create_unknown_call_error()
        yield from authorize_decision(tool, turn, call, step, settlement)
        validate_decision_type(call, step, decision)
        remember = _validate_remember(turn, settlement)
        if step > call.step:
            plan.early_decisions[index] = step, serialize()
            continue
        if step == call.step and call.is_expired_job and isinstance(decision, Answer | Fail):
            if isinstance(decision, Answer) and call.needs_tool and (tool is None or tool.on_resume):
                raise InvalidDecision(
                    f"The job of {call.name!r} has expired, and its answer needs the tool's on_resume or "
                    "format_result. Pass the call's result to record_outcome."
                )
            value, error = (decision.output, None) if isinstance(decision, Answer) else (None, decision.message)
            plan.late_results[index] = yield from create_recorded_result(dispatcher, turn, call, value, error)
        is_outdated = step < call.step or (isinstance(decision, Approve) and call_id != call.id)
        if is_outdated or not call.awaits_decision or index in plan.resolutions:
            continue
        resolution = yield from resolve_decision(dispatcher, turn, call, settlement)
        plan.resolutions[index] = resolution
        if remember and tool and resolution.prepared:
            plan.grants[index] = create_grant(turn, resolution.call, tool, remember, expires_in)

    try:
        plan.unblocked_calls = yield from prepare_unblocked_calls(
            dispatcher, turn, plan.resolutions, settlement.context
        )
    except NotRunnable:
        if any(turn.calls[index].reason != "job" for index in plan.resolutions):
            raise
        # A job cannot be asked again, so its answer is stored for a worker that can run the later calls.
        plan.early_decisions |= {index: (turn.calls[index].step, serialize()) for index in plan.resolutions}
        plan.resolutions = {}
    return plan


def prepare_unblocked_calls(
    dispatcher: Dispatcher, turn: StoredTurn, resolutions: dict[int, Resolution], context: Any
) -> Flow[dict[int, PreparedCall]]:
    """Prepare the queued calls after `resolutions`, to raise `NotRunnable` while nothing has changed.

    An approved call is left out, because it can become pending again.
    """
    if not resolutions or all(call.state != "queued" for call in turn.calls):
        return {}
    outcome = turn.copy()
    for index, resolution in resolutions.items():
        outcome.calls[index] = resolution.call.copy()
    outcome.apply_timeouts(time())
    prepared_calls = {}
    for index, call in enumerate(outcome.calls):
        if index > min(resolutions) and call.state == "queued" and call.reason is None:
            prepared_calls[index] = yield from prepare_queued_call(dispatcher, turn, call, context)
    return prepared_calls


def save_early_decision(call: StoredCall, step: int, decision: str) -> None:
    """Keep the first `decision` on `step`, whether or not `call` has reached that suspension in the meantime."""
    if step == call.step + 1 and call.is_suspendable and call.status in ("pending", "unknown"):
        call.early_decision = call.early_decision or decision
    elif step == call.step and call.awaits_decision:
        call.received_decision = decision


def _validate_remember(turn: StoredTurn, settlement: Settlement) -> str | None:
    remember = settlement.decision.remember if isinstance(settlement.decision, Approve) else None
    if remember not in (None, "tool", "arguments"):
        raise InvalidDecision(f'remember must be "tool" or "arguments", got {remember!r}.')
    if remember and turn.conversation_id is None and turn.program_id is None:
        raise InvalidDecision("Approve(remember=...) needs a turn that was dispatched with conversation_id=.")
    return remember
