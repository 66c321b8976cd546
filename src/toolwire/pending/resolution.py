"""The effect of a decision, or of a finished inner turn, on a pending call.

It is computed on a copy of the call, outside the compare-and-swap, because it may run the user's validators, guards
and approver. The copy then replaces the stored call in one write, if that call has not changed.
"""

from collections.abc import Mapping
from functools import partial, reduce
from time import time
from typing import Any, NamedTuple

from pydantic_core import from_json

from toolwire._utils.ids import generate_token
from toolwire._utils.json import is_json_equal
from toolwire._utils.log import log_failure
from toolwire.calls import DecisionRecord, SuspensionReason, ToolResult
from toolwire.dispatch.answers import validate_answer
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.dispatch.outcomes import STOPPED_TEXT, create_error_result, create_result, create_value_result
from toolwire.dispatch.prepared import CallInfo, PreparedCall
from toolwire.dispatch.turn import Turn
from toolwire.errors import InvalidArguments, InvalidDecision, NotAllowed, NotRunnable, ToolError
from toolwire.pending.approval_request import has_request_changed, request_decision, set_arguments
from toolwire.pending.approvers import get_decider, require_approver
from toolwire.pending.bound_values import list_bound_paths
from toolwire.pending.decisions import Answer, Approve, Decision, Deny, Fail, Interrupt, Settlement
from toolwire.pending.flow import BlockingStep, Flow
from toolwire.pending.identity import has_all_guards
from toolwire.pending.loading import load_call_info, load_pending_call, load_stored_json
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.pending.revalidation import (
    ensure_runnable,
    load_input_adapter,
    prepare_queued_call,
    prepare_stored_call,
    require_tool,
    run_guards,
)
from toolwire.pending.saving import dump_stored_json, save_result
from toolwire.pending.suspension import (
    convert_answer,
    deserialize_decision,
    prepare_resumption,
    serialize_decision,
    summarize_turn,
)
from toolwire.results.truncation import truncate_text
from toolwire.tools.bound_input import omit_member
from toolwire.tools.input_adapter import InputAdapter
from toolwire.tools.tool import Tool
lazy from toolwire.pending.edits.editing import apply_edit

_ALLOWED_DECISIONS: dict[SuspensionReason | None, tuple[type, ...]] = {
    "approval": (Approve, Deny),
    "client": (Answer, Interrupt, Fail, Deny),
    "interactive": (Answer, Interrupt, Fail, Deny),
    "input": (Answer, Interrupt, Fail, Deny),
    "job": (Answer, Fail),
}


class Resolution(NamedTuple):
    call: StoredCall
    """The call afterwards: queued, done, or still pending."""
    result: ToolResult | None = None
    """Its result, if it is done."""
    prepared: PreparedCall | None = None
    """What to execute, if it is queued."""


def validate_decision_type(call: StoredCall, step: int, decision: Decision) -> None:
    """Raise `InvalidDecision` unless the suspension before `step` of `call` allows `decision`."""
    reason: Any = call.reason
    if step != call.step:  # Only the current reason is stored. An earlier or the next one allows at most these.
        reason = call.kind if step == 0 else "input"
    allowed_types = _ALLOWED_DECISIONS.get(reason, ())
    if not isinstance(decision, allowed_types):
        expected = " or ".join(f"{allowed_type.__name__}(...)" for allowed_type in allowed_types) or "no decision"
        raise InvalidDecision(
            f"The {reason or call.kind} call to {call.name!r} takes {expected}, not {type(decision).__name__}."
        )


def resolve_decision(
    dispatcher: Dispatcher, turn: StoredTurn, pending_call: StoredCall, settlement: Settlement
) -> Flow[Resolution]:
    """Compute the effect of `settlement` on `pending_call`. Raises a `ToolwireError` if it cannot be applied."""
    call = pending_call.copy()
    decision = settlement.decision
    if isinstance(decision, Approve):
        return (yield from _resolve_approval(dispatcher, turn, call, settlement, decision.arguments))
    by, reason = get_decider(settlement), get_decision_reason(decision)
    call.record_decision(by, reason, time())
    if not isinstance(decision, Answer):
        return _resolve_rejection(dispatcher, turn, call, decision, by)
    if call.step == 0:
        tool = require_tool(dispatcher, call)
        answer = validate_answer(tool, load_stored_json(call.displayed_arguments), decision.output, dispatcher.limits)
        return (yield from _resolve_with_value(dispatcher, turn, call, answer, tool))
    if call.reason == "job" and not call.needs_tool:  # The answer may have files, which a stored decision cannot.
        return (yield from _resolve_with_value(dispatcher, turn, call, decision.output, None))

    call.received_decision = serialize_decision(decision, by, reason, dispatcher.limits)
    try:
        return (yield from resolve_resumption(dispatcher, turn, call, settlement.context, None))
    except NotRunnable:
        if call.reason != "job":
            raise
    return Resolution(call)  # A job cannot be asked again, so its answer is stored for a worker that has the tool.


