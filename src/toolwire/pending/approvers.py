"""Authorization of decisions: a call is decided by its owner, or by whoever its tool's `approver` allows."""

from collections.abc import Awaitable, Sequence
from functools import partial
from inspect import isawaitable
from typing import Any

from toolwire._utils.log import log_failure
from toolwire.calls import PendingCall
from toolwire.errors import NotAllowed
from toolwire.pending.decisions import ANY_OWNER, Approve, Settlement
from toolwire.pending.flow import BlockingStep, DualStep, Flow
from toolwire.pending.loading import load_pending_call
from toolwire.pending.record import StoredCall, StoredTurn, create_unknown_call_error
from toolwire.pending.revalidation import create_missing_tool_error
from toolwire.tools.tool import Tool
lazy from toolwire._utils.concurrency import run_awaitable

_APPROVER_FAILED_MESSAGE = "The approver of tool %r raised, so the decision is not allowed"


def get_decider(settlement: Settlement) -> str | None:
    """Return who decides: `settlement.by`, or else its owner. `ANY_OWNER` is anonymous."""
    decider = settlement.owner if settlement.by is None else settlement.by
    if decider is ANY_OWNER:
        return None
    if not isinstance(decider, str | None):
        raise TypeError("owner= and by= must be a str or None.")
    return decider


def needs_approver(tool: Tool | None, call: StoredCall) -> bool:
    """A call that was stored with an approver still needs one in a registry whose tool has none."""
    return call.has_approver or (tool is not None and tool.approver is not None)


def authorize_decision(
    tool: Tool | None, turn: StoredTurn, call: StoredCall, step: int, settlement: Settlement
) -> Flow[None]:
    """Raise `UnknownCall` or `NotAllowed` unless the decider of `settlement` may make its decision on `step`."""
    owner = settlement.owner
    decider = get_decider(settlement)
    owner_matches = owner is ANY_OWNER or owner == turn.owner
    # `owner` may also be omitted, or be the decider.
    if not owner_matches and (decider is None or owner not in (None, decider)):
        raise create_unknown_call_error()
    if step > 0 or not needs_approver(tool, call):  # An approver decides the approval, not a later question.
        if not owner_matches and decider != turn.owner:
            raise create_unknown_call_error()
        return

    is_operator = owner is ANY_OWNER and decider is None
    if not isinstance(settlement.decision, Approve) and (is_operator or decider == turn.owner):
        return
    if is_operator:
        raise NotAllowed(f"The call to {call.name!r} has an approver. Say who approves it, with by=.")
    if tool is None and isinstance(settlement.decision, Approve):
        raise create_missing_tool_error(call)
    yield from require_approver(tool, load_pending_call(turn, call), decider)


def require_approver(tool: Tool | None, call: PendingCall, by: str | None) -> Flow[None]:
    """Raise `NotAllowed` unless the approver of `tool` allows `by` to decide `call`."""
    if tool is None or tool.approver is None:
        raise NotAllowed(f"The call to {call.name!r} needs its tool's approver, which this registry does not have.")
    (is_allowed,) = yield from call_approvers([(tool, call)], by)
    if not is_allowed:
        raise NotAllowed(f"{by!r} may not decide this call to {call.name!r}.")


def call_approvers(calls: Sequence[tuple[Tool, PendingCall]], by: str | None) -> Flow[list[bool]]:
    """Return whether the approver of each call allows `by`. Only True allows; an exception is logged."""
    if not calls:
        return []
    values = yield BlockingStep(lambda: [_call_approver(tool, call, by) for tool, call in calls])
    allowed = []
    for value, (tool, _) in zip(values, calls, strict=True):
        if isawaitable(value):
            value = yield from _await_approver(tool, value)
        allowed.append(value is True)
    return allowed


def _call_approver(tool: Tool, call: PendingCall, by: str | None) -> object:
    assert tool.approver is not None
    try:
        return tool.approver(call, by)
    except Exception as error:
        log_failure(error, _APPROVER_FAILED_MESSAGE, tool.name)
        return False


def _await_approver(tool: Tool, awaitable: Awaitable[Any]) -> Flow[object]:
    try:
        return (yield DualStep(partial(run_awaitable, awaitable), lambda: awaitable))
    except Exception as error:
        log_failure(error, _APPROVER_FAILED_MESSAGE, tool.name)
        return False
