"""Dispatch a program's batches of calls as turns, and resume it by replaying it against their results.

A program starts unstored. When a batch needs the store, the journal so far is stored as a checkpoint. From then on
each batch is a stored turn with a key, so a step that is repeated after a crash finds the calls that have already run.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypedDict

from toolwire._utils.concurrency import submit_tool_call
from toolwire._utils.ids import hash_parts
from toolwire._utils.log import log_failure
from toolwire.calls import Suspension, SuspensionReason, ToolCall, ToolResult
from toolwire.code_mode.checks import SyntaxTree
from toolwire.code_mode.rewrite import rewrite_program
from toolwire.code_mode.sandbox import CallRequest, ProgramError, ProgramOutput, Sandbox
from toolwire.dispatch.batch import wrap_calls
from toolwire.dispatch.executor import DualAwaitable
from toolwire.dispatch.prepared import DispatchOptions, PreparedCall
from toolwire.dispatch.turn import Turn
from toolwire.dispatch.turn_runner import NEUTRAL_FORMAT, TurnRunner
from toolwire.errors import StoreError, ToolError
from toolwire.pending.flow import DualStep, Flow, arun_flow, run_flow
from toolwire.pending.loading import load_nested_result
from toolwire.pending.saving import serialize_nested_result
from toolwire.providers import get_provider
from toolwire.results.encode import encode_result
from toolwire.results.truncation import truncate_json, truncate_text
from toolwire.storage.base import StoreFull

_SUMMARY_SIZE = 4_000
_DIVERGED_TEXT = "The program made different calls when it was resumed, so it was stopped."


class ProgramState(TypedDict):
    """What is stored while a program is suspended. The keys are a stored format."""

    id: str
    """The prefix of its turns' keys, and the seed of `random`."""
    started_at: float
    tool_names: dict[str, str]
    """The only tools that it can call, by identifier, whichever registry resumes it."""
    journal: list[tuple[float, list[Any]]]
    """The `finished_at` and the results of each batch."""


class _FinishedBatch(NamedTuple):
    finished_at: float
    results: list[ToolResult]


