"""pydantic-ai adapter: `Agent(model, capabilities=[to_pydantic_ai(tools)])`."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from toolwire._registry import ToolRegistry
from toolwire.calls import PendingCall, ToolCall, ToolResult
from toolwire.errors import MissingExtra, NotAllowed
from toolwire.integrations.frameworks.bridge import (
    DeclaredTool,
    FrameworkBridge,
    FrameworkCall,
    OwnerOption,
    build_key,
    may_wait,
    reject_unrecorded_call,
    serialize_request,
)
from toolwire.pending.decisions import Answer, Approve, Decision, Deny, Fail, Interrupt
from toolwire.pending.flow import arun_flow
from toolwire.tools.tool import Tool

try:
    from pydantic_ai import (
        ApprovalRequired,
        CallDeferred,
        CallToolsNode,
        DeferredToolRequests,
        RunContext,
        ToolApproved,
        ToolDefinition,
        ToolDenied,
    )
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ModelRetry, ToolFailed
    from pydantic_ai.messages import BinaryContent, ModelResponse, ToolCallPart, ToolReturn, ToolReturnPart
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
    from pydantic_graph import End
except ImportError as error:
    raise MissingExtra("pydantic-ai") from error

_OUTCOME_BY_STATUS: dict[str, Literal["success", "denied", "failed"]] = {"ok": "success", "denied": "denied"}
_RETURN_KEY = "toolwire_return"
_executing_part: ContextVar[ToolCallPart | None] = ContextVar("toolwire_executing", default=None)


def to_pydantic_ai(
    tools: ToolRegistry, *, context: Any = None, owner: OwnerOption = None, strict: bool = False
) -> AbstractCapability[Any]:
    """Convert `tools` for an agent's `capabilities=` parameter.

    Args:
        tools: The registry to expose.
        context: The `Context.value` for tools. Defaults to the run's `deps`.
        owner: The owner of pending calls, or a function that returns it from the context value.
        strict: Whether to send strict schemas.
    """
    return _RegistryCapability(_RegistryToolset(FrameworkBridge(tools, context, owner, strict)))


class _PassthroughValidator:
    """Accept all arguments, because the registry validates and repairs them."""

    def validate_json(self, input: Any, **options: Any) -> dict[str, Any]:
        return _parse_arguments(input)

    validate_python = validate_json


class _RegistryToolset(AbstractToolset[Any]):
    def __init__(self, bridge: FrameworkBridge) -> None:
        self.bridge = bridge
        self._get_declarations = lru_cache(1)(lambda _version: bridge.list_declared_tools())

    @property
    def id(self) -> None:
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            declared.name: ToolsetTool(
                toolset=self,
                tool_def=_to_tool_definition(declared),
                max_retries=ctx.max_retries,
                args_validator=_PassthroughValidator(),
            )
            for declared in self._get_declarations(self.bridge.tools.toolset.version)
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        declared = self.find_tool(tool.tool_def)
        if declared is None:
            raise ToolFailed(f"The tool {name!r} is no longer available.")
        response, _ = _get_last_exchange(ctx.messages)
        parts = {part.tool_call_id: part for part in response.tool_calls}
        # A call that application code made is not in the response.
        part = parts.get(ctx.tool_call_id or "") or ToolCallPart(name, tool_args, ctx.tool_call_id or name)
        call = self.create_call(ctx, declared, response, part)

        result = await arun_flow(self.bridge.find_result(call))
        shown_id = _get_shown_id(response, part.tool_call_id, ctx.tool_call_metadata)
        if result is None and shown_id is not None:
            result = reject_unrecorded_call(call, may_have_started=True)
        elif result is None:  # Dispatch even an approved call: an approval applies only to stored arguments.
            if tool_args != _parse_arguments(part.args):  # A hook modified the arguments.
                call.call.raw_arguments = tool_args
                call.tool = self.bridge.resolve_tool(declared, tool_args)
            result = await arun_flow(self.bridge.dispatch(call))
        elif (pending := _find_shown_call(result, shown_id)) and ctx.tool_call_approved:
            if return_part := (ctx.tool_call_metadata or {}).get(_RETURN_KEY):
                result = await self.settle(call, result, pending, _to_decision(pending, return_part))
            elif pending.reason == "approval":
                edited_arguments = _get_edited_arguments(part, tool_args, pending)
                result = await self.settle(call, result, pending, Approve(edited_arguments))
            if result.has_started:
                result = await self.resolve_within_run(ctx, call, part, result)

        if result.pending:
            request = serialize_request(result)
            if call.tool.suspendable:
                _record_shown_id(ctx.messages, part.tool_call_id, request["pending_id"] or "")
            raise _create_deferral(request)
        if result.status == "denied":
            return ToolDenied(result.text)
        if result.status != "ok":
            raise ToolFailed(result.text)  # Unlike ModelRetry, it never ends the run.
        return _to_content(result)

    def find_tool(self, definition: ToolDefinition) -> Tool | None:
        """Return the registry's tool for `definition`, which another toolset may have renamed."""
        name = (definition.metadata or {}).get("toolwire", "")
        toolset = self.bridge.tools.toolset
        builtins = {tool.name: tool for tool in toolset.builtins}
        return toolset.get(name) or builtins.get(name)

    def create_call(
        self, ctx: RunContext[Any], tool: Tool, response: ModelResponse, part: ToolCallPart
    ) -> FrameworkCall:
        arguments = "" if part.args is None else part.args
        call = self.bridge.create_call(tool, part.tool_call_id, arguments, ctx.deps, response.finish_reason)
        call.turn_key = (ctx.conversation_id, response.timestamp.timestamp())
        call.conversation_id = ctx.conversation_id
        if may_wait(call.tool):
            call.key = build_key("pydantic-ai", call.turn_key, call.id, tool.name, _parse_arguments(part.args))
        return call

    async def settle(
        self, call: FrameworkCall, result: ToolResult, pending: PendingCall, decision: Decision
    ) -> ToolResult:
        try:
            return await arun_flow(self.bridge.settle(call, result, [pending.id], decision))
        except NotAllowed:
            if decision != Approve():
                raise
            return result  # The call stays pending for its approver.

    async def resolve_within_run(
        self, ctx: RunContext[Any], call: FrameworkCall, part: ToolCallPart, result: ToolResult
    ) -> ToolResult:
        """Pass a call's later requests to the run's deferred call handler, since pydantic-ai passes only the first."""
        while result.pending and ctx.tool_manager:
            request, call_id = serialize_request(result), part.tool_call_id
            pending = _find_shown_call(result, request["pending_id"] or "")
            if pending is None:
                break
            requests = DeferredToolRequests(metadata={call_id: {"toolwire": request}})
            (requests.approvals if pending.reason == "approval" else requests.calls).append(part)
            results = await ctx.tool_manager.resolve_deferred_tool_calls(requests)
            value = results.to_tool_call_results().get(call_id) if results else None
            if isinstance(value, ToolApproved):
                decision: Decision = Approve(value.override_args)
            elif return_part := _to_return_part(value):
                decision = _to_decision(pending, return_part)
            else:
                break
            previous, result = result, await self.settle(call, result, pending, decision)
            if result is previous:
                break
        return result


