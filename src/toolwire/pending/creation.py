"""Create the `StoredTurn` for a batch that has passed `check_call`."""

from time import time

from toolwire.calls import Suspension, ToolResult
from toolwire.dispatch.batch import Batch
from toolwire.dispatch.outcomes import create_error_result, create_result
from toolwire.dispatch.prepared import PreparedCall
from toolwire.pending.approval_request import request_decision, save_displayed_arguments
from toolwire.pending.bound_values import dump_bound_values
from toolwire.pending.flow import Flow
from toolwire.pending.grants import StoredGrant, find_grant, load_grants
from toolwire.pending.identity import identify_hooks
from toolwire.pending.loading import load_stored_info, load_stored_json
from toolwire.pending.masking import mask_sent_arguments
from toolwire.pending.nesting import StepScope
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.pending.saving import create_stored_call, dump_response, dump_stored_json, dump_user_json, save_result
from toolwire.pending.suspension import apply_suspension, serialize_suspension
from toolwire.pending.worker import TurnWorker
from toolwire.tools.tool import Tool


def create_stored_turn(worker: TurnWorker, batch: Batch, scope: StepScope | None) -> Flow[StoredTurn]:
    """Return the turn for `batch`, in which `worker` has claimed every call that may run now."""
    options, expires_in = batch.options, worker.repository.expires_in
    turn = StoredTurn(
        id=worker.turn_id,
        owner=options.owner,
        provider=batch.provider.name,
        response=dump_response(batch.provider, batch.response),
        created_at=time(),
        had_context=options.context is not None,
        calls=[],
        metadata=dump_user_json(options.metadata, "metadata"),
        conversation_id=options.conversation_id,
        key_expires_at=0 if options.key is None else time() + expires_in,
    )
    if scope is not None:
        scope.adopt(turn, worker.dispatcher.limits.max_nesting_depth)
    needs_approval = any(call.outcome == Suspension("approval") for call in batch.accepted_calls)
    grants = (yield from load_grants(worker.repository.store, turn)) if needs_approval else []

    follows_pending_call = False
    for entry in batch.calls:
        if isinstance(entry, PreparedCall):
            call = create_stored_call(create_result(entry, "pending"), turn.id)
            _mask_call(call, entry.tool)
            if not isinstance(entry.outcome, ToolResult):
                call.expires_at = min(turn.created_at + (entry.tool.expires_in or expires_in), entry.call.deadline)
                yield from _set_initial_state(worker, turn, call, entry, grants, follows_pending_call)
        else:
            call = create_stored_call(entry.outcome, turn.id)
            _mask_call(call, worker.dispatcher.find_tool(call.name))
        if isinstance(result := entry.outcome, ToolResult):
            result.stored = load_stored_info(turn, call)
            save_result(call, result, entry.tool if isinstance(entry, PreparedCall) else None)
            worker.add_result(call, result, is_published=batch.is_executed)
        turn.calls.append(call)
        follows_pending_call = follows_pending_call or call.state == "pending" or call.is_suspendable
    return turn


def _set_initial_state(
    worker: TurnWorker,
    turn: StoredTurn,
    call: StoredCall,
    prepared: PreparedCall,
    grants: list[StoredGrant],
    follows_pending_call: bool,
) -> Flow[None]:
    tool, limits = prepared.tool, worker.dispatcher.limits
    call.kind = tool.kind
    call.sequential = tool.sequential
    call.origin = tool.origin or ""
    call.guards = identify_hooks(worker.dispatcher, tool)
    call.is_suspendable = tool.suspendable
    call.is_replayable = tool.suspension_policy is not None and tool.suspension_policy.is_replayable
    call.idempotency_key = prepared.idempotency_key = prepared.idempotency_key or call.idempotency_key
    is_blocked = follows_pending_call and tool.sequential
    if is_blocked and tool.kind == "client":  # Handlers are not stored, so the front end has to answer it.
        prepared.outcome = Suspension("client")

    suspension = prepared.outcome
    try:
        if tool.bound_arguments:
            call.bound_arguments = dump_bound_values(prepared)
        if suspension is not None and not prepared.was_executed:
            assert isinstance(suspension, Suspension)
            call.reason = suspension.reason
            yield from request_decision(turn, call, prepared, limits)
        elif tool.suspendable:  # Each step must receive the same generated defaults.
            save_displayed_arguments(call, prepared, limits)
    except Exception as error:  # A user's validator may raise anything.
        call.reason = None
        prepared.outcome = create_error_result(prepared, error)
        return

    if prepared.was_executed:  # The tool is stored only because it has suspended.
        if fields := serialize_suspension(prepared, worker.repository.expires_in, limits):
            apply_suspension(call, fields)
        return
    if call.reason == "approval" and (grant := (yield from find_grant(grants, turn, call, tool))):
        call.decision = {"by": grant["by"], "at": time(), "reason": None, "grant": grant["id"]}
        prepared.outcome = None
    if prepared.outcome is None:
        call.state = "queued"
        worker.add_prepared_call(turn, call, prepared)
        if not is_blocked:
            worker.claims.claim(call)


def _mask_call(call: StoredCall, tool: Tool | None) -> None:
    if call.arguments is not None and tool is not None and tool.input.public_names is not None:
        call.masked_arguments = dump_stored_json(mask_sent_arguments(tool, load_stored_json(call.arguments)))
        call.repairs = [repair for repair in call.repairs if repair.partition(":")[0] in tool.input.public_names]
