"""Apply the pipeline to the calls of one turn: check them all, then either execute them or store the turn."""

from collections.abc import Callable
from typing import Any, Protocol

from toolwire._utils.log import log_call
from toolwire.calls import Suspension, ToolCall, ToolResult
from toolwire.dispatch.batch import Batch, RejectedCall, needs_store, wrap_calls
from toolwire.dispatch.dispatcher import Dispatcher
from toolwire.dispatch.outcomes import create_error_result, create_interrupted_result
from toolwire.dispatch.prepared import DispatchOptions, PreparedCall
from toolwire.dispatch.turn import Turn, attach_turn
from toolwire.errors import ApprovalRequired, ProviderError
from toolwire.tools.options import check_positive_int
lazy from toolwire._utils.concurrency import run_blocking
lazy from toolwire.dispatch.other_calls import add_other_calls, read_other_call
lazy from toolwire.dispatch.result_budget import plan_truncation
lazy from toolwire.dispatch.scheduling import arun_in_order, run_in_order
lazy from toolwire.providers import ParsedResponse, Provider, parse_response
lazy from toolwire.schema import Schema

NEUTRAL_FORMAT = "mcp"
"""The wire format of results for calls that came from no model API."""

_TOO_MANY_CALLS_TEXT = "Not run: a turn may hold at most {} calls. Make this call again in a later turn."


class StoredOperation[T](Protocol):
    """An operation on the store, to run from sync or async code."""

    def run(self) -> T: ...

    async def arun(self) -> T: ...


class TurnStorage(Protocol):
    """Persists the turns whose calls must run at most once."""

    def find_turn(self, options: DispatchOptions) -> StoredOperation[Turn | None]:
        """Return the turn that `options.owner` has stored under `options.key`, if any."""

    def create_turn(self, batch: Batch) -> StoredOperation[Turn]:
        """Store a checked `batch`, and execute its calls that are not suspended."""


