"""The transition from running to pending, and the resumption that reverses it."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from time import time
from typing import Any

from toolwire._utils.log import log_failure, log_warning
from toolwire.calls import DecisionRecord, Resumption, Suspension
from toolwire.dispatch.arguments import check_limits, validate_arguments
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.dispatch.outcomes import create_abandoned_result
from toolwire.dispatch.prepared import PreparedCall
from toolwire.dispatch.turn import Turn
from toolwire.errors import InvalidArguments
from toolwire.limits import Limits
from toolwire.pending.answer_types import describe_type, resolve_type
from toolwire.pending.approval_request import escape_quoted_arguments
from toolwire.pending.decisions import Answer, Decision, Deny, Fail, Interrupt
from toolwire.pending.flow import Flow
from toolwire.pending.identity import has_subset_guards
from toolwire.pending.loading import load_stored_json
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.pending.revalidation import create_stale_error, ensure_runnable, prepare_stored_call
from toolwire.pending.saving import dump_stored_json
from toolwire.storage.base import NEVER
from toolwire.tools.input_serializer import serialize_input
from toolwire.tools.input_sources import create_input_adapter

_DECISION_TYPES: dict[str, Any] = {"answer": Answer, "deny": Deny, "fail": Fail, "interrupt": Interrupt}


def serialize_suspension(prepared: PreparedCall, expires_in: float, limits: Limits) -> dict[str, Any] | None:
    """Return the `StoredCall` fields for the suspension in `prepared.outcome`.

    If it cannot be stored, the outcome becomes an error result, and None is returned.
    """
    suspension, tool = prepared.outcome, prepared.tool
    assert isinstance(suspension, Suspension)
    try:
        if not _is_json_data(suspension.state):
            raise TypeError(f"state= must be JSON data, got {type(suspension.state).__name__} or a value inside it.")
        expires_at = time() + (suspension.expires_in or tool.expires_in or expires_in)
        fields = {
            "reason": suspension.reason,
            "needs_tool": tool.on_resume is not None or tool.format_result is not None,
            "suspension_state": json.dumps(suspension.state, separators=(",", ":"), allow_nan=False),
            "prompt": suspension.prompt and escape_quoted_arguments(str(suspension.prompt), prepared.arguments),
            "expires_at": expires_at,
            "duration": prepared.duration,
            **dict.fromkeys(("answer_schema", "answer_type", "inner_turn_id")),
        }
        if suspension.reason == "input":
            fields["expires_at"] = min(expires_at, prepared.call.deadline)
            schema = create_input_adapter(suspension.answer_type, limits, arguments=False).schema.json
            fields |= {"answer_schema": dump_stored_json(schema), "answer_type": describe_type(suspension.answer_type)}
        elif suspension.reason == "turn":
            if not isinstance(suspension.turn, Turn) or not any(result.stored for result in suspension.turn.results):
                raise TypeError("suspend_for_turn takes a Turn that has pending calls.")
            fields |= {"inner_turn_id": suspension.turn.id, "expires_at": NEVER}  # The inner calls expire.
    except (TypeError, ValueError, RecursionError) as error:
        reject_suspension(prepared, error)
        return None
    return fields


def reject_suspension(prepared: PreparedCall, error: Exception) -> None:
    """Replace the suspension in `prepared.outcome` with an error result."""
    assert isinstance(prepared.outcome, Suspension)
    log_failure(error, "The suspension of tool %r could not be stored", prepared.name)
    prepared.outcome = create_abandoned_result(prepared, prepared.outcome, error)


def apply_suspension(call: StoredCall, fields: dict[str, Any]) -> None:
    """Make the running `call` pending, with the `fields` from `serialize_suspension`."""
    vars(call).update(fields)
    call.step += 1
    call.state = call.status = "pending"
    call.text = ""
    call.worker_id = None
    call.received_decision = call.early_decision if call.reason in ("input", "job") else None
    call.early_decision = None


def serialize_decision(decision: Decision, by: str | None, reason: str | None, limits: Limits) -> str:
    """Return a decision on a suspension as JSON text. Raises `InvalidArguments` if it has no JSON form."""
    name = next(name for name, decision_type in _DECISION_TYPES.items() if isinstance(decision, decision_type))
    value = getattr(decision, "output", getattr(decision, "message", reason))
    try:
        data = serialize_input(check_limits(value, limits), reveal=True)
    except InvalidArguments:
        raise
    except ValueError as error:
        raise InvalidArguments("the answer has no JSON form") from error
    return dump_stored_json({"type": name, "value": data, "by": by, "at": time()})


def deserialize_decision(text: str) -> tuple[Decision, DecisionRecord]:
    data = load_stored_json(text)
    decision: Decision = _DECISION_TYPES[data["type"]](data["value"])
    return decision, DecisionRecord(data["by"], datetime.fromtimestamp(data["at"], UTC))


def convert_answer(call: StoredCall, output: Any, limits: Limits) -> Any:
    """Validate the `output` of an `Answer` to `call`, and return it as its `answer_type`. Raises `InvalidArguments`."""
    if call.answer_schema is None:
        return output
    for source in (load_stored_json(call.answer_schema), resolve_type(call.answer_type)):
        answer = validate_arguments(create_input_adapter(source, limits, arguments=False), output, limits)[0]
    return answer


def prepare_resumption(
    dispatcher: Dispatcher,
    turn: StoredTurn,
    call: StoredCall,
    context: Any,
    answer: Any,
    decision: DecisionRecord | None,
) -> Flow[PreparedCall]:
    """Return the next step of `call`. Raises `NotRunnable` if `dispatcher` cannot run it with this `context`."""
    prepared = yield from prepare_stored_call(dispatcher, turn, call, context, require_origin=True)
    tool, on_resume = prepared.tool, prepared.tool.resume_adapter
    if call.is_replayable and not has_subset_guards(dispatcher, tool, call):  # They apply to its later calls.
        log_warning("A program waits for a registry that has the guards and middleware that it was dispatched with")
        raise create_stale_error(call, "this registry lacks a guard or a middleware of the one that dispatched it")
    if call.step > 0:
        if on_resume is None:
            raise create_stale_error(call, "the tool has no on_resume")
        approval = prepared.stored.decision if prepared.stored else None
        state = load_stored_json(call.suspension_state)
        resumption = Resumption(answer, state, None, decision if decision and decision.by else approval or decision)

        def resume(input: Any, context: Any) -> Any:
            return on_resume.invoke(replace(resumption, input=tool.input.get_hook_input(input)), context)

        prepared.function = replace(on_resume, invoke=resume)
        prepared.idempotency_key = f"{call.idempotency_key}-{call.step}"
    ensure_runnable(prepared, turn)
    return prepared


def summarize_turn(turn: Turn) -> list[dict[str, Any]]:
    """Return the result of an outer call that has no `on_resume`."""
    return [{"name": result.name, "status": result.status, "result": result.data} for result in turn.results]


def _is_json_data(value: Any) -> bool:
    if isinstance(value, dict):
        return all(type(key) is str and _is_json_data(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_json_data, value))
    return value is None or isinstance(value, str | int | float)
