"""Execute one step of a claimed call: its function, or its `on_resume`."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from toolwire.calls import Suspension
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.dispatch.prepared import PreparedCall
from toolwire.errors import StoreError, ToolError, UnknownCall
from toolwire.pending.flow import BlockingStep, DualStep, Flow
from toolwire.pending.identity import list_added_guards
from toolwire.pending.loading import load_stored_json
from toolwire.pending.nesting import StepScope, current_scope
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.pending.repository import TurnRepository
from toolwire.pending.revalidation import run_guards
from toolwire.pending.suspension import reject_suspension, serialize_suspension


@dataclass(slots=True, eq=False)
class CallStep:
    prepared: PreparedCall
    call: StoredCall
    """The stored call as it was when it was prepared."""
    is_due: bool = False
    """Whether the scheduler has reached it."""
    is_finished: bool = False
    is_saved: bool = False
    suspension_fields: dict[str, Any] | None = None
    inner_turn_ids: list[str] = field(default_factory=list)


def execute_step(dispatcher: Dispatcher, repository: TurnRepository, turn: StoredTurn, step: CallStep) -> Flow[None]:
    """Give `step.prepared` its outcome, unless the scheduler already has."""
    prepared, call = step.prepared, step.call
    if call.masked_arguments is not None:  # Results and events have `arguments`. The function has `input`.
        prepared.arguments = load_stored_json(call.masked_arguments)
    # Nobody has approved this call, so it must pass the guards that were added while it was queued.
    is_unapproved = prepared.outcome is None and call.reason is None
    if is_unapproved and (guards := list_added_guards(dispatcher, prepared.tool, call)):
        prepared.outcome = yield from run_guards(dispatcher, prepared, guards)
    if prepared.outcome is not None:
        return
    scope = StepScope(turn, call, step.inner_turn_ids)
    if call.is_suspendable:
        yield from _execute_in_scope(dispatcher, repository, prepared, scope)
    else:
        yield DualStep(partial(dispatcher.execute_call, prepared), partial(dispatcher.aexecute_call, prepared))
    if not isinstance(prepared.outcome, Suspension):
        if call.is_replayable and isinstance(store_error := getattr(prepared.outcome, "error", None), StoreError):
            raise store_error  # This releases the step, so that the next reader replays it.
        return

    fields = serialize_suspension(prepared, repository.expires_in, dispatcher.limits)
    inner_turn_id = fields and fields["inner_turn_id"]
    # A program's step also lists the turns that it found by key, which its unstored first step may have stored.
    if inner_turn_id and (call.is_replayable or inner_turn_id not in (*call.inner_turn_ids, *step.inner_turn_ids)):
        try:  # It was dispatched before the step, or on a thread that lacked its context variables.
            adopt = partial(_adopt_turn, scope, dispatcher.limits.max_nesting_depth)
            yield BlockingStep(partial(repository.update, inner_turn_id, adopt))
        except (UnknownCall, ToolError) as error:
            error.add_note("suspend_for_turn takes a turn of its own, from a registry that has the same store=.")
            reject_suspension(prepared, error)
            fields = None
    step.suspension_fields = fields
    if fields is None:
        yield BlockingStep(partial(dispatcher.process_result, prepared.outcome, turn.owner))


def _execute_in_scope(
    dispatcher: Dispatcher, repository: TurnRepository, prepared: PreparedCall, scope: StepScope
) -> Flow[None]:
    def execute() -> None:
        with current_scope.set((repository.store, scope)):
            dispatcher.execute_call(prepared)

    async def aexecute() -> None:
        with current_scope.set((repository.store, scope)):
            await dispatcher.aexecute_call(prepared)

    prepared.pending_id = scope.call.get_step_id(scope.call.step + 1)
    try:
        yield DualStep(execute, aexecute)
    finally:
        scope.is_open = False


def _adopt_turn(scope: StepScope, max_depth: int, inner_turn: StoredTurn) -> None:
    if inner_turn.outer_call_id not in (None, scope.call.id) or inner_turn.id in (scope.turn.id, scope.turn.root_id):
        raise ToolError("The turn belongs to another call.")
    scope.adopt(inner_turn, max_depth)
