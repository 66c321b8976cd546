"""OpenAI Agents SDK adapter: `Agent(name=..., tools=to_openai_agents(tools))`."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from toolwire._registry import ToolRegistry
from toolwire._utils.ids import generate_token
from toolwire.calls import CALL_TOOL, PendingCall, ToolResult
from toolwire.errors import ExportError, MissingExtra, NotAllowed, UnknownCall
from toolwire.integrations.frameworks.bridge import (
    DeclaredTool,
    FrameworkBridge,
    FrameworkCall,
    OwnerOption,
    build_key,
    may_wait,
    reject_call,
    reject_unrecorded_call,
    report_unfinished_call,
)
from toolwire.pending.decisions import Approve, Deny
from toolwire.pending.flow import Flow, arun_flow
from toolwire.providers import get_provider

try:
    from agents import Agent, AgentBase, FunctionTool, RunContextWrapper, ToolApprovalItem
    from agents.result import RunResultBase
    from agents.tool_context import ToolContext

    from toolwire.integrations.frameworks.agents_interruptions import (
        PendingCallAgent,
        is_always_approved,
        read_run_state,
        write_run_state,
    )
except ImportError as error:
    raise MissingExtra("openai-agents") from error

_NOT_APPROVED_MESSAGE = "This call did not run, because it needs approval and has none."
_PENDING_APPROVER_MESSAGE = (
    "This call has not run yet: someone other than the user has to approve it. Do not make it again."
)


def to_openai_agents(
    tools: ToolRegistry, *, context: Any = None, owner: OwnerOption = None, strict: bool = False
) -> list[Any]:
    """Convert `tools` for an agent's `tools=` parameter. Raises `ExportError` for a client or interactive tool.

    Args:
        tools: The registry to expose.
        context: The `Context.value` for tools. Defaults to the run's `context`.
        owner: The owner of pending calls, or a function that returns it from the context value.
        strict: Whether to send strict schemas.
    """
    unsupported_names = [repr(tool.name) for tool in tools if tool.kind in ("client", "interactive")]
    if unsupported_names:
        raise ExportError(
            f"The OpenAI Agents SDK does not support client or interactive tools, got {', '.join(unsupported_names)}. "
            'Pass tools.subset(lambda tool: tool.kind in ("server", "approval")).'
        )
    bridge = FrameworkBridge(tools, context, owner, strict)
    agent = PendingCallAgent.create(bridge)
    return [_AgentsAdapter(bridge, declared, agent).to_tool() for declared in bridge.list_declared_tools()]


async def pending_calls(result: RunResultBase) -> dict[str, PendingCall]:
    """Return the pending calls of an interrupted run, by call id. Call this before `result.to_state()`.

    The SDK interrupts on arguments that are not JSON without consulting the tool. Invalid ones are rejected here.

    Args:
        result: The interrupted run.
    """
    ctx = result.context_wrapper
    adapters = _get_adapters(result.last_agent)
    calls_by_id = {}
    for item in getattr(result, "interruptions", ()):
        if isinstance(item.agent, PendingCallAgent):
            _, owner = item.agent.bridge.resolve_context(ctx.context)
            with suppress(UnknownCall):  # It has been settled since.
                calls_by_id[item.call_id] = await item.agent.bridge.tools.aget_pending_call(item.raw_item.id, owner)
            continue
        adapter = adapters.get(item.qualified_name)
        if adapter is None or item.agent is not result.last_agent:
            continue
        call = adapter.create_call(ctx, item.call_id, item.arguments)
        call_result = await arun_flow(adapter.bridge.store_as_pending(call)) if call.tool.needs_approval else None
        if call_result is None:
            continue
        adapter.record_interruption(ctx, call, call_result)
        if call_result.pending:
            calls_by_id[item.call_id] = call_result.pending
        elif call_result.stored_id is None:
            ctx.reject_tool(item, rejection_message=call_result.text)
    return calls_by_id


class _Interruption(NamedTuple):
    """A stored call that interrupted the run. It is saved in the run's state as a JSON array, in field order."""

    call_id: str
    pending_id: str
    owner: str | None
    arguments: str | None = None


