"""Execute the claimed calls of one stored turn, and write their outcomes, on behalf of one caller."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from threading import Lock
from time import monotonic, sleep, time
from typing import Any

from toolwire._utils.log import log_failure
from toolwire.calls import PendingCall, ToolResult
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.dispatch.prepared import ClientHandlers, PreparedCall
from toolwire.dispatch.result_budget import plan_truncation
from toolwire.dispatch.scheduling import arun_in_order, run_in_order
from toolwire.dispatch.turn import Turn, attach_turn
from toolwire.errors import NotRunnable, StoreError, UnknownCall
from toolwire.pending.claims import Claims
from toolwire.pending.flow import IS_ASYNC, BlockingStep, DualStep, Flow, arun_flow, run_flow
from toolwire.pending.loading import StoredResult, load_stored_info, load_turn
from toolwire.pending.nesting import get_step_scope
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.pending.repository import TurnRepository, TurnUpdate, UpdateResult
from toolwire.pending.resolution import prepend_edit_note
from toolwire.pending.revalidation import prepare_queued_call
from toolwire.pending.steps import CallStep, execute_step
from toolwire.storage.base import StoreFull

_SAVE_TIMEOUT = 60
_SAVE_RETRY_INTERVAL = 0.2
_RELEASE_TIMEOUT = 3_600
_QUICK_CALL_SECONDS = 0.02


class TurnWorker:
    """However a worker ends, it releases the calls that it claimed and did not start.

    Args:
        repository: Holds the turn.
        dispatcher: Executes the calls.
        turn_id: The turn's id.
        context: The `context=` for the calls that it executes.
        resume: Whether the caller would resume the conversation, and so may receive `just_finished`.
        concurrency: How many calls may run at a time.
        cancel_turn: Cancels the turn. Its pending results get it, for a `CallPending` that escapes from a tool.
    """

    def __init__(
        self,
        repository: TurnRepository,
        dispatcher: Dispatcher,
        turn_id: str,
        context: Any,
        resume: bool,
        concurrency: int | None,
        cancel_turn: Callable[[], object],
    ) -> None:
        self.repository = repository
        self.dispatcher = dispatcher
        self.turn_id = turn_id
        self.context = context
        self.client_handlers: ClientHandlers | None = None
        """Those of the dispatch that this worker serves, for the calls of a program that it resumes."""
        self.finished_outer_calls: list[StoredCall] = []
        """The calls with inner turns that this worker has closed."""
        self.inner_pending_calls: dict[str, list[PendingCall]] = {}
        """By the id of a call that waits for an inner turn."""
        self._resume = resume
        self._concurrency = concurrency
        self._cancel_turn = cancel_turn
        self._scope = get_step_scope(repository.store)
        self.claims = Claims(repository.create_lease())
        self._id = self.claims.worker_id
        self._turn: StoredTurn | None = None
        self._published_ids: set[str] = set()
        self._written_at = 0.0
        self._was_corrected = False
        self._may_have_written = False
        self._is_aborted = False
        self._write_lock = Lock()

    @property
    def turn(self) -> StoredTurn:
        """The turn as this worker last read or wrote it."""
        assert self._turn is not None
        return self._turn

    def run(self, first_update: Flow[object], resume_calls: Callable[[TurnWorker], Flow[bool]]) -> Flow[Turn]:
        """Run `first_update`, and then execute claimed calls and `resume_calls` until neither makes progress."""
        try:
            is_async = yield IS_ASYNC
            self.claims.max_started_count = self._concurrency or (float("inf") if is_async else 1)
            yield from first_update
            while (yield from self._execute_claimed_calls()) or (yield from resume_calls(self)):
                pass
        except GeneratorExit, StoreFull:
            raise
        except BaseException as error:
            yield from self.abort()
            if self._turn and not isinstance(error, Exception):
                attach_turn(error, self._load_turn())
            raise
        finally:
            self.claims.lease.stop_renewal()
        turn = self._load_turn()
        if truncate := plan_truncation(self.dispatcher, turn.results, self.turn.owner):
            yield BlockingStep(truncate)
        return turn

    def abort(self) -> Flow[None]:
        """Save what has started, and release the other claims and the right to resume."""
        self._is_aborted = True
        yield BlockingStep(self._release)

    def insert(self, turn: StoredTurn) -> Flow[bool]:
        """Store a new `turn`. Returns False if another caller with the same key came first."""

        def insert_turn() -> UpdateResult | None:
            with self._write_lock:
                if self._is_aborted:
                    return None
                self._claim_ready_calls(turn)
                self._may_have_written = True
                result = self.repository.insert(turn)
                if result:
                    self._set_turn(result.turn)
                return result

        result = yield BlockingStep(insert_turn)
        if result is not None:
            self._publish(result)
        return result is not None

    def update(
        self,
        update: TurnUpdate | None = None,
        *,
        use_cache: bool = False,
        timeout: float = 0,
        step: CallStep | None = None,
    ) -> Flow[None]:
        """Apply timeouts and `update` to the stored turn, and claim the calls that this unblocks.

        Args:
            update: The change, if any.
            use_cache: As for `TurnRepository.update`.
            timeout: Seconds for which to retry while the store fails.
            step: The step to save. The write is skipped if a concurrent one has already saved it.
        """

        def update_and_claim(turn: StoredTurn) -> None:
            if self._is_aborted:  # The write was still queued when its caller was cancelled.
                return
            self.claims.extend_leases(turn)
            turn.apply_timeouts(time())
            if update:
                update(turn)
            self._claim_ready_calls(turn)
            self._may_have_written = True

        def write_with_retries() -> UpdateResult:
            self.repository.retries.run_now(self._retry_key_prefix)
            deadline = monotonic() + timeout
            while True:
                try:
                    with self._write_lock:
                        if step and step.is_saved:
                            return UpdateResult(self.turn, [])
                        return self._write(update_and_claim, use_cache=use_cache)
                except StoreError:
                    if self._is_aborted or monotonic() >= deadline:
                        raise
                    sleep(_SAVE_RETRY_INTERVAL)

        self._publish((yield BlockingStep(write_with_retries)))

    def add_prepared_call(self, turn: StoredTurn, call: StoredCall, prepared: PreparedCall) -> None:
        """Execute `prepared` if this worker claims `call`, instead of validating the call again."""
        prepared.stored = load_stored_info(turn, call)
        if call.is_replayable:
            prepared.options.client_handlers, prepared.options.concurrency = self.client_handlers, self._concurrency
        self.claims.steps[call.id, call.step] = CallStep(prepared, call.copy())

    def add_result(self, call: StoredCall, result: ToolResult, *, is_published: bool = False) -> None:
        """Record that this worker gave `call` its `result` without claiming it."""
        call.worker_id = self._id
        self.claims.results[call.id] = result
        if is_published:
            self._published_ids.add(call.id)

    def acknowledge_correction(self, turn: StoredTurn) -> None:
        """Stop listing a corrected `turn`, which this caller is about to receive."""
        self._was_corrected = turn.is_corrected
        turn.is_corrected = turn.is_corrected and not self._resume

    def is_outermost(self, turn: StoredTurn) -> bool:
        """Return whether `turn` has no outer call, or the caller is a step of that call."""
        scope = self._scope
        return turn.outer_call_id is None or (
            scope is not None and scope.is_open and scope.call.id == turn.outer_call_id
        )

    # Execution

    def _execute_claimed_calls(self) -> Flow[bool]:
        claimed_calls = self.turn.list_claimed_calls(self._id)
        unprepared_ids = []
        for call in claimed_calls:
            if not (yield from self._try_prepare(call)):
                unprepared_ids.append(call.id)
        if unprepared_ids:
            yield from self.update(partial(self.claims.release_claims, unprepared_ids), use_cache=True)
        elif claimed_calls:
            indexes = {call.id: index for index, call in enumerate(self.turn.calls)}
            claimed_steps = [self.claims.steps[call.id, call.step] for call in claimed_calls]
            steps = {step.prepared: step for step in claimed_steps}

            def execute(prepared: PreparedCall) -> Flow[None]:
                return self._execute(steps[prepared], indexes[steps[prepared].call.id])

            yield DualStep(
                partial(run_in_order, list(steps), lambda call: run_flow(execute(call)), self._concurrency),
                partial(arun_in_order, list(steps), lambda call: arun_flow(execute(call)), self._concurrency),
            )
        return bool(claimed_calls)

    def _try_prepare(self, call: StoredCall) -> Flow[bool]:
        step = self.claims.steps.get((call.id, call.step))
        if step and (step.call.arguments, step.call.received_decision) == (call.arguments, call.received_decision):
            return True
        if call.reason in (None, "approval"):  # A resumption is prepared before it is queued.
            with suppress(NotRunnable):
                prepared = yield from prepare_queued_call(self.dispatcher, self.turn, call, self.context)
                self.add_prepared_call(self.turn, call, prepared)
                return True
        return False

    def _execute(self, step: CallStep, index: int) -> Flow[None]:
        step.is_due = True
        if self.turn.calls[index].is_reserved:
            yield from self.update(self.claims.apply_outcomes, use_cache=True)
        call = self.turn.calls[index]
        if not self.claims.awaits_outcome(call):
            return
        yield from execute_step(self.dispatcher, self.repository, self.turn, step)
        if isinstance(result := step.prepared.outcome, ToolResult):
            prepend_edit_note(self.turn, call, result)
            self.claims.results[call.id] = result
        step.is_finished = True

        is_quick = monotonic() - self._written_at < _QUICK_CALL_SECONDS
        self.claims.are_calls_quick = is_quick and self.claims.max_started_count == 1
        next_call = next(filter(self.claims.is_claimed, self.turn.calls[index + 1 :]), None)
        if self.claims.are_calls_quick and next_call and not next_call.is_reserved:
            return  # The write after that call saves this one too.
        try:
            yield from self.update(self.claims.apply_outcomes, use_cache=True, timeout=_SAVE_TIMEOUT, step=step)
        except StoreError as error:
            message = f"Tool {step.call.name!r} ran, but its result is not recorded yet. {error}"
            raise StoreError(message, self.claims.results.get(step.call.id)) from error

    # Store access

    def _claim_ready_calls(self, turn: StoredTurn) -> None:
        """Claim the unblocked calls. If the turn is finished, claim the right to resume it."""
        self.claims.claim_ready_calls(turn)
        if self._resume and turn.resumed_by is None and turn.finished and self.is_outermost(turn):
            turn.resumed_by = self._id

    def _write(self, update: TurnUpdate, *, use_cache: bool = False, force_write: bool = False) -> UpdateResult:
        """The caller holds `_write_lock`."""
        self.claims.applied_steps = []
        result = self.repository.update(self.turn_id, update, use_cache=use_cache, force_write=force_write)
        for step in self.claims.applied_steps:
            step.is_saved = True
        self._set_turn(result.turn)
        return result

    def _set_turn(self, turn: StoredTurn) -> None:
        self._turn = turn
        self._written_at = monotonic()
        if not self._is_aborted and any(map(self.claims.is_claimed, turn.calls)):
            self.claims.lease.start_renewal(partial(self.repository.update, self.turn_id, self.claims.extend_leases))

    @property
    def _retry_key_prefix(self) -> str:
        return f"{self.turn_id} "

    def _release(self) -> None:
        """Write `Claims.save_and_release`. If the store fails, this is retried in the background."""
        with self._write_lock:
            if not self._may_have_written:
                return
        retries = self.repository.retries
        retry_key = self._retry_key_prefix + self._id
        deadline = monotonic() + _RELEASE_TIMEOUT

        def try_release() -> None:
            try:
                with suppress(UnknownCall):  # The turn was never stored.
                    with self._write_lock:
                        result = self._write(self.claims.save_and_release, force_write=True)
                    self._publish(result)
            except Exception as error:
                if monotonic() < deadline:
                    return
                log_failure(error, "The stored turn %s could not be updated, and is left as it is", self.turn_id)
            retries.stop(retry_key)

        retries.start(retry_key, try_release)
        retries.run_now(retry_key)

    # Results

    def _publish(self, update: UpdateResult) -> None:
        for call in update.calls_to_publish:
            if call.state == "done" and (call.inner_turn_ids or call.is_replayable):
                self.finished_outer_calls.append(call)
            if call.id not in self._published_ids:
                self.dispatcher.publish_result(self._get_result(update.turn, call), update.turn.owner)
        if update.calls_to_publish and update.turn.finished:
            self.repository.finished_turns.publish(self.turn_id, None)

    def _load_turn(self) -> Turn:
        turn = self.turn
        loaded = load_turn(turn, [self._get_result(turn, call) for call in turn.calls], turn.resumed_by == self._id)
        loaded.corrected |= self._was_corrected
        return loaded

    def _get_result(self, turn: StoredTurn, call: StoredCall) -> ToolResult:
        result = self.claims.results.get(call.id)
        if result and call.worker_id == self._id and (result.status, result.text) == (call.status, call.text):
            return result
        return StoredResult(turn, call, self.inner_pending_calls.get(call.id, []), self._cancel_turn)
