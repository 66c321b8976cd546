"""Constructors of a `ToolResult` for each kind of outcome, with the text that the model reads."""

from collections.abc import Callable
from typing import Any

from toolwire._utils.log import log_failure
from toolwire.calls import Status, Suspension, ToolResult
from toolwire.dispatch.prepared import CallInfo, PreparedCall
from toolwire.errors import CallPending, OutcomeUnknown, ToolError, ToolTimeout
lazy from toolwire.results.encode import EncodedResult, encode_result
lazy from toolwire.results.truncation import truncate_text
lazy from toolwire.tools.input_serializer import serialize_input

CANCELLED_TEXT = "The call was cancelled and did not run."
STOPPED_TEXT = "The tool started and was stopped before it finished: {}. What it had done so far still stands."
_JOB_ABANDONED_TEXT = "The tool started a job, but cannot wait for it. It may or may not have taken effect."
INTERRUPTED_TEXT = "The call was cancelled while it ran. It may or may not have taken effect."


def create_result(info: CallInfo, status: Status, text: str = "", error: BaseException | None = None) -> ToolResult:
    """Return a result that has no value."""
    return ToolResult(
        info.call,
        info.name,
        info.provider,
        info.max_size,
        status,
        text=text if len(text) <= info.max_size else truncate_text(text, info.max_size),
        accepted_arguments=info.arguments,
        repairs=info.repairs,
        resolved_call=info.resolved_call,
        was_executed=info.was_executed,
        duration=info.duration,
        stored=info.stored,
        error=error,
    )


def create_value_result(
    info: CallInfo, value: Any, format_result: Callable[[Any], Any] | None = None, encoded: EncodedResult | None = None
) -> ToolResult:
    """Return the result for a tool's return `value`. The model reads `encoded`, by default `format_result(value)`."""
    try:
        text, is_json, media, full_json, full_text = encoded or encode_result(
            value if format_result is None else format_result(value), info.max_size
        )
    except Exception as error:
        log_failure(error, "The result of tool %r could not be encoded", info.name)
        result = create_result(info, "error", "The tool ran, but its result could not be encoded as JSON.", error)
        result.value = value
        return result
    if full_text is not None and info.call.is_from_program:  # A program would take a truncated list for the data.
        result = create_result(info, "error", f"The tool ran, but its result is over {info.max_size} characters long.")
        result.value = value
        return result
    return ToolResult(
        info.call,
        info.name,
        info.provider,
        info.max_size,
        "ok",
        value,
        text,
        is_json,
        media,
        full_json,
        full_text,
        info.arguments,
        info.repairs,
        info.resolved_call,
        info.was_executed,
        info.duration,
        info.stored,
    )


def create_direct_result(info: CallInfo, value: Any, format_result: Callable[[Any], Any] | None) -> ToolResult:
    """Return the result of `ToolRegistry.call`. Its `value` is untouched, and is encoded only to be stored."""
    if info.stored is None:
        result = create_result(info, "ok")
    else:
        try:
            serialize_input(value)
        except ValueError, RecursionError:  # It has no JSON form, or holds an iterator that encoding would consume.
            result = create_value_result(info, f"<{type(value).__qualname__}>")
        else:
            result = create_value_result(info, value, format_result)
    result.value = value
    return result


def create_error_result(info: CallInfo, error: BaseException, *, is_direct: bool = False) -> ToolResult:
    """Return the result for an exception from user code. The model reads only the message of a deliberate one."""
    if isinstance(error, ToolTimeout):
        text = "The tool did not finish in time. It may or may not have taken effect."
    elif isinstance(error, OutcomeUnknown):
        text = str(error).strip() or "The call may or may not have taken effect."
    elif isinstance(error, ToolError):
        text = str(error).strip() or "The tool failed."
    elif isinstance(error, CallPending):
        message = (
            "Tool %r read the result of a pending call, whose turn is now cancelled. Return ctx.suspend_for_turn(turn)"
        )
        log_failure(error, message, info.name)
        text = STOPPED_TEXT.format("it could not wait for one of its own calls")
    else:
        if not is_direct:
            log_failure(error, "Tool %r failed", info.name)
        text = "The tool failed with an internal error."
    return create_result(info, get_error_status(error), text, error)


def create_abandoned_result(info: CallInfo, suspension: Suspension, cause: Exception) -> ToolResult:
    """Return the result of a call that has started, and whose `suspension` cannot be stored because of `cause`."""
    find_pending_result = getattr(suspension.turn, "find_pending_result", lambda: None)
    error = CallPending(str(cause), find_pending_result())
    error.__cause__ = cause
    if suspension.reason == "job":
        return create_result(info, "unknown", _JOB_ABANDONED_TEXT, error)
    return create_result(info, "error", STOPPED_TEXT.format("it could not wait"), error)


def create_interrupted_result(prepared: PreparedCall) -> ToolResult:
    """Return the result of a call whose dispatch was cancelled."""
    if prepared.started_at is None:
        return create_result(prepared, "cancelled", CANCELLED_TEXT)
    return create_result(prepared, "unknown", INTERRUPTED_TEXT)


def get_error_status(error: BaseException) -> Status:
    """Return the status of a call whose function raised `error`."""
    return "unknown" if isinstance(error, OutcomeUnknown) else "error"
