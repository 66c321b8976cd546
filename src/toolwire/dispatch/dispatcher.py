"""The pipeline that every call goes through, whichever entry point it came from.

    prepare_call   resolve, parse, validate, convert   -> PreparedCall | ToolResult
    check_call     bound arguments, guards and when=   -> ToolResult | Suspension | None
    execute_call   middleware, timeout, encode         -> ToolResult | Suspension

A turn that must be stored is handed to `toolwire.pending` after `check_call`. Its calls come back to `execute_call`
once they are claimed.
"""

import sys
from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from toolwire._utils.ids import generate_token
from toolwire._utils.log import log_call, log_failure
from toolwire.bus import Bus, ToolEvent
from toolwire.calls import Suspension, ToolCall, ToolResult
from toolwire.dispatch.arguments import ArgumentsTooLarge, parse_arguments, validate_arguments
from toolwire.dispatch.executor import acall_function, call_function, is_interruption
from toolwire.dispatch.middleware import Execution, Middleware, MiddlewareChain, validate_middleware
from toolwire.dispatch.outcomes import (
    create_abandoned_result,
    create_direct_result,
    create_error_result,
    create_result,
    create_value_result,
)
from toolwire.dispatch.prepared import CallInfo, DispatchOptions, PreparedCall
from toolwire.errors import CallPending, DefinitionError, InvalidArguments, StoreError, ToolError, UnknownTool
from toolwire.limits import Limits
from toolwire.provider_options import check_caller
from toolwire.providers import Provider
from toolwire.tools.context import Context
from toolwire.tools.signature import FunctionAdapter, Signature
from toolwire.tools.tool import Tool
from toolwire.toolset import ToolSet
lazy from toolwire._utils.concurrency import run_blocking
lazy from toolwire.dispatch import binding
lazy from toolwire.dispatch.answers import validate_handler_answer
lazy from toolwire.dispatch.checks import Check, create_rejection
lazy from toolwire.dispatch.redaction import redact_problems
lazy from toolwire.results.encode import EncodedResult
lazy from toolwire.schema.keywords import dump_json

root_dispatchers: WeakKeyDictionary[Dispatcher, object] = WeakKeyDictionary()
"""The store of each registry in this process. An inner turn may come from another registry than its outer call."""

_MAX_PROVIDER_PROGRAM_RESULT_SIZE = 10_000_000  # OpenAI rejects a result of over 10 * 2**20 characters.