class TurnRunner:
    """Runs turns and single calls on `dispatcher`. `get_storage` is a function so that it is imported on first use."""

    def __init__(
        self, dispatcher: Dispatcher, get_storage: Callable[[], TurnStorage], concurrency: int | None, text_calls: bool
    ) -> None:
        self.dispatcher = dispatcher
        self.get_storage = get_storage
        self.concurrency = concurrency
        self.text_calls = text_calls

    def _find_schema(self, name: str) -> Schema | None:
        tool = self.dispatcher.toolset.find(name)
        return tool.input.schema if tool else None

    def parse_response(self, provider: Provider, response: Any) -> ParsedResponse:
        dispatcher = self.dispatcher
        find_schema = self._find_schema if self.text_calls else None
        parsed = parse_response(provider, response, dispatcher.limits, True, dispatcher.repair, find_schema)
        if parsed.has_other_calls:
            add_other_calls(dispatcher.toolset, provider, parsed)
        return parsed

    def parse_other_call(self, provider: Provider, block: Any, error: ProviderError) -> ToolCall:
        """Parse a `block` that `provider.read_call` rejected with `error`, or raise that error."""
        call = read_other_call(self.dispatcher.toolset, provider, block)
        if call is None:
            raise error
        return call

    # A single call

    def run_call(self, call: ToolCall, provider: Provider, options: DispatchOptions) -> ToolResult:
        dispatcher = self.dispatcher
        prepared = dispatcher.prepare_call(call, provider, options)
        outcome: Any = prepared
        if type(prepared) is PreparedCall:
            if prepared.needs_check:
                prepared.outcome = dispatcher.check_call(prepared)
                if needs_store(prepared):
                    return self._store_call(prepared, provider).run().results[0]
            outcome = prepared.outcome or dispatcher.execute_call(prepared)
            if type(outcome) is Suspension:
                return self._store_call(prepared, provider).run().results[0]
        return dispatcher.publish_result(outcome, options.owner, options.is_direct)

    async def arun_call(self, call: ToolCall, provider: Provider, options: DispatchOptions) -> ToolResult:
        dispatcher = self.dispatcher
        prepared = dispatcher.prepare_call(call, provider, options)
        outcome: Any = prepared
        if type(prepared) is PreparedCall:
            if prepared.needs_check:
                prepared.outcome = await dispatcher.acheck_call(prepared)
                if needs_store(prepared):
                    return (await self._store_call(prepared, provider).arun()).results[0]
            outcome = prepared.outcome or await dispatcher.aexecute_call(prepared)
            if type(outcome) is Suspension:
                return (await self._store_call(prepared, provider).arun()).results[0]
        return dispatcher.publish_result(outcome, options.owner, options.is_direct)

    def _store_call(self, prepared: PreparedCall, provider: Provider) -> StoredOperation[Turn]:
        options = prepared.options
        if options.is_direct and isinstance(prepared.outcome, Suspension) and not prepared.was_executed:
            error = ApprovalRequired(
                f"Calls to the {prepared.tool.kind} tool {prepared.name!r} have to wait. Use dispatch_all, then settle."
            )
            log_call(create_error_result(prepared, error, is_direct=True), options.owner)
            raise error
        batch = Batch(provider, wrap_calls([prepared.call]), options, [prepared], [prepared], must_be_stored=True)
        return self.get_storage().create_turn(batch)

    # A turn

    def run_turn(self, provider: Provider, response: ParsedResponse, options: DispatchOptions) -> Turn:
        if options.key is not None and (turn := self.get_storage().find_turn(options).run()):
            return turn
        batch = self.prepare_batch(provider, response, options, 0)
        return self.run_batch(self.check_batch(batch) if batch.needs_check else batch)

    async def arun_turn(self, provider: Provider, response: ParsedResponse, options: DispatchOptions) -> Turn:
        if options.key is not None and (turn := await self.get_storage().find_turn(options).arun()):
            return turn
        batch = self.prepare_batch(provider, response, options, 0)
        return await self.arun_batch(await self.acheck_batch(batch) if batch.needs_check else batch)

    def prepare_batch(
        self, provider: Provider, response: ParsedResponse, options: DispatchOptions, max_calls: int = 0
    ) -> Batch:
        dispatcher = self.dispatcher
        if options.concurrency is not None:
            check_positive_int(options.concurrency, "concurrency")
        max_calls = max_calls or dispatcher.limits.max_calls
        if len(response.calls) > max_calls:
            for call in response.calls[max_calls:]:
                call.refusal = _TOO_MANY_CALLS_TEXT.format(max_calls)
        calls: list[Any] = []
        needs_check = has_rejection = False
        for call in response.calls:
            prepared = dispatcher.prepare_call(call, provider, options)
            if type(prepared) is not PreparedCall:
                prepared, has_rejection = RejectedCall(prepared), True  # type: ignore[assignment,arg-type]
            elif prepared.needs_check:
                needs_check = True
            calls.append(prepared)
        accepted_calls = [call for call in calls if type(call) is PreparedCall] if has_rejection else calls
        # A response that stopped early with no calls leaves its key to the response that retries or continues it.
        must_be_stored = options.key is not None and (bool(calls) or response.finish_reason == "done")
        return Batch(provider, response, options, calls, accepted_calls, must_be_stored, needs_check)

    def check_batch(self, batch: Batch) -> Batch:
        """Check each prepared call. Nothing is executed, stored or published until `run_batch`."""
        try:
            for prepared in batch.accepted_calls:
                if prepared.needs_check:
                    batch.record_check(prepared, self.dispatcher.check_call(prepared))
        except BaseException as error:
            self._abort_batch(batch, error)
            raise
        batch.remove_rejected_calls()
        return batch

    async def acheck_batch(self, batch: Batch) -> Batch:
        try:
            for prepared in batch.accepted_calls:
                if prepared.needs_check:
                    batch.record_check(prepared, await self.dispatcher.acheck_call(prepared))
        except BaseException as error:
            self._abort_batch(batch, error)
            raise
        batch.remove_rejected_calls()
        return batch

    def run_batch(self, batch: Batch) -> Turn:
        """Execute the calls of a checked `batch`, or hand it to the store."""
        if batch.must_be_stored:
            return self.get_storage().create_turn(batch).run()
        try:
            if batch.accepted_calls is not batch.calls:
                self._publish_rejections(batch)
            if len(batch.accepted_calls) == 1:
                self._execute(batch.accepted_calls[0])
            else:
                run_in_order(batch.accepted_calls, self._execute, batch.options.concurrency or self.concurrency)
        except BaseException as error:
            self._abort_batch(batch, error)
            raise
        if batch.may_suspend and batch.has_suspended_call():
            return self.get_storage().create_turn(batch).run()
        turn = batch.to_turn()
        if len(batch.calls) > 1 and (truncate := plan_truncation(self.dispatcher, turn.results, batch.options.owner)):
            truncate()
        return turn

    async def arun_batch(self, batch: Batch) -> Turn:
        if batch.must_be_stored:
            return await self.get_storage().create_turn(batch).arun()
        try:
            if batch.accepted_calls is not batch.calls:
                self._publish_rejections(batch)
            if len(batch.accepted_calls) == 1:
                await self._aexecute(batch.accepted_calls[0])
            else:
                await arun_in_order(batch.accepted_calls, self._aexecute, batch.options.concurrency or self.concurrency)
        except BaseException as error:
            self._abort_batch(batch, error)
            raise
        if batch.may_suspend and batch.has_suspended_call():
            return await self.get_storage().create_turn(batch).arun()
        turn = batch.to_turn()
        if len(batch.calls) > 1 and (truncate := plan_truncation(self.dispatcher, turn.results, batch.options.owner)):
            await run_blocking(truncate)
        return turn

    def _execute(self, prepared: PreparedCall) -> None:
        outcome: Any = prepared.outcome or self.dispatcher.execute_call(prepared)
        if type(outcome) is not Suspension:
            self.dispatcher.publish_result(outcome, prepared.options.owner, False)

    async def _aexecute(self, prepared: PreparedCall) -> None:
        outcome: Any = prepared.outcome or await self.dispatcher.aexecute_call(prepared)
        if type(outcome) is not Suspension:
            self.dispatcher.publish_result(outcome, prepared.options.owner, False)

    def _publish_rejections(self, batch: Batch) -> None:
        for call in batch.calls:
            if isinstance(call.outcome, ToolResult):
                self.dispatcher.publish_result(call.outcome, batch.options.owner)

    def _abort_batch(self, batch: Batch, error: BaseException) -> None:
        """Give each unfinished call a result, so that `Turn.interrupted_by(error)` returns a valid history."""
        for prepared in batch.accepted_calls:
            if not isinstance(prepared.outcome, ToolResult):
                prepared.outcome = create_interrupted_result(prepared)
                self.dispatcher.publish_result(prepared.outcome, batch.options.owner)
        attach_turn(error, batch.to_turn())