@dataclass
class _AgentsAdapter:
    """Handle the SDK's calls to one declared tool."""

    bridge: FrameworkBridge
    declared: DeclaredTool
    pending_call_agent: PendingCallAgent

    def to_tool(self) -> FunctionTool:
        declared = self.declared
        fields: dict[str, Any] = {
            "name": declared.name,
            "description": declared.description,
            "params_json_schema": declared.schema,
            "strict_json_schema": declared.strict,
            "on_invoke_tool": self,
            "is_enabled": self.start_turn,
            "needs_approval": self.needs_approval if declared.tool.needs_approval else False,
        }
        # A copy of the agent's tool lets the SDK find that agent when it loads a run's state.
        return replace(self.pending_call_agent.tool, **fields) if self._may_wait else FunctionTool(**fields)

    async def start_turn(self, ctx: RunContextWrapper[Any], agent: AgentBase[Any]) -> bool:
        """Settle rejected calls in the store. `is_enabled` is the only tool hook that runs after a rejection."""
        self.bridge.schedulers.discard(self._get_run_id(ctx))
        for interruption in self._list_interruptions(ctx):
            name = self._get_qualified_name(agent)
            is_rejected = ctx.is_tool_approved(name, interruption.call_id) is False
            if is_rejected and not read_run_state(ctx, f"denied {interruption.call_id}"):
                await self._deny(ctx, agent, name, interruption)
                write_run_state(ctx, f"denied {interruption.call_id}", "yes")
        return True

    async def _deny(self, ctx: RunContextWrapper[Any], agent: Any, name: str, interruption: _Interruption) -> None:
        call_id, pending_id, owner, arguments = interruption
        if owner != self.bridge.resolve_context(ctx.context)[1]:  # Another owner has resumed this state.
            return
        decision = Deny(ctx.get_rejection_message(name, call_id))
        try:
            turn = await self.bridge.tools.asettle(pending_id, decision, owner=owner)
        except UnknownCall:  # A call that is not in the store cannot be approved either.
            return
        if turn.results[0].status != "denied" and arguments is not None:
            # It was settled earlier. The SDK asks the tool for that outcome only if the call is approved.
            raw_item = {"type": "function_call", "name": self.declared.name, "call_id": call_id, "arguments": arguments}
            namespace = name.rpartition(".")[0]
            ctx.approve_tool(ToolApprovalItem(agent, raw_item | ({"namespace": namespace} if namespace else {})))

    async def needs_approval(self, ctx: RunContextWrapper[Any], arguments: dict[str, Any], call_id: str) -> bool:
        if read_run_state(ctx, f"nested {call_id}"):  # The nested run has the interruption.
            return False
        call = self.create_call(ctx, call_id, arguments)
        result = await arun_flow(self.bridge.store_if_pending(call))
        if result is None:
            return False
        self.record_interruption(ctx, call, result)
        return result.pending is not None

    async def __call__(self, ctx: ToolContext[Any], arguments: str) -> Any:
        call = self.create_call(ctx, ctx.tool_call_id, arguments)
        has_nested_run = bool(read_run_state(ctx, f"nested {call.id}"))
        result = await arun_flow(self._get_result(ctx, call, has_nested_run))
        # A nested run must end even if the call was settled elsewhere, or the SDK repeats its interruptions.
        if has_nested_run or (result.pending and (result.has_started or not self._has_interruption(ctx, call))):
            write_run_state(ctx, f"nested {call.id}", "yes")
            result = await self.pending_call_agent.resolve(ctx, call, result)
        if result.pending:  # The SDK discards this output if the nested run is interrupted.
            return report_unfinished_call(call).text if result.has_started else _PENDING_APPROVER_MESSAGE
        provider = get_provider("openai-responses")
        content = provider.write_block(provider.filter_media(result) if result.media else result)["output"]
        return content if isinstance(content, str) else [_convert_output_part(part) for part in content]

    def create_call(self, ctx: RunContextWrapper[Any], call_id: str, arguments: Any) -> FrameworkCall:
        call = self.bridge.create_call(self.declared.tool, call_id, arguments, ctx.context)
        call.turn_key = call.conversation_id = self._get_run_id(ctx)
        if may_wait(call.tool):
            # `needs_approval` receives parsed arguments and the other hooks receive text. The key must be equal.
            with suppress(TypeError, ValueError, RecursionError):
                arguments = json.loads(arguments)
            call.key = build_key("openai-agents", call.turn_key, call_id, self.declared.name, arguments)
        return call

    def record_interruption(self, ctx: RunContextWrapper[Any], call: FrameworkCall, result: ToolResult) -> None:
        """Record in the run's state that `call` interrupted it."""
        if result.stored_id and not self._has_interruption(ctx, call):
            name = f"{self.declared.name} {len(self._list_interruptions(ctx))}"
            arguments = call.call.raw_arguments
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            write_run_state(ctx, name, json.dumps([call.id, result.stored_id, call.owner, text]))

    def _get_result(self, ctx: ToolContext[Any], call: FrameworkCall, has_nested_run: bool) -> Flow[ToolResult]:
        was_interrupted = self._has_interruption(ctx, call)
        result = yield from self.bridge.find_result(call)
        if result is None and (was_interrupted or has_nested_run):
            return reject_unrecorded_call(call, may_have_started=has_nested_run and call.tool.suspendable)
        result = result or (yield from self.bridge.dispatch(call))
        if result.pending is None:
            return result
        if ctx.tool_call is None:  # The tool was invoked outside a run.
            latest = yield from self.bridge.cancel(call, result)
            return latest if result.has_started else reject_call(call, _NOT_APPROVED_MESSAGE)
        if was_interrupted and not result.has_started and _is_approved(ctx):
            is_own_tool = call.tool.name == self.declared.tool.name
            remember = is_own_tool and is_always_approved(ctx, ctx.qualified_tool_name)
            was_rejected = read_run_state(ctx, f"denied {call.id}")
            decision = Deny() if was_rejected else Approve(remember="tool" if remember else None)
            with suppress(NotAllowed):  # The call stays pending for its approver.
                result = yield from self.bridge.settle(call, result, [result.pending.id], decision)
        return result

    @cached_property
    def _may_wait(self) -> bool:
        tool, tools = self.declared.tool, self.bridge.tools
        is_call_tool = tool not in tools and self.declared.name.rstrip("_") == CALL_TOOL
        return any(map(may_wait, tools.toolset.deferred)) if is_call_tool else may_wait(tool)

    def _get_run_id(self, ctx: RunContextWrapper[Any]) -> str | None:
        """Return an id for the run. The SDK has none, and one is generated only if needed, since it is serialized."""
        run_id = read_run_state(ctx, "run")
        if not run_id and (self._may_wait or self.bridge.needs_scheduling):
            run_id = generate_token()
            write_run_state(ctx, "run", run_id)
        return run_id or None

    def _list_interruptions(self, ctx: RunContextWrapper[Any]) -> list[_Interruption]:
        interruptions: list[_Interruption] = []
        while entry := read_run_state(ctx, f"{self.declared.name} {len(interruptions)}"):
            interruptions.append(_Interruption(*json.loads(entry)))
        return interruptions

    def _has_interruption(self, ctx: RunContextWrapper[Any], call: FrameworkCall) -> bool:
        return any(interruption.call_id == call.id for interruption in self._list_interruptions(ctx))

    def _get_qualified_name(self, agent: AgentBase[Any]) -> str:
        """Return the tool's name in `agent`, including any namespace."""
        return next((name for name, adapter in _get_adapters(agent).items() if adapter is self), self.declared.name)


def _get_adapters(agent: AgentBase[Any]) -> dict[str, _AgentsAdapter]:
    adapters = {}
    for tool in agent.tools:
        if isinstance(tool, FunctionTool) and isinstance(tool.on_invoke_tool, _AgentsAdapter):
            adapters[tool.qualified_name] = tool.on_invoke_tool
    return adapters


def _is_approved(ctx: ToolContext[Any]) -> bool:
    if ctx.tool_call is None or not isinstance(ctx.agent, Agent):
        return False
    item, name, call_id = ToolApprovalItem(ctx.agent, ctx.tool_call), ctx.tool_name, ctx.tool_call_id
    return ctx.get_approval_status(name, call_id, tool_namespace=ctx.tool_namespace, current_invocation=item) is True


def _convert_output_part(part: dict[str, Any]) -> dict[str, Any]:
    """Convert a Responses API content part to the SDK's tool output format."""
    kind = part["type"].removeprefix("input_")
    if kind == "audio":
        return {"type": "text", "text": "[Audio was left out.]"}
    return {**part, "type": kind}