def resolve_resumption(
    dispatcher: Dispatcher, turn: StoredTurn, pending_call: StoredCall, context: Any, inner_turn: Turn | None
) -> Flow[Resolution]:
    """Compute the resumption of a call that has its `received_decision`, its finished `inner_turn`, or a checkpoint.

    Raises `NotRunnable` if `dispatcher` cannot resume it, and `InvalidArguments` for an invalid answer.
    """
    call = pending_call.copy()
    answer: Any = inner_turn
    record: DecisionRecord | None = None
    if call.received_decision is not None:
        decision, record = deserialize_decision(call.received_decision)
        validate_decision_type(call, call.step, decision)
        call.record_decision(record.by, get_decision_reason(decision), record.at.timestamp())
        if not isinstance(decision, Answer):
            return _resolve_rejection(dispatcher, turn, call, decision, record.by)
        answer = convert_answer(call, decision.output, dispatcher.limits)

    tool = require_tool(dispatcher, call) if call.needs_tool else dispatcher.find_tool(call.name)
    if call.step == 0 or (tool is not None and tool.on_resume is not None):
        prepared = yield from prepare_resumption(dispatcher, turn, call, context, answer, record)
        call.state = "queued"
        return Resolution(call, prepared=prepared)
    value = summarize_turn(inner_turn) if inner_turn else answer
    return (yield from _resolve_with_value(dispatcher, turn, call, value, tool))


def create_recorded_result(
    dispatcher: Dispatcher, turn: StoredTurn, call: StoredCall, value: Any, error: str | None
) -> Flow[ToolResult]:
    """Return the result that an operator gives `call`, whose outcome was unknown."""
    info = load_call_info(dispatcher, turn, call)
    if error is not None:
        result = create_error_result(info, ToolError(error))
    else:
        result = yield from _create_answer_result(dispatcher, turn, info, value, dispatcher.find_tool(call.name))
        if result.error:
            raise InvalidDecision("value has no JSON form, so it cannot be recorded.") from result.error
    prepend_edit_note(turn, call, result)
    return result


def prepend_edit_note(turn: StoredTurn, call: StoredCall, result: ToolResult) -> None:
    """If `call` was edited, tell the model so at the start of `result.text`."""
    if not call.is_edited or result.call.is_from_program:
        return
    visible_arguments = reduce(omit_member, list_bound_paths(call), load_stored_json(call.displayed_arguments))
    arguments = truncate_text(dump_stored_json(visible_arguments), result.max_size)
    if result.is_json:
        result.full_json = result.text
    result.is_json = False
    result.full_text = result.full_text or result.text
    decider = _describe_decider(turn, call.decision["by"] if call.decision else turn.owner)  # Format 1 has none.
    result.text = f"{decider} changed the arguments to {arguments} before approving. Result:\n{result.text}"


def get_decision_reason(decision: Decision) -> str | None:
    reason = getattr(decision, "reason", None)
    return None if reason is None else str(reason)


def _resolve_rejection(
    dispatcher: Dispatcher, turn: StoredTurn, call: StoredCall, decision: Decision, by: str | None
) -> Resolution:
    """Close `call` for an `Interrupt`, a `Fail` or a `Deny`."""
    info = load_call_info(dispatcher, turn, call)
    if isinstance(decision, Interrupt):
        note = {"note": STOPPED_TEXT.format("its question was not answered")} if call.step else {}
        result = create_value_result(info, {"status": "interrupted", "reason": decision.reason, **note})
    elif isinstance(decision, Fail):
        result = create_error_result(info, ToolError(decision.message))
    else:
        decider = _describe_decider(turn, by)
        text = f"{decider} denied this call."
        if call.step:
            text = STOPPED_TEXT.format(f"{decider.lower()} declined to answer its question")
        reason = get_decision_reason(decision)
        result = create_result(info, "denied", f"{text} Reason: {reason}" if reason else text)
    prepend_edit_note(turn, call, result)
    save_result(call, result)
    return Resolution(call, result)