@dataclass
class _RegistryCapability(AbstractCapability[Any]):
    """The toolset, plus the hooks that observe denials and answers, which a toolset does not receive."""

    toolset: _RegistryToolset

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")  # Other handlers then see the validated arguments.

    def get_toolset(self) -> AbstractToolset[Any]:
        return self.toolset

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, args: Any, handler: Callable[[Any], Awaitable[Any]], **_: Any
    ) -> Any:
        with _executing_part.set(call):
            return await handler(args)

    async def handle_deferred_tool_calls(self, ctx: RunContext[Any], *, requests: DeferredToolRequests) -> None:
        for call_id, metadata in requests.metadata.items():
            if "toolwire" in metadata:
                requests.validated_args[call_id] = metadata["toolwire"]["args"]

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        """Pass each result for a suspended call to the toolset as an approval, since only a tool can defer again."""
        if isinstance(node, CallToolsNode) and node.tool_call_results:
            metadata = node.tool_call_metadata = dict(node.tool_call_metadata or {})
            for call_id, value in node.tool_call_results.items():
                is_suspendable = _get_shown_id(node.model_response, call_id, None) is not None
                if is_suspendable and (return_part := _to_return_part(value)):
                    node.tool_call_results[call_id] = ToolApproved()
                    metadata[call_id] = metadata.get(call_id, {}) | {_RETURN_KEY: return_part}
        return node

    async def before_model_request(self, ctx: RunContext[Any], request_context: Any) -> Any:
        await self._settle_returns(ctx, request_context.messages)
        return request_context

    async def after_node_run(self, ctx: RunContext[Any], *, node: Any, result: Any) -> Any:
        if isinstance(result, End):  # The run may stop with no further request.
            await self._settle_returns(ctx, ctx.messages)
        return result

    async def _settle_returns(self, ctx: RunContext[Any], messages: list[Any]) -> None:
        """Settle calls with the application's tool returns, and replace those returns with the stored results."""
        response, returns = _get_last_exchange(messages)
        for part in response.tool_calls:
            tool = self._find_tool_by_name(ctx, part.tool_name)
            if tool is None or part.tool_call_id not in returns:
                continue
            call = self.toolset.create_call(ctx, tool, response, part)
            if call.key is not None:
                await self._settle(ctx, call, part, returns[part.tool_call_id], response)

    def _find_tool_by_name(self, ctx: RunContext[Any], name: str) -> Tool | None:
        available_tools = ctx.tool_manager.tools if ctx.tool_manager else None
        if available_tools and name in available_tools:
            return self.toolset.find_tool(available_tools[name].tool_def)
        return self.toolset.bridge.tools.toolset.get(name)

    async def _settle(
        self,
        ctx: RunContext[Any],
        call: FrameworkCall,
        part: ToolCallPart,
        return_part: ToolReturnPart,
        response: ModelResponse,
    ) -> None:
        bridge = self.toolset.bridge
        # An answer is validated even if its call is not in the store.
        is_answer = call.tool.kind in ("client", "interactive") and return_part.outcome == "success"
        result = await arun_flow(bridge.store_as_pending(call) if is_answer else bridge.find_result(call))
        if result is None:
            return
        if not result.pending and call.tool.kind in ("server", "approval") and return_part.outcome != "denied":
            return  # The toolset produced this return, and other hooks may have modified it.
        if pending := _find_shown_call(result, _get_shown_id(response, part.tool_call_id, None)):
            result = await self.toolset.settle(call, result, pending, _to_decision(pending, return_part))
        result = await self.toolset.resolve_within_run(ctx, call, part, result)
        if result.pending:  # The run can no longer be paused.
            result = await arun_flow(bridge.cancel(call, result))
        return_part.content = _to_content(result)
        return_part.outcome = _OUTCOME_BY_STATUS.get(result.status, "failed")


