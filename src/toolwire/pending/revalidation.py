"""`prepare_call` for a stored call: validate it against the tool as it is now."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic_core import from_json

from toolwire.calls import ToolResult
from toolwire.dispatch.arguments import validate_arguments
from toolwire.dispatch.binding import use_adapter
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.dispatch.prepared import DispatchOptions, PreparedCall
from toolwire.dispatch.redaction import redact_problems
from toolwire.errors import InvalidArguments, NotRunnable
from toolwire.limits import Limits
from toolwire.pending.bound_values import list_bound_paths, load_bound_input
from toolwire.pending.flow import DualStep, Flow
from toolwire.pending.loading import load_call_info, load_stored_json
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.pending.saving import dump_stored_json
from toolwire.tools.bound_input import BoundInput
from toolwire.tools.input_adapter import InputAdapter
from toolwire.tools.input_renderer import render_arguments
from toolwire.tools.signature import FunctionAdapter
from toolwire.tools.tool import Tool


def prepare_stored_call(
    dispatcher: Dispatcher, turn: StoredTurn, call: StoredCall, context: Any, *, require_origin: bool = False
) -> Flow[PreparedCall]:
    """Validate the stored arguments of `call`. Raises `NotRunnable` if the tool is missing or rejects them."""
    tool = require_tool(dispatcher, call)
    if require_origin and not has_same_origin(tool, call):
        raise create_stale_error(call, "the tool's origin has changed")
    adapter = yield from load_input_adapter(tool, turn, call, context)
    input, arguments = validate_stored_arguments(adapter, call, dispatcher.limits)
    info = load_call_info(dispatcher, turn, call)
    metadata = load_stored_json(turn.metadata)
    options = DispatchOptions(context, turn.owner, metadata, conversation_id=turn.conversation_id)
    prepared = PreparedCall(
        info.call, info.call, tool, input, arguments, info.repairs, info.provider, info.max_size, options
    )
    prepared.stored = info.stored
    prepared.idempotency_key = call.idempotency_key
    use_adapter(prepared, adapter)
    return prepared


def check_stored_call(dispatcher: Dispatcher, call: StoredCall) -> None:
    """Raise `NotRunnable` if the tools of `dispatcher` could not continue `call`. No secret is computed."""
    if call.step > 0 and not call.needs_tool:
        return
    tool = require_tool(dispatcher, call)
    if (call.step == 0 and call.kind in ("client", "interactive")) or (call.step > 0 and tool.on_resume is None):
        return  # The answer is the result.
    if not has_same_origin(tool, call) and (call.state, call.reason) != ("pending", "approval"):
        raise create_stale_error(call, "the tool's origin has changed")
    check_bound_names(tool, call)
    validate_stored_arguments(tool.input, call, dispatcher.limits)


def load_input_adapter(tool: Tool, turn: StoredTurn, call: StoredCall, context: Any) -> Flow[InputAdapter]:
    """Return the input adapter of `tool`, with the bound values of `call`. Raises `NotRunnable`."""
    check_bound_names(tool, call)
    if isinstance(tool.input, BoundInput):
        return (yield from load_bound_input(tool.input, turn, call, context))
    return tool.input


def check_bound_names(tool: Tool, call: StoredCall) -> None:
    if set(list_bound_paths(call)) != set(tool.input.sources if isinstance(tool.input, BoundInput) else ()):
        raise create_stale_error(call, "the names of the tool's bound_arguments have changed")


def validate_stored_arguments(adapter: InputAdapter, call: StoredCall, limits: Limits) -> tuple[Any, Any]:
    try:
        return validate_arguments(adapter, from_json(call.arguments or "{}"), limits)
    except InvalidArguments as error:
        if adapter.public_names is not None:
            redact_problems(error, adapter.public_names, load_stored_json(call.arguments or "{}"))
        raise create_stale_error(call, f"its arguments are no longer valid ({error})") from error
    except Exception as error:  # A user's validator may raise anything, and its message may be private.
        raise create_stale_error(call, f"its arguments are no longer valid ({type(error).__name__})") from error


def prepare_queued_call(dispatcher: Dispatcher, turn: StoredTurn, call: StoredCall, context: Any) -> Flow[PreparedCall]:
    """As `prepare_stored_call`, but also raise `NotRunnable` unless the call would run here exactly as displayed."""
    prepared = yield from prepare_stored_call(dispatcher, turn, call, context, require_origin=True)
    if call.reason is not None and not matches_displayed_arguments(prepared, call):
        raise create_stale_error(call, "its arguments no longer validate to what was shown")
    ensure_runnable(prepared, turn)
    return prepared


def ensure_runnable(prepared: PreparedCall, turn: StoredTurn) -> None:
    """Raise `NotRunnable` if `prepared` has no function, or lacks the context that its function needs."""
    function = prepared.require_function()
    if prepared.options.context is None and (function.needs_context or (function.reads_context and turn.had_context)):
        raise NotRunnable(f"Tool {prepared.name!r} takes a Context: pass context= to settle.")


def require_tool(dispatcher: Dispatcher, call: StoredCall) -> Tool:
    """Return the tool of `call`. Raises `NotRunnable` if it is missing, or its kind has changed."""
    tool = dispatcher.find_tool(call.name)
    if tool is None:
        raise create_missing_tool_error(call)
    if tool.kind != call.kind:
        raise create_stale_error(call, f"the tool's kind has changed from {call.kind} to {tool.kind}")
    if call.checks_answer and tool.check_answer is None:
        raise create_stale_error(call, "the tool has no check_answer in this registry")
    return tool


def run_guards(
    dispatcher: Dispatcher, prepared: PreparedCall, guards: Sequence[FunctionAdapter]
) -> Flow[ToolResult | None]:
    """Return the rejection of a stored call by one of `guards`, or None."""
    rejection: ToolResult | None = yield DualStep(
        partial(dispatcher.check_call, prepared, guards), partial(dispatcher.acheck_call, prepared, guards)
    )
    return rejection


def has_same_origin(tool: Tool, call: StoredCall) -> bool:
    return call.origin is None or call.origin == (tool.origin or "")


def matches_displayed_arguments(prepared: PreparedCall, call: StoredCall) -> bool:
    """Return whether the function would receive exactly what was displayed for `call`."""
    for reveal in (False, True):  # Formats 1 and 2 display a raw schema's passwords.
        text = dump_stored_json(render_arguments(prepared.adapter, prepared.input, prepared.arguments, reveal=reveal))
        if text == call.displayed_arguments or load_stored_json(text) == load_stored_json(call.displayed_arguments):
            return True
    return False


def create_missing_tool_error(call: StoredCall) -> NotRunnable:
    return create_stale_error(call, "this registry has no such tool")


def create_stale_error(call: StoredCall, reason: str) -> NotRunnable:
    return NotRunnable(f"The call to {call.name!r} cannot run here: {reason}. It can still be denied or cancelled.")