class ProgramExecution(DualAwaitable):
    """One step of a `run_code` call: it runs `code` from its start until it ends or has to wait.

    Args:
        runner: Dispatches the program's calls.
        prepared: The `run_code` call.
        code: The program.
        load_state: Returns the state, or raises `ToolError` if the program is invalid. It may block.
    """

    def __init__(
        self,
        runner: TurnRunner,
        prepared: PreparedCall,
        code: str,
        load_state: Callable[[SyntaxTree], ProgramState],
    ) -> None:
        self._runner = runner
        self._prepared = prepared
        self._code = code
        self._load_state = load_state
        self._limits = runner.dispatcher.limits
        self._provider = get_provider(NEUTRAL_FORMAT)
        self._options = prepared.options
        self._batches: list[_FinishedBatch] = []
        self._printed_text = ""

    def run(self) -> Any:
        return run_flow(self._run_step())

    def __await__(self) -> Generator[Any, Any, Any]:
        concurrency = self._options.concurrency or self._runner.concurrency or self._limits.max_calls
        self._options = replace(self._options, concurrency=concurrency)
        return arun_flow(self._run_step()).__await__()

    def _run_step(self) -> Flow[Any]:
        sandbox = yield _create_thread_step(self._create_sandbox)
        self._prepared.amend_result = self._amend_result
        try:
            output = (yield from self._load_batches()) or (yield from self._run_program(sandbox))
        except Exception as error:
            if self._prepared.stored and isinstance(error, StoreError) and not isinstance(error, StoreFull):
                raise  # The worker releases the step, and the next reader replays it.
            raise ToolError(self._describe_failure(error, sandbox.printed_text)) from error
        finally:
            sandbox.close()
        if isinstance(output, Suspension):
            return output
        self._printed_text = sandbox.printed_text
        for identifier, call_count in output.unawaited_counts.items():
            if call_count:
                self._printed_text += (
                    f"[Calls to {identifier} that were never awaited, and did not run: {call_count}]\n"
                )
        return output.value

    def _create_sandbox(self) -> Sandbox:
        tree = SyntaxTree(self._code)
        self._state = state = self._load_state(tree)
        return Sandbox(rewrite_program(tree, state["tool_names"]), self._limits, state["id"], state["started_at"])

    def _load_batches(self) -> Flow[Suspension | None]:
        """Load the journal, and then the stored turns that follow it. Return a suspension if one is unfinished."""
        for finished_at, entries in self._state["journal"]:
            self._batches.append(_FinishedBatch(finished_at, list(map(load_nested_result, entries))))
        if self._prepared.stored is None:
            return None
        while turn := (yield self._runner.get_storage().find_turn(self._get_batch_options())):
            if suspension := self._add_turn(turn):
                return suspension
        return None

    def _run_program(self, sandbox: Sandbox) -> Flow[ProgramOutput | Suspension]:
        batch = _FinishedBatch(0, [])
        requests: list[CallRequest] | ProgramOutput
        index = 0
        while True:
            requests = yield _create_thread_step(partial(sandbox.resume, batch.results, batch.finished_at))
            if isinstance(requests, ProgramOutput):
                if index < len(self._batches):
                    raise ProgramError(_DIVERGED_TEXT)
                return requests
            # Each call's id has a digest of the batch, since a stored call's arguments may be repaired or edited.
            id_prefix = f"{hash_parts(self._state['id'], str(index), repr(requests))[:20]}_"
            if index == len(self._batches):
                if (delay := min(sandbox.clock - time.time(), sandbox.slept_seconds)) > 0:
                    yield DualStep(partial(time.sleep, delay), partial(asyncio.sleep, delay))
                if suspension := (yield from self._dispatch_batch(requests, id_prefix)):
                    return suspension
            batch = self._batches[index]
            if batch.results[0].call_id != f"{id_prefix}0":
                raise ProgramError(_DIVERGED_TEXT)
            index += 1

    def _dispatch_batch(self, requests: list[CallRequest], id_prefix: str) -> Flow[Suspension | None]:
        runner, calls = self._runner, []
        for index, (identifier, arguments) in enumerate(requests):
            name = self._state["tool_names"].get(identifier, "")
            if name not in runner.dispatcher.toolset:  # Dispatch might repair the name to that of another tool.
                raise ProgramError(f"The tool {identifier} is no longer available.")
            calls.append(ToolCall(f"{id_prefix}{index}", name, arguments, provider_metadata={"caller": "run_code"}))
        batch = runner.prepare_batch(self._provider, wrap_calls(calls), self._get_batch_options(), len(calls))
        if self._prepared.stored is None:
            if any(map(_may_need_store, batch.accepted_calls)):  # Before the checks, so that no guard runs twice.
                return self._suspend()
            batch.must_be_stored = False  # Its key is used only if a call suspends, or has an unknown outcome.
        yield DualStep(partial(runner.check_batch, batch), partial(runner.acheck_batch, batch))
        turn = yield DualStep(partial(runner.run_batch, batch), partial(runner.arun_batch, batch))
        if turn.results[0].stored is None and _has_unknown_outcome(turn.results):
            # Only a stored call has an id for `record_outcome`.
            batch.is_executed = True
            turn = yield runner.get_storage().create_turn(batch)
        return self._add_turn(turn)

    def _get_batch_options(self) -> DispatchOptions:
        return replace(self._options, key=f"program:{self._state['id']}:{len(self._batches)}")

    def _add_turn(self, turn: Turn) -> Suspension | None:
        """Add the next batch to the journal, or return the suspension that waits for it."""
        if not turn.finished or _has_unknown_outcome(turn.results):
            return self._suspend(turn)
        self._batches.append(_FinishedBatch(max(map(_get_finish_time, turn.results)), turn.results))
        return None

    def _suspend(self, turn: Turn | None = None) -> Suspension:
        journal = [(finished_at, [*map(serialize_nested_result, results)]) for finished_at, results in self._batches]
        # The model reads this if the program is cancelled while it waits.
        summary = _describe_calls(self._list_results() + (turn.results if turn else []), _SUMMARY_SIZE)
        summary += '\nA "pending" one took effect if it was approved or answered before the program was stopped.'
        # Only a stored step can make a turn its inner turn, so an unstored one leaves that to the next step.
        reason: SuspensionReason = "turn" if turn and self._prepared.stored else "checkpoint"
        return Suspension(reason, summary, state=self._state | {"journal": journal}, turn=turn)

    def _list_results(self) -> list[ToolResult]:
        return [result for batch in self._batches for result in batch.results]

    def _describe_failure(self, error: Exception, printed_text: str) -> str:
        message = str(error)
        if not isinstance(error, ProgramError):
            log_failure(error, "Failed to run a program")
            message = "The program was stopped by an internal error. Its latest calls, not listed here, may have run."
        size = min(self._prepared.max_size, self._limits.max_result_size) // 4
        parts = [truncate_text(message, size), _describe_calls(self._list_results(), size)]
        return "\n".join([*parts, f"Printed:\n{truncate_text(printed_text, size)}"] if printed_text else parts)

    def _amend_result(self, result: ToolResult) -> None:
        result.nested_results = tuple(self._list_results())
        if result.status == "ok" and self._printed_text:
            value_text = result.full_text or result.text
            result.full_json = result.text if result.is_json else result.full_json
            text = (
                self._printed_text if result.value is None else f"{self._printed_text.removesuffix('\n')}\n{value_text}"
            )
            result.text, result.is_json, _, _, result.full_text = encode_result(text, result.max_size)


def _describe_calls(results: list[ToolResult], max_size: int) -> str:
    """Tell the model which calls were made, by tool and status, in about `max_size` characters."""
    if not results:
        return "No tool was called."
    arguments_by_outcome = defaultdict(list)
    for result in results:
        arguments_by_outcome[result.name, result.status].append(result.arguments)
    lines = [
        f"{name}, {len(arguments)} {status}: {truncate_json(arguments, max_size // len(arguments_by_outcome))}"
        for (name, status), arguments in arguments_by_outcome.items()
    ]
    return "\n".join(['These calls were made. Those that are "ok" took effect, so do not repeat them:', *lines])


def _create_thread_step(function: Callable[[], Any]) -> DualStep:
    return DualStep(function, lambda: asyncio.wrap_future(submit_tool_call(function)))


def _may_need_store(prepared: PreparedCall) -> bool:
    tool = prepared.tool
    is_handled = tool.kind == "client" and tool.name in (prepared.options.client_handlers or ())
    is_stored_first = tool.suspension_policy is not None and tool.suspension_policy.is_stored_first
    return is_stored_first or not (tool.kind == "server" or is_handled)


def _has_unknown_outcome(results: list[ToolResult]) -> bool:
    return any(result.status == "unknown" for result in results)


def _get_finish_time(result: ToolResult) -> float:
    """Derive the time from the stored record, if any, so that a repeated step gives the program the same clock."""
    if result.stored_at is None:
        return time.time()
    return (result.decision.at if result.decision else result.stored_at).timestamp() + (result.duration or 0)
