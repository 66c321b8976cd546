"""The operations that change stored turns. Each is a flow, which serves sync and async callers."""

from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from time import time
from typing import Any
lazy import asyncio

from toolwire._utils.backoff import Backoff
from toolwire._utils.ids import generate_token
from toolwire._utils.log import log_decision
from toolwire.bus import ToolEvent
from toolwire.calls import Progress, ToolResult
from toolwire.dispatch.batch import Batch
from toolwire.dispatch.outcomes import create_result
from toolwire.dispatch.prepared import DispatchOptions, PreparedCall
from toolwire.dispatch.turn import Turn
from toolwire.errors import InvalidDecision, ToolwireError, UnknownCall
from toolwire.pending.approvers import get_decider
from toolwire.pending.coordinator import TurnCoordinator, apply_resolutions
from toolwire.pending.creation import create_stored_turn
from toolwire.pending.decisions import ANY_OWNER, Answer, Approve, Decision, Deny, Fail, Interrupt, Owner, Settlement
from toolwire.pending.flow import BlockingStep, Flow, FlowStep, arun_flow
from toolwire.pending.grants import save_grants
from toolwire.pending.loading import StoredResult, load_stored_json
from toolwire.pending.nesting import StepScope, get_step_scope
from toolwire.pending.record import StoredTurn, compute_turn_id, create_unknown_call_error, get_turn_id
from toolwire.pending.resolution import create_recorded_result
from toolwire.pending.saving import save_result
from toolwire.pending.settlement import SettlementPlan, plan_settlement, save_early_decision
from toolwire.pending.worker import TurnWorker
from toolwire.storage.base import Position, RowState

_MIN_POLL_INTERVAL = 0.02
_MAX_POLL_INTERVAL = 0.5
_PRUNE_PAGE_SIZE = 2_000
_LOG_STATUSES = {Approve: "approved", Deny: "denied", Answer: "answered", Interrupt: "interrupted", Fail: "failed"}
_EVICTED_TEXT = "This call has already been dispatched, and its result is no longer stored. Do not make it again."