def _to_tool_definition(declared: DeclaredTool) -> ToolDefinition:
    return ToolDefinition(
        name=declared.name,
        description=declared.description or None,
        parameters_json_schema=declared.schema,
        strict=declared.strict,  # With None, pydantic-ai would infer the mode.
        sequential=declared.tool.sequential,
        metadata={"toolwire": declared.tool.name},
    )


def _get_last_exchange(messages: list[Any]) -> tuple[ModelResponse, dict[str, ToolReturnPart]]:
    """Return the model's last response, and the tool returns after it by call id."""
    returns: dict[str, ToolReturnPart] = {}
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            return message, returns
        returns |= {part.tool_call_id: part for part in message.parts if isinstance(part, ToolReturnPart)}
    return ModelResponse([]), {}


def _get_edited_arguments(part: ToolCallPart, arguments: dict[str, Any], pending: PendingCall) -> dict[str, Any] | None:
    """Return the approver's `override_args`, or None. Only the executing part distinguishes them from a hook's edit."""
    executing = _executing_part.get()
    if executing is None or executing.args is part.args or arguments == pending.arguments:
        return None
    return arguments


def _parse_arguments(arguments: Any) -> dict[str, Any]:
    return ToolCall(None, "", arguments).arguments or {}


def _record_shown_id(messages: list[Any], call_id: str, pending_id: str) -> None:
    """Record the request in a copy of the last response, so that an earlier history still names the earlier request."""
    for index, message in reversed(list(enumerate(messages))):
        if isinstance(message, ModelResponse):
            metadata = message.metadata or {}
            shown_ids = metadata.get("toolwire", {}) | {call_id: pending_id}
            messages[index] = replace(message, metadata=metadata | {"toolwire": shown_ids})
            return


def _get_shown_id(response: ModelResponse, call_id: str, result_metadata: Any) -> str | None:
    """Return the id of the request that a result for a suspendable tool answers, or "" for a job."""
    shown_id: str | None = (response.metadata or {}).get("toolwire", {}).get(call_id)
    if shown_id is not None and "toolwire" in (result_metadata or ()):
        return result_metadata["toolwire"]["pending_id"] or ""
    return shown_id


def _find_shown_call(result: ToolResult, shown_id: str | None) -> PendingCall | None:
    if not result.has_started:
        return result.pending
    return next((pending for pending in result.pending_calls if pending.id == shown_id), None)


def _create_deferral(request: dict[str, Any]) -> Exception:
    if request["reason"] == "approval":
        return ApprovalRequired({"toolwire": request})
    is_question = request["reason"] in ("interactive", "input")
    return CallDeferred({"toolwire": request}, kind="question" if is_question else "external")


def _to_return_part(value: object) -> ToolReturnPart | None:
    """Return the part that pydantic-ai would add to the history for a deferred result, or None for an approval."""
    if isinstance(value, ToolReturn):
        return ToolReturnPart("", value.return_value)
    if isinstance(value, ToolDenied | ToolFailed | ModelRetry):
        return ToolReturnPart("", value.message, outcome="denied" if isinstance(value, ToolDenied) else "failed")
    return None


def _to_decision(pending: PendingCall, return_part: ToolReturnPart) -> Decision:
    if pending.reason == "approval" or return_part.outcome == "denied":
        reason = return_part.model_response_str(wrap_if_error=False)
        return Deny(None if reason == ToolDenied().message else reason)
    if return_part.outcome != "success":
        return Fail(return_part.model_response_str(wrap_if_error=False))
    if isinstance(return_part.content, Interrupt):
        return return_part.content
    return Answer(return_part.content)


def _to_content(result: ToolResult) -> Any:
    files = [BinaryContent(file.data, media_type=file.media_type) for file in result.media]
    return [result.text, *files] if files else result.text
