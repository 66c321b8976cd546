"""What is displayed for a pending call, and whether that is still what would run."""

from typing import Any

from pydantic_core import to_json

from toolwire._utils.log import log_failure
from toolwire._utils.text import escape_unprintable
from toolwire.dispatch.prepared import PreparedCall
from toolwire.limits import Limits
from toolwire.pending.approvers import call_approvers
from toolwire.pending.displayed_arguments import pin_and_render_arguments
from toolwire.pending.flow import Flow
from toolwire.pending.identity import fingerprint_description
from toolwire.pending.loading import load_pending_call
from toolwire.pending.masking import mask_arguments
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.pending.revalidation import has_same_origin, matches_displayed_arguments
from toolwire.pending.saving import dump_stored_json


def save_displayed_arguments(call: StoredCall, prepared: PreparedCall, limits: Limits) -> None:
    """Store the arguments of `prepared` so that they always validate to the same input. A validator may raise."""
    tool = prepared.tool
    arguments, displayed_arguments = pin_and_render_arguments(
        prepared.adapter, prepared.input, prepared.arguments, limits
    )
    set_arguments(call, arguments, displayed_arguments)
    call.label = tool.display.label


def set_arguments(call: StoredCall, arguments: dict[str, Any], displayed_arguments: dict[str, Any]) -> None:
    call.arguments = to_json(arguments).decode()
    call.displayed_arguments = dump_stored_json(displayed_arguments)
    call.masked_arguments = mask_arguments(call.arguments, call.displayed_arguments)


def request_decision(turn: StoredTurn, call: StoredCall, prepared: PreparedCall, limits: Limits) -> Flow[None]:
    """Make `call` pending, before its first step. Raises whatever a user's validator raises."""
    tool = prepared.tool
    save_displayed_arguments(call, prepared, limits)
    call.state = "pending"
    call.origin = tool.origin or ""
    call.description = _render_description(prepared)
    call.description_fingerprint = fingerprint_description(tool)
    call.editable = tool.editable
    call.rememberable = tool.rememberable
    call.checks_answer = tool.check_answer is not None
    if tool.approver is not None:
        call.has_approver = True
        (call.owner_may_approve,) = yield from call_approvers([(tool, load_pending_call(turn, call))], turn.owner)


def has_request_changed(call: StoredCall, prepared: PreparedCall) -> bool:
    """Return whether the approval request for `call` would now have another origin, text or arguments."""
    tool = prepared.tool
    # The text of an unchanged function may vary, as with a balance or the time, and would be requested for ever.
    is_same_function = callable(tool.approval_description) and (
        call.origin is None or call.description_fingerprint == fingerprint_description(tool)
    )
    has_same_text = tool.display.label == call.label and (
        is_same_function or _render_description(prepared) == call.description
    )
    return not (has_same_text and has_same_origin(tool, call) and matches_displayed_arguments(prepared, call))


def escape_quoted_arguments(text: str, arguments: Any) -> str:
    """Return `text` as one escaped line if it may quote a line break or a control character from `arguments`."""
    return text if _is_printable(arguments) else escape_unprintable(text)


def _is_printable(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_printable, value)) and all(map(_is_printable, value.values()))
    if isinstance(value, list):
        return all(map(_is_printable, value))
    return not isinstance(value, str) or value.isprintable()


def _render_description(prepared: PreparedCall) -> str | None:
    tool = prepared.tool
    if not callable(tool.approval_description):
        return tool.display.description
    try:
        text = str(tool.approval_description(prepared.adapter.get_hook_input(prepared.input)))
    except Exception as error:
        log_failure(error, "The approval_description of tool %r raised, so its description is displayed", tool.name)
        return tool.display.description
    return escape_quoted_arguments(text, prepared.arguments)
