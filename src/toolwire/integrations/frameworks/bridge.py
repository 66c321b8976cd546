"""Dispatch and settle calls for agent frameworks, which pass tool calls to their adapters one at a time."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

from toolwire._registry import ToolRegistry
from toolwire._utils.backoff import Backoff
from toolwire._utils.ids import hash_parts
from toolwire._utils.log import log_warning
from toolwire.calls import PendingCall, Status, Suspension, ToolCall, ToolResult
from toolwire.dispatch.batch import Batch, wrap_calls
from toolwire.dispatch.prepared import DispatchOptions
from toolwire.dispatch.turn import Turn
from toolwire.dispatch.turn_runner import NEUTRAL_FORMAT
from toolwire.errors import UnknownTool
from toolwire.export import compile_declarations, get_exported_tools
from toolwire.integrations.frameworks.ordering import TurnSchedulerCache
from toolwire.pending.decisions import Approve, Decision
from toolwire.pending.flow import BlockingStep, DualStep, Flow
from toolwire.pending.record import get_turn_id
from toolwire.providers import get_provider
from toolwire.providers.finish_reasons import INCOMPLETE_ARGUMENTS, get_refusal_for_reason
from toolwire.tools.tool import Tool

type OwnerOption = str | Callable[[Any], str | None] | None
"""An owner, or a function that returns one from the context value."""

# A framework can send tools to any model, so property names follow the strictest provider's pattern.
_PORTABLE_DIALECT = {"max_tools": None, "property_names": r"[a-zA-Z0-9_.-]{1,64}"}
_BLOCKED_MESSAGE = "This call did not run, because an earlier call in this turn is waiting or did not go ahead."
_UNRECORDED_APPROVAL_MESSAGE = "The approval of this call is not on record, so it was not acted on."
_TOOL_CHANGED_MESSAGE = "This call did not run, because the tool has changed since the call was shown for approval."
_UNRECORDED_CALL_MESSAGE = "This call is no longer on record. It may or may not have taken effect."
_UNFINISHED_MESSAGE = "This call has started, and its outcome is not known yet. Do not make it again."
_POLL_INTERVAL = 0.002
_MAX_POLL_INTERVAL = 0.5


@dataclass(frozen=True, slots=True)
class DeclaredTool:
    """A tool and the declaration that the framework sends to the model."""

    tool: Tool
    name: str
    description: str
    schema: dict[str, Any]
    strict: bool


@dataclass(slots=True)
class FrameworkCall:
    """A tool call received from a framework."""

    call: ToolCall
    tool: Tool
    """The tool to execute. For `call_tool`, this is its target tool."""
    context: Any
    owner: str | None
    key: str | None = None
    """The idempotency key. It must be stable across resumption and unique across conversations."""
    is_replayed: bool = False
    """Whether the framework may deliver the call again even if it never waits, so that it must be stored."""
    conversation_id: str | None = None
    turn_key: object = None
    """Equal for all calls of one model response."""
    earlier_calls: Sequence[tuple[str | None, Tool]] = ()
    """The id and tool of each preceding call, for a framework that may deliver calls out of order."""

    @property
    def id(self) -> str | None:
        return self.call.id


class FrameworkBridge:
    """A registry and the options of one framework adapter."""

    def __init__(self, tools: ToolRegistry, context: Any, owner: OwnerOption, strict: bool) -> None:
        self.tools = tools
        self._runner = tools.runner
        self.schedulers = TurnSchedulerCache(self._runner.concurrency)
        self._context = context
        self._owner = owner
        self._strict = strict
        self._has_sequential_tool = lru_cache(1)(lambda _version: any(tool.sequential for tool in tools))

    @property
    def needs_scheduling(self) -> bool:
        """Whether `concurrency` or a sequential tool can delay a call until others in its turn finish."""
        return self._runner.concurrency is not None or self._has_sequential_tool(self.tools.toolset.version)

    def list_declared_tools(self, **dialect: Any) -> list[DeclaredTool]:
        """Return the non-deferred tools and the built-in tools, such as `search_tools`."""
        provider = get_provider("openai")
        tools = get_exported_tools(self.tools.toolset, provider)
        declarations, _ = compile_declarations(tools, provider, self._strict, _PORTABLE_DIALECT | dialect)
        declared = []
        for tool, declaration in zip(tools, declarations, strict=True):
            schema = deepcopy(declaration.parameters) or {"type": "object", "properties": {}}
            declared.append(DeclaredTool(tool, declaration.name, declaration.description, schema, declaration.strict))
        return declared

    def create_call(
        self, declared: Tool, call_id: str | None, arguments: Any, framework_context: Any, finish_reason: object = None
    ) -> FrameworkCall:
        """Create a call to the tool `declared`. The adapter then sets the framework-specific fields."""
        call = ToolCall(call_id, declared.name, arguments, get_refusal_for_reason(finish_reason, arguments))
        if isinstance(arguments, str) and not arguments.strip():
            call.raw_arguments = {}
            # Without a finish reason, blank arguments may be truncated, so the tool must not run with its defaults.
            if finish_reason is None and declared.input_schema.get("properties"):
                call.refusal = INCOMPLETE_ARGUMENTS
        return FrameworkCall(call, self.resolve_tool(declared, arguments), *self.resolve_context(framework_context))

    def resolve_context(self, framework_context: Any) -> tuple[Any, str | None]:
        """Return the context value and the owner."""
        context = framework_context if self._context is None else self._context
        return context, self._owner if isinstance(self._owner, str | None) else self._owner(context)

    def resolve_tool(self, declared: Tool, arguments: Any) -> Tool:
        """Return the tool that a call to `declared` with `arguments` executes."""
        call = ToolCall(None, declared.name, arguments)
        try:
            tool, _ = self.tools.toolset.resolve_call(call, get_provider(NEUTRAL_FORMAT))
        except UnknownTool:  # Dispatch reports the unknown tool to the model.
            return declared
        return tool

    def find_turn(self, call: FrameworkCall, key: str) -> Flow[Turn | None]:
        options = DispatchOptions(call.context, call.owner, key=key)
        turn: Turn | None = yield self._runner.get_storage().find_turn(options)
        return turn

    def save_text(self, call: FrameworkCall, key: str, text: str) -> Flow[str]:
        """Store `text` as a turn without calls, unless `key` already has one. Return the stored text."""
        options = DispatchOptions(owner=call.owner, key=key)
        batch = Batch(get_provider(NEUTRAL_FORMAT), wrap_calls([], text), options, [], [], must_be_stored=True)
        turn: Turn = yield self._runner.get_storage().create_turn(batch)
        return turn.text

    def find_result(self, call: FrameworkCall) -> Flow[ToolResult | None]:
        """Return the stored result for `call.key`, or None."""
        turn = None if call.key is None else (yield from self.find_turn(call, call.key))
        return None if turn is None else (yield from self._wait_for_result(turn, call))

    def dispatch(self, call: FrameworkCall) -> Flow[ToolResult]:
        """Execute a new call, or store it as pending."""

        def dispatch_call(is_blocked: bool) -> Flow[ToolResult]:
            if is_blocked:
                return reject_call(call, _BLOCKED_MESSAGE)
            return (yield from self._run_or_store((yield from self._prepare(call)), call))

        return self._run_scheduled(call, dispatch_call)

    def store_if_pending(self, call: FrameworkCall) -> Flow[ToolResult | None]:
        """Store `call` and return its result if it must be pending. Otherwise do nothing and return None."""

        def store_call(is_blocked: bool) -> Flow[ToolResult | None]:
            if is_blocked:
                return None
            if stored := (yield from self.find_result(call)):
                return stored
            if (yield from self._has_grant(call)):
                return None
            batch = yield from self._prepare(call)
            if all(prepared.outcome is None for prepared in batch.accepted_calls):
                return None
            return (yield from self._run_or_store(batch, call))

        return self._run_scheduled(call, store_call)

    def store_as_pending(self, call: FrameworkCall) -> Flow[ToolResult | None]:
        """Store a valid `call` as pending, regardless of `when=`, unless it has a grant. Nothing is executed."""
        if (stored := (yield from self.find_result(call))) or (yield from self._has_grant(call)):
            return stored
        batch = yield from self._prepare(call)
        for prepared in batch.accepted_calls:
            if prepared.tool.kind != "server":
                batch.record_check(prepared, Suspension(prepared.tool.kind))
        return (yield from self._run_or_store(batch, call))

    def settle(
        self, call: FrameworkCall, result: ToolResult, pending_ids: Sequence[str], decision: Decision
    ) -> Flow[ToolResult]:
        """Apply the owner's `decision` to those of `pending_ids` that `result` waits for, and return the next result.

        A job is not settled, since the decision may come from a client. Raises the errors of `ToolRegistry.settle`.
        """
        ids = [pending.id for pending in result.pending_calls if pending.id in pending_ids and pending.reason != "job"]

        def apply_decision(_is_blocked: bool) -> Flow[ToolResult]:  # Checked before the call was stored.
            latest = result
            if not (isinstance(decision, Approve) and _is_shown_again(latest)):
                (turn,) = yield _create_step(
                    self.tools.settle_all, self.tools.asettle_all, ids, decision, owner=call.owner, context=call.context
                )
                # If the framework itself runs in a suspendable tool, `turn` is that tool's.
                if turn.id != get_turn_id(result.stored_id):
                    turn = yield self._reload(call, result)
                latest = yield from self._wait_for_result(turn, call)
            if not _is_shown_again(latest):
                return latest
            yield from self.cancel(call, latest)  # A framework's approval does not identify the request it answers.
            return reject_call(call, _TOOL_CHANGED_MESSAGE)

        return (yield from self._run_scheduled(call, apply_decision)) if ids else result

    def cancel(self, call: FrameworkCall, result: ToolResult) -> Flow[ToolResult]:
        """Cancel the pending `result`, and return its final form. A job continues."""
        yield _create_step(self.tools.cancel, self.tools.acancel, get_turn_id(result.stored_id), call.owner)
        latest: ToolResult = (yield self._reload(call, result)).results[0]
        return report_unfinished_call(call) if latest.status == "pending" else latest

    def _reload(self, call: FrameworkCall, result: ToolResult) -> DualStep:
        turn_id = get_turn_id(result.stored_id)
        return _create_step(self.tools.turn, self.tools.aturn, turn_id, call.owner, context=call.context)

    def _has_grant(self, call: FrameworkCall) -> Flow[bool]:
        """Return whether a grant may cover `call`, which would then be executed as soon as it is stored."""
        if not call.tool.needs_approval:
            return False
        grants = yield BlockingStep(partial(self.tools.list_grants, call.owner))
        return any((grant.tool, grant.conversation_id) == (call.tool.name, call.conversation_id) for grant in grants)

    def _run_scheduled[R: ToolResult | None](
        self, call: FrameworkCall, operation: Callable[[bool], Flow[R]]
    ) -> Flow[R]:
        """Run `operation(is_blocked)` when the turn's scheduler allows `call` to start."""
        if call.turn_key is None or not self.needs_scheduling:
            return (yield from operation(False))
        scheduler = self.schedulers.get(call.turn_key)
        scheduler.enqueue(call.id, call.tool, call.earlier_calls)
        result = None
        try:
            while not scheduler.try_start(call.id):
                yield _create_step(time.sleep, asyncio.sleep, _POLL_INTERVAL)
            result = yield from operation(scheduler.is_blocked(call.id))
            return result
        finally:
            scheduler.finish(call.id, result)

    def _prepare(self, call: FrameworkCall) -> Flow[Batch]:
        options = DispatchOptions(call.context, call.owner, conversation_id=call.conversation_id)
        batch = self._runner.prepare_batch(get_provider(NEUTRAL_FORMAT), wrap_calls([call.call]), options)
        yield _create_step(self._runner.check_batch, self._runner.acheck_batch, batch)
        return batch

    def _run_or_store(self, batch: Batch, call: FrameworkCall) -> Flow[ToolResult]:
        batch.options = replace(batch.options, key=call.key)  # A copy, so that a program's calls do not get the key.
        batch.must_be_stored |= call.is_replayed and bool(batch.accepted_calls)
        turn = yield _create_step(self._runner.run_batch, self._runner.arun_batch, batch)
        return (yield from self._wait_for_result(turn, call))

    def _wait_for_result(self, turn: Turn, call: FrameworkCall) -> Flow[ToolResult]:
        """Return the result once it is final or has a pending call. Until then, another worker is running it."""
        backoff, stalled_step = Backoff(_POLL_INTERVAL, _MAX_POLL_INTERVAL), None
        while not (turn.finished or turn.pending):
            previous_step = stalled_step
            stalled_step = yield BlockingStep(partial(self._find_stalled_step, turn.results[0]))
            if stalled_step is not None and stalled_step == previous_step:  # Reloading did not resume it.
                return report_unfinished_call(call)
            yield _create_step(time.sleep, asyncio.sleep, backoff.increase())
            turn = yield self._reload(call, turn.results[0])
        return turn.results[0]

    def _find_stalled_step(self, result: ToolResult) -> int | None:
        """Return the step at which `result` is suspended if no worker runs it, as after an unknown inner outcome."""
        repository = self.tools._create_manager().repository
        (stored,) = repository.get(get_turn_id(result.stored_id)).calls
        if stored.state != "pending":
            return None
        return stored.step if not stored.inner_turn_id or repository.get(stored.inner_turn_id).finished else None