def _resolve_with_value(
    dispatcher: Dispatcher, turn: StoredTurn, call: StoredCall, value: Any, tool: Tool | None
) -> Flow[Resolution]:
    result = yield from _create_answer_result(dispatcher, turn, load_call_info(dispatcher, turn, call), value, tool)
    if result.error:
        raise InvalidArguments("the answer has no JSON form") from result.error
    prepend_edit_note(turn, call, result)
    save_result(call, result, tool)
    return Resolution(call, result)


def _resolve_approval(
    dispatcher: Dispatcher, turn: StoredTurn, call: StoredCall, settlement: Settlement, edit: Mapping[str, Any] | None
) -> Flow[Resolution]:
    tool = require_tool(dispatcher, call)
    try:
        prepared = yield from prepare_stored_call(dispatcher, turn, call, settlement.context)
    except NotRunnable:
        if edit is None:  # An edit may make the arguments valid again.
            raise
        prepared = None
    if prepared is not None and has_request_changed(call, prepared):
        # The id changes, so that a repeated approval of the old request cannot approve what nobody has seen.
        call.id += f".{generate_token()[:8]}"
        yield from request_decision(turn, call, prepared, dispatcher.limits)
        return Resolution(call)

    if edit is not None:
        if prepared is None:
            adapter = yield from load_input_adapter(tool, turn, call, settlement.context)
        else:
            adapter = prepared.adapter
        _edit_arguments(dispatcher, tool, adapter, call, edit)
    call.record_decision(get_decider(settlement), get_decision_reason(settlement.decision), time())
    if prepared is None or call.is_edited:
        prepared = yield from _prepare_edited_call(dispatcher, tool, turn, call, settlement)
    ensure_runnable(prepared, turn)
    call.state = "queued"
    return Resolution(call, prepared=prepared)


def _edit_arguments(
    dispatcher: Dispatcher, tool: Tool, adapter: InputAdapter, call: StoredCall, edit: Mapping[str, Any]
) -> None:
    if not (call.editable and tool.editable):
        raise InvalidDecision(f"The arguments of {call.name!r} can't be edited: the tool is not marked editable=True.")
    original = [from_json(call.arguments or "{}"), load_stored_json(call.displayed_arguments)]
    try:
        arguments, displayed_arguments = apply_edit(adapter, original[0], original[1], edit, dispatcher.limits)
    except InvalidArguments:
        raise
    except Exception as error:  # A user's validator may raise anything, and its message may be private.
        log_failure(error, "A validator failed on an edited call to %r", call.name)
        raise InvalidArguments(f"a validator failed on the edit ({type(error).__name__})") from error
    if is_json_equal([arguments, displayed_arguments], original):
        return
    call.original_arguments = call.arguments
    call.original_displayed_arguments = call.displayed_arguments
    call.is_edited = True
    set_arguments(call, arguments, displayed_arguments)


def _prepare_edited_call(
    dispatcher: Dispatcher, tool: Tool, turn: StoredTurn, call: StoredCall, settlement: Settlement
) -> Flow[PreparedCall]:
    """Pass the edited `call` to the approver and the guards, so that an edit cannot bypass their limits."""
    if not has_all_guards(dispatcher, tool, call):
        raise NotAllowed(
            f"The call to {call.name!r} passed a guard that this registry does not have, so it cannot be edited here. "
            "Settle it through the registry or subset that dispatched it, or approve it unchanged."
        )
    if tool.approver is not None:
        yield from require_approver(tool, load_pending_call(turn, call), get_decider(settlement))
    prepared = yield from prepare_queued_call(dispatcher, turn, call, settlement.context)
    rejection = yield from run_guards(dispatcher, prepared, dispatcher.get_guards(tool))
    if rejection is None:
        return prepared
    if isinstance(rejection.error, ToolError):
        raise NotAllowed(f"A guard rejected the edited call to {call.name!r}: {rejection.error}") from rejection.error
    raise NotAllowed(f"A guard failed on the edited call to {call.name!r}. Does it need context=?") from rejection.error


def _create_answer_result(
    dispatcher: Dispatcher, turn: StoredTurn, info: CallInfo, value: Any, tool: Tool | None
) -> Flow[ToolResult]:
    """Format, encode and paginate a `value` from outside, as if the tool's function had returned it."""
    result = create_value_result(info, value, tool.format_result if tool else None)
    if result.full_text is not None:
        yield BlockingStep(partial(dispatcher.process_result, result, turn.owner))
    return result


def _describe_decider(turn: StoredTurn, by: str | None) -> str:
    """Return how the model is told who decided. Their name stays in the audit record."""
    return "The user" if by == turn.owner else "An approver"
