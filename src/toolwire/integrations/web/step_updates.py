"""Update a `ChatStep` from its stored turn, and display each request from inside a call as a nested call."""

from contextlib import suppress
from typing import Any

from toolwire._registry import ToolRegistry
from toolwire._utils.ids import hash_parts
from toolwire.calls import PendingCall, ToolResult
from toolwire.dispatch.turn import Turn
from toolwire.errors import UnknownCall
from toolwire.integrations.web.chat_request import parse_tool_output
from toolwire.integrations.web.steps import ChatCall, ChatStep
from toolwire.pending.decisions import Interrupt
from toolwire.pending.record import get_base_id, get_turn_id
from toolwire.results.truncation import truncate_text


async def update_step(step: ChatStep, turn: Turn, tools: ToolRegistry, owner: str, context: Any) -> None:
    """Update the calls of `step` from `turn`, and add a nested call for each new request."""
    pending_ids = {pending.id for pending in turn.pending}
    changed_calls = [call for call in step.unfinished_calls if call.stored_id and call.pending_id not in pending_ids]
    results = list(turn.results)
    for turn_id in {get_turn_id(call.stored_id) for call in changed_calls} - {turn.id}:
        with suppress(UnknownCall):
            results += (await tools.aturn(turn_id, owner, resume=False, context=context)).results
    results_by_id = {get_base_id(result.stored_id): result for result in results if result.stored_id}
    for call in changed_calls:
        _update_nested_call(call, results_by_id.get(call.stored_id or ""), tools.limits.max_result_size)

    # An inner turn that was read later than `turn` may have closed a call that `turn` lists as pending.
    displayed_ids = {call.id for call in step.nested_calls} | {call.pending_id for call in step.nested_calls}
    for call, result in zip(step.calls, turn.results, strict=True):
        call.update(result)
        for pending in result.pending_calls:
            is_displayed = pending.id == call.pending_id or {pending.id, hash_parts(pending.id)} & displayed_ids
            if not is_displayed and pending.reason != "job" and pending.owner == owner:
                step.nested_calls.append(_create_nested_call(pending, call))


def _create_nested_call(pending: PendingCall, parent: ChatCall) -> ChatCall:
    # The id is derived, so that a transcript, which is not saved, and a later request agree on it.
    call = ChatCall(hash_parts(pending.id), pending.name, pending.kind, pending.display.label, parent_id=parent.id)
    call.stored_id = get_base_id(pending.id)
    call.mark_pending(pending)
    if pending.reason == "input":
        call.kind, call.description = "interactive", None
        call.prompt, call.answer_schema = pending.prompt, pending.answer_schema
    return call


def _update_nested_call(call: ChatCall, result: ToolResult | None, max_size: int) -> None:
    if result is None:
        call.close_deleted()
    elif call.answer_schema is None or _was_stopped(result):
        call.update(result)
        if len(result.text) > max_size:  # A program's results are not truncated.
            call.output = truncate_text(result.text, max_size)
    else:
        # The answer is not echoed, because it may be a secret.
        call.status, call.output, call.pending_id = "ok", {"status": "answered"}, None


def _was_stopped(result: ToolResult) -> bool:
    return result.status in ("denied", "cancelled", "expired") or isinstance(parse_tool_output(result.data), Interrupt)