class Dispatcher:
    """Takes single calls through the pipeline, with one registry's tools and settings."""

    def __init__(self, toolset: ToolSet, bus: Bus, limits: Limits, repair: bool, timeout: float | None) -> None:
        self.toolset = toolset
        self.bus = bus
        self.limits = limits
        self.repair = repair
        self.timeout = timeout
        self.guards: tuple[FunctionAdapter, ...] = ()
        self.middleware: tuple[Middleware, ...] = ()
        self.guard_fingerprints: WeakKeyDictionary[FunctionAdapter, str] = WeakKeyDictionary()
        self.middleware_fingerprints: dict[int, str] = {}
        """By index in `middleware`."""
        self._parent: Dispatcher | None = None
        self._subsets: WeakSet[Dispatcher] = WeakSet()

    def create_subset(self, toolset: ToolSet) -> Dispatcher:
        """Return a dispatcher for `toolset` that inherits this one's guards and middleware, including later ones."""
        subset = copy(self)
        subset.toolset = toolset
        subset._parent = self  # Keeps an intermediate subset alive, so that it can propagate additions.
        subset._subsets = WeakSet()
        subset.middleware_fingerprints = self.middleware_fingerprints.copy()
        self._subsets.add(subset)
        return subset

    @property
    def root(self) -> Dispatcher:
        return self if self._parent is None else self._parent.root

    def iter_subsets(self) -> Iterator[Dispatcher]:
        """Yield this dispatcher, and then its live subsets at any depth."""
        yield self
        for subset in list(self._subsets):
            yield from subset.iter_subsets()

    def find_tool(self, name: str) -> Tool | None:
        """Return the registered or built-in tool of a stored call."""
        return self.toolset.get(name) or self.toolset.get_builtin(name)

    def add_guard(self, guard: FunctionAdapter) -> None:
        self.guards += (guard,)
        for subset in list(self._subsets):
            subset.add_guard(guard)

    def add_middleware(self, middleware: Middleware) -> None:
        validate_middleware(middleware)
        self.middleware += (middleware,)
        for subset in list(self._subsets):
            subset.add_middleware(middleware)

    # Stage 1

    def prepare_call(self, call: ToolCall, provider: Provider, options: DispatchOptions) -> PreparedCall | ToolResult:
        """Resolve the tool of `call` and validate its arguments. Returns an error result if either fails."""
        tool = None
        resolved_call = call
        try:
            if options.is_direct:
                tool = self.toolset[call.name]
                input, arguments = validate_arguments(tool.input, call.raw_arguments, self.limits)
                repairs: tuple[str, ...] = ()
            else:
                tool, resolved_call = self.toolset.resolve_call(call, provider)
                if resolved_call.refusal:
                    raise ToolError(resolved_call.refusal)
                if tool.provider_options:
                    check_caller(tool, call, provider)
                input, arguments, repairs = parse_arguments(tool.input, resolved_call, self.limits, self.repair)
        except Exception as error:  # A user's validator may raise anything.
            name = tool.name if tool else call.name
            info = CallInfo(call, name, provider, self.limits.max_result_size, resolved_call)
            return self._reject_call(info, tool, error, options)
        max_size = tool.max_result_size or self.limits.max_result_size
        if call.provider_metadata is not None:
            max_size = self.get_max_result_size(tool, call)
        if resolved_call.repairs:
            repairs = resolved_call.repairs + repairs
        prepared = PreparedCall(call, resolved_call, tool, input, arguments, repairs, provider, max_size, options)
        if self.guards or tool.needs_check:
            prepared.needs_check = True
        return prepared

    def get_max_result_size(self, tool: Tool | None, call: ToolCall) -> int:
        if call.provider_metadata is not None and call.is_from_program:
            is_in_process = call.provider_metadata.get("caller") == "run_code"
            return sys.maxsize if is_in_process else _MAX_PROVIDER_PROGRAM_RESULT_SIZE
        return (tool and tool.max_result_size) or self.limits.max_result_size

    def _reject_call(self, info: CallInfo, tool: Tool | None, error: Exception, options: DispatchOptions) -> ToolResult:
        if tool is None and isinstance(error, UnknownTool):
            text = f"{info.call.refusal or ''} {error}".strip()
        elif tool is not None and isinstance(error, InvalidArguments):
            if isinstance(error, ArgumentsTooLarge):
                info.call.raw_arguments = ""  # Otherwise they would be sent back to the provider.
            elif tool.input.public_names is not None and (arguments := (info.resolved_call or info.call).arguments):
                redact_problems(error, tool.input.public_names, arguments)
            text = f"Invalid arguments: {error}"
            if self.toolset.is_deferred(tool):  # The model may never have seen the schema.
                text += f"\nThe tool's input_schema: {dump_json(tool.input_schema)}"
        else:
            return create_error_result(info, error, is_direct=options.is_direct)
        return create_result(info, "error", text, error.with_traceback(None))

    # Stage 2

    def check_call(
        self, prepared: PreparedCall, guards: Sequence[FunctionAdapter] | None = None
    ) -> ToolResult | Suspension | None:
        """Bind arguments, and run the guards and `when=`. Returns the rejection, the suspension, or None to execute.

        Args:
            prepared: The call.
            guards: Run only these guards, for a stored call that has been checked before.
        """
        if guards is None and prepared.tool.bound_arguments:
            try:
                binding.bind_arguments(prepared, partial(self._create_context, prepared))
            except BaseException as error:
                return self._reject_binding(prepared, error)
        for check in self._iter_checks(prepared, guards):
            try:
                value = call_function(check.function, check.argument, check.execution.context)
                outcome = check.handle_value(prepared, value)
            except BaseException as error:
                outcome = check.handle_error(prepared, error)
            if outcome is not None:
                return outcome
        return self._check_kind(prepared) if guards is None else None

    async def acheck_call(
        self, prepared: PreparedCall, guards: Sequence[FunctionAdapter] | None = None
    ) -> ToolResult | Suspension | None:
        """The async form of `check_call`."""
        if guards is None and prepared.tool.bound_arguments:
            try:
                await binding.abind_arguments(prepared, partial(self._create_context, prepared))
            except BaseException as error:
                return self._reject_binding(prepared, error)
        for check in self._iter_checks(prepared, guards):
            inline = check.is_guard and prepared.tool.inline
            try:
                value = await acall_function(check.function, check.argument, check.execution.context, inline=inline)
                outcome = check.handle_value(prepared, value)
            except BaseException as error:
                outcome = check.handle_error(prepared, error)
            if outcome is not None:
                return outcome
        return self._check_kind(prepared) if guards is None else None

    def _reject_binding(self, prepared: PreparedCall, error: BaseException) -> ToolResult:
        if isinstance(error, InvalidArguments):
            return self._reject_call(prepared, prepared.tool, error, prepared.options)
        return create_rejection(prepared, error)

    def get_guards(self, tool: Tool) -> tuple[FunctionAdapter, ...]:
        """Return the registry's guards, followed by that of `tool`."""
        return self.guards if tool.guard_adapter is None else (*self.guards, tool.guard_adapter)

    def _iter_checks(self, prepared: PreparedCall, guards: Sequence[FunctionAdapter] | None) -> Iterator[Check]:
        for guard in self.get_guards(prepared.tool) if guards is None else guards:
            yield Check(guard, self._create_execution(prepared, guard), is_guard=True)
        when = prepared.tool.when_adapter
        if when is not None and guards is None:
            yield Check(when, self._create_execution(prepared, when), is_guard=False)

    def _check_kind(self, prepared: PreparedCall) -> Suspension | None:
        """Suspend a call that passed its checks, if its kind requires it. Raises `NotRunnable` if it cannot run."""
        tool = prepared.tool
        handlers = prepared.options.client_handlers
        if tool.kind == "client" and handlers and tool.name in handlers:
            prepared.function = Signature(handlers[tool.name]).create_unary_adapter()
            prepared.input = tool.input.with_defaults(prepared.input)
        elif tool.kind != "server" and tool.when is None:
            return Suspension(tool.kind)
        prepared.require_function()
        return None

    # Stage 3

    def execute_call(self, prepared: PreparedCall) -> ToolResult | Suspension:
        """Call the function inside the middleware, and set `prepared.outcome`. Only an interruption is raised."""
        tool, function = prepared.tool, prepared.function or prepared.require_function()
        timeout = None if tool.inline else tool.timeout or self.timeout
        encoded = None
        prepared.was_executed = True
        if self.bus.has_tool_listeners:
            self._publish_start(prepared)
        try:
            if self.middleware or tool.instance_factory is not None:
                chain = self._create_chain(prepared, function)
                value, encoded = chain.run(partial(call_function, function, timeout=timeout, prepared=prepared))
            else:
                context = self._create_context(prepared, function) if function.takes_context else None
                value = call_function(function, prepared.input, context, timeout, prepared)
            outcome = self._finish_execution(prepared, value, encoded)
        except BaseException as error:
            outcome = self._fail_execution(prepared, error)
        if type(outcome) is ToolResult and (outcome._full_text is not None or type(outcome.error) is CallPending):
            self.process_result(outcome, prepared.options.owner)
        return outcome

    async def aexecute_call(self, prepared: PreparedCall) -> ToolResult | Suspension:
        """The async form of `execute_call`."""
        tool, function = prepared.tool, prepared.function or prepared.require_function()
        timeout = None if tool.inline else tool.timeout or self.timeout
        encoded = None
        prepared.was_executed = True
        if self.bus.has_tool_listeners:
            self._publish_start(prepared)
        try:
            if self.middleware or tool.instance_factory is not None:
                chain = self._create_chain(prepared, function)
                value, encoded = await chain.arun(
                    partial(acall_function, function, timeout=timeout, prepared=prepared, inline=tool.inline)
                )
            else:
                context = self._create_context(prepared, function) if function.takes_context else None
                value = await acall_function(function, prepared.input, context, timeout, prepared, tool.inline)
            outcome = self._finish_execution(prepared, value, encoded)
        except BaseException as error:
            outcome = self._fail_execution(prepared, error)
        if type(outcome) is ToolResult and (outcome._full_text is not None or type(outcome.error) is CallPending):
            await run_blocking(partial(self.process_result, outcome, prepared.options.owner))
        return outcome

    def process_result(self, result: ToolResult, owner: str | None) -> None:
        """Pass a truncated `result` to each extension, or cancel the turn that its tool abandoned. May block."""
        if isinstance(result.error, CallPending) and result.error.result is not None:
            try:
                result.error.result.cancel_turn()
            except StoreError as error:
                log_failure(error, "The inner turn of tool %r could not be cancelled", result.name)
        for extension in self.toolset.extensions if result.is_truncated else ():
            extension.process_result(result, owner)

    def publish_result(self, result: ToolResult, owner: str | None, is_direct: bool = False) -> ToolResult:
        """Log that a call has its outcome or has become pending, and publish that unless `is_direct`."""
        log_call(result, owner)
        if self.bus.has_tool_listeners and not is_direct:
            self.bus.publish_event(ToolEvent("waiting" if result.status == "pending" else "result", owner, result))
        return result

    def _publish_start(self, prepared: PreparedCall) -> None:
        self.bus.publish_event(ToolEvent("start", prepared.options.owner, create_result(prepared, "pending")))

    def _finish_execution(
        self, prepared: PreparedCall, value: Any, encoded: EncodedResult | None
    ) -> ToolResult | Suspension:
        tool = prepared.tool
        if type(value) is Suspension:
            return self._accept_suspension(prepared, value)
        if tool.kind == "client":
            value, encoded = validate_handler_answer(prepared, value, self.limits), None
        if prepared.options.is_direct:
            result = create_direct_result(prepared, value, tool.format_result)
        else:
            result = create_value_result(prepared, value, tool.format_result, encoded)
        if prepared.amend_result is not None:
            prepared.amend_result(result)
        prepared.outcome = result
        return result

    def _accept_suspension(self, prepared: PreparedCall, suspension: Suspension) -> ToolResult | Suspension:
        prepared.outcome = suspension
        if not prepared.tool.suspendable or suspension.reason not in ("input", "job", "turn", "checkpoint"):
            error = DefinitionError(f"Tool {prepared.name!r} returned a Suspension. Define it with suspendable=True.")
            log_failure(error, "Tool %r cannot suspend", prepared.name)
            prepared.outcome = create_abandoned_result(prepared, suspension, error)
        return prepared.outcome

    def _fail_execution(self, prepared: PreparedCall, error: BaseException) -> ToolResult:
        if is_interruption(error):
            raise error
        prepared.outcome = result = create_error_result(prepared, error, is_direct=prepared.options.is_direct)
        if prepared.amend_result is not None:
            prepared.amend_result(result)
        return result

    def _create_chain(self, prepared: PreparedCall, function: FunctionAdapter) -> MiddlewareChain:
        innermost = () if prepared.tool.instance_factory is None else (binding.open_instance,)
        return MiddlewareChain(self.middleware + innermost, self._create_execution(prepared, function), prepared)

    def _create_execution(self, prepared: PreparedCall, function: FunctionAdapter) -> Execution:
        input = prepared.adapter.get_hook_input(prepared.input)
        decision = prepared.stored.decision if prepared.stored else None
        return Execution(prepared.tool, input, self._create_context(prepared, function), prepared.call, None, decision)

    def _create_context(self, prepared: PreparedCall, function: FunctionAdapter) -> Context[Any]:
        options = prepared.options

        def report_progress(done: float | None, total: float | None, message: str | None) -> None:
            result = create_result(prepared, "pending")
            self.bus.publish_event(ToolEvent("progress", options.owner, result, done, total, message))

        prepared.idempotency_key = prepared.idempotency_key or generate_token()
        context = Context(
            options.context,
            call_id=prepared.call.id,
            owner=options.owner,
            metadata=options.metadata,
            conversation_id=options.conversation_id,
            pending_id=prepared.pending_id,
            idempotency_key=prepared.idempotency_key,
            report=report_progress,
            required=function.needs_context,
        )
        context._prepared = prepared
        return context
