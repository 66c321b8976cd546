"""Run workers over a tree of turns: resume the calls that no longer wait, and cancel the turns that nothing awaits.

Every reader of a turn does this, so whatever a dead worker left between two steps is continued by the next one.
"""

from contextlib import suppress
from functools import partial
from time import time
from typing import Any

from toolwire._utils.log import log_decision, log_failure
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.dispatch.prepared import PreparedCall
from toolwire.dispatch.turn import Turn
from toolwire.errors import NotRunnable, StoreError, UnknownCall
from toolwire.pending.flow import BlockingStep, Flow, run_flow
from toolwire.pending.grants import delete_grants, get_scope_id
from toolwire.pending.nesting import select_dispatcher
from toolwire.pending.record import StoredCall, StoredTurn, get_turn_id
from toolwire.pending.repository import TurnRepository, TurnUpdate
from toolwire.pending.resolution import Resolution, resolve_resumption
from toolwire.pending.settlement import prepare_unblocked_calls
from toolwire.pending.worker import TurnWorker

_INNER_TURN_LOST_TEXT = "The tool started, and the record of its calls is lost. It may or may not have taken effect."


class TurnCoordinator:
    def __init__(self, repository: TurnRepository, dispatcher: Dispatcher, concurrency: int | None) -> None:
        self.repository = repository
        self.dispatcher = dispatcher
        self._concurrency = concurrency

    def create_worker(
        self,
        turn_id: str,
        context: Any,
        resume: bool,
        *,
        dispatcher: Dispatcher | None = None,
        concurrency: int | None = None,
    ) -> TurnWorker:
        return TurnWorker(
            self.repository,
            dispatcher or self.dispatcher,
            turn_id,
            context,
            resume,
            concurrency or self._concurrency,
            lambda: run_flow(self._release_turn(turn_id)),
        )

    def select_dispatcher(self, turn: StoredTurn, calls: list[StoredCall]) -> Dispatcher:
        """Return the dispatcher for `calls`. Those of an inner `turn` may have come from another registry."""
        if turn.outer_call_id is None:
            return self.dispatcher
        return select_dispatcher(self.dispatcher, self.repository.store, calls)

    def run_worker(self, worker: TurnWorker, first_update: Flow[object] | None = None) -> Flow[Turn]:
        """Run `worker` on its turn and on the inner turns that it waits for."""
        return worker.run(first_update or worker.update(), self._resume_calls)

    def run_nested(self, worker: TurnWorker, first_update: Flow[object]) -> Flow[tuple[TurnWorker, Turn]]:
        """As `run_worker`, and then refresh the outer turns. Returns the state of the worker's own turn."""
        turn = yield from self.run_worker(worker, first_update)
        if worker.turn.is_held and not worker.is_outermost(worker.turn):
            yield from self.refresh_outer_turns(worker, turn, resume=False)
            worker = self.create_worker(worker.turn_id, worker.context, resume=False)
            turn = yield from self.run_worker(worker)
        return worker, turn

    def refresh_turn(self, turn_id: str) -> Flow[StoredTurn | None]:
        """Bring a turn up to date, and return it. Returns None if it has been pruned."""
        worker = self.create_worker(turn_id, None, resume=False)
        try:
            worker, _ = yield from self.run_nested(worker, worker.update())
        except UnknownCall:
            return None
        return worker.turn

    def refresh_outer_turns(self, worker: TurnWorker, turn: Turn, resume: bool) -> Flow[tuple[TurnWorker, Turn]]:
        """Run a worker on each turn around that of `worker`, and return the outermost worker and turn."""
        while (outer_call_id := worker.turn.outer_call_id) and not worker.is_outermost(worker.turn):
            outer_worker = self.create_worker(get_turn_id(outer_call_id), worker.context, resume)
            try:
                outer_turn = yield from self.run_worker(outer_worker)
                is_orphan = outer_worker.turn.find_call(outer_call_id).state == "done"
            except UnknownCall:  # The outer turn has been pruned.
                yield from self._release_turn(worker.turn_id)
                break
            if is_orphan and worker.turn.is_held:
                yield from self._release_turn(worker.turn_id)
            worker, turn = outer_worker, outer_turn
        return worker, turn

    def cancel_calls(self, worker: TurnWorker, by: str | None, is_release: bool = False) -> Flow[None]:
        """Cancel the calls that are pending or queued. A job counts as running, as does a call that waits for one."""
        turn = yield BlockingStep(partial(self.repository.get, worker.turn_id))
        retained_ids = set()
        for call in turn.calls:
            if call.inner_turn_id and not is_release and (yield BlockingStep(partial(self._waits_for_job, call))):
                retained_ids.add(call.id)
                inner_worker = self.create_worker(call.inner_turn_id, None, resume=False)
                yield from self.run_worker(inner_worker, self.cancel_calls(inner_worker, by))
        decided_calls: list[StoredCall] = []

        def close_calls(latest_turn: StoredTurn) -> None:
            decided_calls.clear()
            for call in latest_turn.calls:
                if call.state not in ("pending", "queued") or call.is_running_job or call.id in retained_ids:
                    continue
                if call.awaits_decision:
                    call.record_decision(by, None, time())
                    decided_calls.append(call)
                call.cancel()
            latest_turn.is_held &= not is_release

        yield from worker.update(close_calls, use_cache=True)
        for call in decided_calls:
            log_decision(call.name, call.wire_call["id"], "cancelled", time() - turn.created_at, turn.owner, by)

    def _waits_for_job(self, call: StoredCall) -> bool:
        if call.state == "pending" and call.inner_turn_id:
            with suppress(UnknownCall):
                return any(map(self._waits_for_job, self.repository.get(call.inner_turn_id).calls))
        return call.is_running_job

    def _release_turn(self, turn_id: str) -> Flow[None]:
        """Cancel an inner turn that no call will wait for, and let it be pruned."""
        worker = self.create_worker(turn_id, None, resume=False)
        with suppress(UnknownCall):
            yield from self.run_worker(worker, self.cancel_calls(worker, None, is_release=True))

    def _resume_calls(self, worker: TurnWorker) -> Flow[bool]:
        """Release the inner turns of finished calls, and resume each call that can be. Returns whether one was."""
        while worker.finished_outer_calls:
            call = worker.finished_outer_calls.pop()
            for turn_id in call.inner_turn_ids:
                yield from self._release_turn(turn_id)
            if call.is_replayable and call.step and (scope_id := get_scope_id(worker.turn.owner, None, call.id)):
                yield BlockingStep(partial(delete_grants, self.repository.store, scope_id))

        turn = worker.turn
        for index, call in enumerate(turn.calls):
            if not call.may_be_resumable:
                continue
            if turn.outer_call_id or call.inner_turn_id or call.is_replayable:
                worker.dispatcher = select_dispatcher(self.dispatcher, self.repository.store, [call])
            with suppress(NotRunnable):  # It is left to a reader that has the tool and the context.
                if resolution := (yield from self._resolve_resumption(worker, call)):
                    resolutions = {index: resolution}
                    unblocked = yield from prepare_unblocked_calls(worker.dispatcher, turn, resolutions, worker.context)
                    yield from apply_resolutions(worker, turn, resolutions, unblocked)
                    return True
        return False

    def _resolve_resumption(self, worker: TurnWorker, call: StoredCall) -> Flow[Resolution | None]:
        inner_turn = None
        if call.inner_turn_id is not None:
            inner_worker = self.create_worker(call.inner_turn_id, worker.context, resume=False)
            try:
                inner_turn = yield from self.run_worker(inner_worker)
            except UnknownCall:
                (call := call.copy()).close("unknown", _INNER_TURN_LOST_TEXT)
                return Resolution(call)
            worker.inner_pending_calls[call.id] = inner_turn.pending
            if not inner_turn.finished or (call.is_replayable and inner_worker.turn.has_unknown_outcome):
                return None
            inner_turn.just_finished = True  # The outer call is the one caller that resumes it.
        try:
            return (yield from resolve_resumption(worker.dispatcher, worker.turn, call, worker.context, inner_turn))
        except NotRunnable, StoreError:
            raise
        except Exception as error:  # A user's validator may raise anything.
            if call.received_decision is None:
                raise NotRunnable(f"The call to {call.name!r} cannot be resumed.") from error
            log_failure(error, "A stored answer to tool %r is invalid, so the call is pending again", call.name)
            (call := call.copy()).received_decision = None
            return Resolution(call)


def apply_resolutions(
    worker: TurnWorker,
    turn: StoredTurn,
    resolutions: dict[int, Resolution],
    unblocked_calls: dict[int, PreparedCall],
    update: TurnUpdate | None = None,
) -> Flow[list[int]]:
    """In one write, replace each call that is still as it was in `turn`. Returns the indexes of those calls."""
    applied_indexes: list[int] = []

    def replace_calls(latest_turn: StoredTurn) -> None:
        applied_indexes[:] = [
            index for index in resolutions if latest_turn.calls[index].is_same_request(turn.calls[index])
        ]
        for index in applied_indexes:
            call, result, prepared = resolutions[index]
            latest_turn.calls[index] = call = call.copy()
            if result is not None:
                worker.add_result(call, result)
            elif prepared is not None:
                worker.add_prepared_call(turn, call, prepared)
        if update:
            update(latest_turn)

    for index, prepared in unblocked_calls.items():
        worker.add_prepared_call(turn, turn.calls[index], prepared)
    yield from worker.update(replace_calls, use_cache=True)
    return applied_indexes