def may_wait(tool: Tool) -> bool:
    """Return whether a call to `tool` can be pending, and therefore needs a key."""
    return tool.kind != "server" or tool.suspendable


def reject_call(call: FrameworkCall, reason: str) -> ToolResult:
    """Return a `"cancelled"` result that tells the model that it may repeat `call`."""
    return _create_result(call, "cancelled", f"{reason} Make the call again if it is still needed.")


def report_unfinished_call(call: FrameworkCall) -> ToolResult:
    """Return the result of a call that has started, and that the framework cannot wait for."""
    return _create_result(call, "unknown", _UNFINISHED_MESSAGE)


def reject_unrecorded_call(call: FrameworkCall, *, may_have_started: bool) -> ToolResult:
    """Reject the resumption of a call that is not stored: its displayed arguments and prior execution are unknown."""
    log_warning(
        "A framework resumed a call to tool %r that is not in the store. The call was not executed. "
        "To resume in another process, pass a database URL as the registry's store=.",
        call.tool.name,
    )
    if may_have_started:
        return _create_result(call, "unknown", _UNRECORDED_CALL_MESSAGE)
    return reject_call(call, _UNRECORDED_APPROVAL_MESSAGE)


def build_key(*parts: Any) -> str:
    return hash_parts(json.dumps(parts, sort_keys=True, default=str))