class PendingCallManager(TurnCoordinator):
    """The turns in `repository`, operated on with the tools of one registry's `dispatcher`."""

    def find_turn(self, options: DispatchOptions) -> FlowStep[Turn | None]:
        """Return the turn that `options.owner` has stored under `options.key`, if any."""

        def load_if_stored() -> Flow[Turn | None]:
            scope = self._inherit_options(options)
            assert options.key is not None
            turn_id = compute_turn_id(options.owner, options.key)
            try:
                turn = yield from self.get_turn(turn_id, options.owner, True, options.context)
            except UnknownCall:
                return None
            if scope and scope.call.is_replayable:  # An earlier run of this step stored it, and was lost.
                scope.inner_turn_ids.append(turn.id)
            return turn

        return FlowStep(load_if_stored())

    def create_turn(self, batch: Batch) -> FlowStep[Turn]:
        """Store a checked `batch`, and execute its calls that are not suspended."""
        options = batch.options
        scope = self._inherit_options(options)
        turn_id = compute_turn_id(options.owner, generate_token() if options.key is None else options.key)
        worker = self.create_worker(turn_id, options.context, resume=True, concurrency=options.concurrency)
        worker.client_handlers = options.client_handlers

        def insert_turn() -> Flow[None]:
            turn = yield from create_stored_turn(worker, batch, scope)
            is_inserted = yield from worker.insert(turn)
            # A listener may have settled a call as soon as it was published.
            if not is_inserted or self.dispatcher.bus.has_tool_listeners:
                yield from worker.update()

        def run_worker() -> Flow[Turn]:
            try:
                return (yield from self.run_worker(worker, insert_turn()))
            except UnknownCall:
                if options.key is None:
                    raise
            # The id exists, yet the turn does not: it was evicted, and its key has not expired.
            results = [
                create_result(call, "unknown", _EVICTED_TEXT) if isinstance(call, PreparedCall) else call.outcome
                for call in batch.calls
            ]
            return Turn(batch.provider, batch.response, results, turn_id, False, options.metadata)

        return FlowStep(run_worker())

    def settle(
        self,
        call_ids: Iterable[str],
        decision: Decision,
        *,
        owner: Owner = None,
        by: str | None = None,
        context: Any = None,
        resume: bool = True,
    ) -> Flow[list[Turn]]:
        """Apply the decision to each call that has none yet, and return the distinct outermost turns.

        Every id is checked before the first write.
        """
        if isinstance(call_ids, str):
            raise TypeError("ids must be a list of ids, got str. Use settle for one id.")
        settlement = Settlement("", decision, owner, context, by)
        ids_by_turn: dict[str, list[str]] = {}
        for call_id in call_ids:
            ids_by_turn.setdefault(get_turn_id(call_id), []).append(call_id)
        plans = []
        for turn_id, ids in ids_by_turn.items():
            plans.append((yield from self._plan_settlement(turn_id, ids, settlement)))

        turns: dict[str, Turn] = {}
        workers: list[TurnWorker] = []
        try:
            for plan in plans:
                worker = self.create_worker(plan.turn.id, context, resume, dispatcher=plan.dispatcher)
                turn = yield from self.run_worker(worker, self._apply_plan(worker, plan, settlement))
                worker, turn = yield from self.refresh_outer_turns(worker, turn, resume)
                workers.append(worker)
                if turn.id not in turns or not turns[turn.id].just_finished:
                    turns[turn.id] = turn
        except GeneratorExit:
            raise
        except BaseException:
            for worker in workers:  # The caller will not receive their `just_finished`.
                yield from worker.abort()
            raise
        return list(turns.values())

    def get_turn(self, turn_id: str, owner: Owner, resume: bool, context: Any = None) -> Flow[Turn]:
        worker = self.create_worker(turn_id, context, resume)

        def read_turn(turn: StoredTurn) -> None:
            check_owner(turn, owner)
            worker.acknowledge_correction(turn)

        return (yield from self.run_nested(worker, worker.update(read_turn)))[1]

    def cancel(self, turn_id: str, owner: Owner) -> Flow[Turn]:
        """Close the calls that are not running. For the pending ones, this is recorded as the owner's decision."""
        check_owner((yield BlockingStep(partial(self.repository.get, turn_id))), owner)
        worker = self.create_worker(turn_id, None, resume=True)
        cancellation = self.cancel_calls(worker, None if owner is ANY_OWNER else owner)
        return (yield from self.run_nested(worker, cancellation))[1]

    def record_outcome(self, call_id: str, value: Any, error: str | None, owner: Owner, context: Any) -> Flow[Turn]:
        turn = yield BlockingStep(partial(self.repository.get, get_turn_id(call_id)))
        check_owner(turn, owner)
        dispatcher = self.select_dispatcher(turn, [turn.find_call(call_id)])
        result = yield from create_recorded_result(dispatcher, turn, turn.find_call(call_id), value, error)

        def replace_unknown_outcome(latest_turn: StoredTurn) -> None:
            call = latest_turn.find_call(call_id)
            if call.status != "unknown":
                raise InvalidDecision(f"Only an unknown outcome can be recorded, and this call is {call.status}.")
            save_result(call, result, dispatcher.find_tool(call.name))
            call.worker_id = None

        worker = self.create_worker(turn.id, context, resume=False)
        updated_turn = yield from self.run_worker(worker, worker.update(replace_unknown_outcome))
        return (yield from self.refresh_outer_turns(worker, updated_turn, resume=False))[1]

    def report_progress(self, call_id: str, progress: Progress, owner: Owner) -> Flow[None]:
        """Store and publish the `progress` of a job. A report on a job that has ended is ignored."""
        results: list[ToolResult] = []

        def save_progress(turn: StoredTurn) -> None:
            check_owner(turn, owner)
            ((index, step),) = turn.find_calls([call_id])
            call = turn.calls[index]
            is_starting = call.state == "running" and step == call.step + 1
            is_current = is_starting or (call.awaits_decision and call.reason == "job" and step == call.step)
            results[:] = [StoredResult(turn, call)] if is_current else []
            if is_current:
                call.progress = [step, *progress]

        yield BlockingStep(partial(self.repository.update, get_turn_id(call_id), save_progress))
        for result in results:
            self.dispatcher.bus.publish_event(ToolEvent("progress", result.owner, result, *progress))

    def prune(self, older_than: float | timedelta) -> Flow[int]:
        """Persist and publish every timeout, release the turns whose outer call is done, and then delete."""
        if isinstance(older_than, timedelta):
            older_than = older_than.total_seconds()
        closed_before = time() - max(older_than, 0)
        states: tuple[RowState, ...] = ("open", "unknown", "held")
        for state in states:
            position: Position | None = (0.0, "")
            while position:
                find_page = partial(self.repository.find, state, ANY_OWNER, after=position, limit=_PRUNE_PAGE_SIZE)
                turns, position = yield BlockingStep(find_page)
                for turn in turns:
                    if state != "open" or turn.has_unknown_outcome or turn.needs_refresh(time()):
                        yield from self.refresh_turn(turn.id)
        deleted_count: int = yield BlockingStep(partial(self.repository.store.prune, closed_before))
        return deleted_count

    async def wait(self, turn_id: str, owner: Owner, timeout: float | None, context: Any) -> Turn:
        """Return the turn once it is finished. Polling detects expiry and the writes of other processes."""
        loop = asyncio.get_running_loop()
        wakeup = asyncio.Event()
        unsubscribe = self.repository.finished_turns.subscribe(turn_id, lambda _: loop.call_soon_threadsafe(wakeup.set))
        deadline = loop.time() + (float("inf") if timeout is None else timeout)
        backoff = Backoff(_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL)
        try:
            while True:
                # The timeout never interrupts a read, which could be the one that claims `just_finished`.
                turn = await arun_flow(self.get_turn(turn_id, owner, True, context))
                if turn.finished:
                    return turn
                if loop.time() >= deadline:
                    raise TimeoutError(f"The turn still had open calls after {timeout} s.")
                timer = loop.call_later(min(backoff.increase(), deadline - loop.time()), wakeup.set)
                await wakeup.wait()
                timer.cancel()
                wakeup.clear()
        finally:
            unsubscribe()

    def _inherit_options(self, options: DispatchOptions) -> StepScope | None:
        """Inside a step, fill in the `options` that were omitted from the outer turn, and return the step's scope."""
        scope = get_step_scope(self.repository.store)
        if scope is not None and options.owner in (None, scope.turn.owner):
            options.owner = scope.turn.owner
            options.conversation_id = options.conversation_id or scope.turn.conversation_id
            if options.metadata is None:
                options.metadata = load_stored_json(scope.turn.metadata)
        return scope

    def _plan_settlement(self, turn_id: str, call_ids: list[str], settlement: Settlement) -> Flow[SettlementPlan]:
        """Plan on the cached turn, and read the stored one only if the result could be an effect of staleness."""
        expires_in = self.repository.expires_in
        read_turn = BlockingStep(partial(self.repository.get, turn_id))
        if cached_turn := self.repository.get_cached(turn_id):
            try:
                plan = yield from plan_settlement(self.dispatcher, cached_turn, call_ids, settlement, expires_in)
                if len(plan.resolutions) == len(call_ids):
                    return plan
            except ToolwireError:
                if (yield read_turn).write_tokens == cached_turn.write_tokens:
                    raise
        turn = yield read_turn
        if turn.is_held:  # If its outer call has ended, this cancels it.
            turn = ((yield from self.refresh_turn(turn_id)) or turn).copy()
        dispatcher = self.select_dispatcher(turn, [turn.calls[index] for index, _ in turn.find_calls(call_ids)])
        return (yield from plan_settlement(dispatcher, turn, call_ids, settlement, expires_in))

    def _apply_plan(self, worker: TurnWorker, plan: SettlementPlan, settlement: Settlement) -> Flow[None]:
        def save_unscheduled_decisions(turn: StoredTurn) -> None:
            for index, (step, decision) in plan.early_decisions.items():
                save_early_decision(turn.calls[index], step, decision)
            for index, result in plan.late_results.items():
                if (call := turn.calls[index]).is_expired_job:
                    save_result(call, result, plan.dispatcher.find_tool(call.name))
                    turn.is_corrected |= turn.resumed_by is not None

        applied_indexes = yield from apply_resolutions(
            worker, plan.turn, plan.resolutions, plan.unblocked_calls, save_unscheduled_decisions
        )
        status = next((status for cls, status in _LOG_STATUSES.items() if isinstance(settlement.decision, cls)), "")
        turn, decider = plan.turn, get_decider(settlement)
        for index in applied_indexes:
            call = plan.resolutions[index].call
            if call.id == turn.calls[index].id:  # Otherwise the call has a new approval request, and no decision.
                log_decision(call.name, call.wire_call["id"], status, time() - turn.created_at, turn.owner, decider)
        if grants := [plan.grants[index] for index in applied_indexes if index in plan.grants]:
            yield BlockingStep(partial(save_grants, self.repository.store, turn.owner, grants))


def check_owner(turn: StoredTurn, owner: Owner) -> None:
    if owner is not ANY_OWNER and turn.owner != owner:
        raise create_unknown_call_error()