def serialize_pending_call(pending: PendingCall) -> dict[str, Any]:
    """Return `pending` as JSON data for a framework to checkpoint and display. The keys are a stored format."""
    return {
        "pending_id": None if pending.reason == "job" else pending.id,  # A client must not be able to settle a job.
        "kind": pending.kind,
        "reason": pending.reason,
        "prompt": pending.prompt,
        "answer_schema": pending.answer_schema,
        "name": pending.name,
        "args": pending.arguments,
        "label": pending.display.label,
        "description": pending.display.description,
        "editable": pending.editable,
        "owner_may_approve": pending.owner_may_approve,
        "expires_at": pending.expires_at.isoformat(),
    }


def serialize_request(result: ToolResult) -> dict[str, Any]:
    """Return the first call that `result` waits for. A framework's decision is for that call alone."""
    first, *others = map(serialize_pending_call, sorted(result.pending_calls, key=lambda call: call.reason == "job"))
    return first | {"other_calls": others}


def _is_shown_again(result: ToolResult) -> bool:
    return result.pending is not None and result.pending.shown_again and not result.has_started


def _create_result(call: FrameworkCall, status: Status, text: str) -> ToolResult:
    return ToolResult(call.call, call.tool.name, get_provider(NEUTRAL_FORMAT), status=status, text=text)


def _create_step[**P](
    function: Callable[P, Any], async_function: Callable[..., Awaitable[Any]], *args: P.args, **kwargs: P.kwargs
) -> DualStep:
    return DualStep(lambda: function(*args, **kwargs), lambda: async_function(*args, **kwargs))
