"""Interrupt a run of the OpenAI Agents SDK from a tool that has already been invoked.

The SDK allows that only for an agent that is used as a tool. `PendingCallAgent` is such an agent, with no language
model: it makes one tool call for each `PendingCall`, and settles it with the decision on that call's interruption.
"""

import json
import sys
from collections import defaultdict
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

from agents import Agent, FunctionTool, Model, ModelResponse, RunConfig, RunContextWrapper, ToolApprovalItem, Usage
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

from toolwire.calls import PendingCall, ToolResult
from toolwire.errors import NotAllowed
from toolwire.integrations.frameworks.bridge import FrameworkBridge, FrameworkCall, build_key
from toolwire.pending.decisions import Approve, Decision, Deny
from toolwire.pending.flow import arun_flow
from toolwire.schema import to_wire_name

_STATE_NAMESPACE = "toolwire:notes"
_MAX_INTERRUPTIONS = 8  # The SDK's time to resume grows much faster than the number of nested interruptions.
_STATE_AGENT: Agent[Any] = Agent(name=_STATE_NAMESPACE)


@dataclass
class _NestedRun:
    call: FrameworkCall
    result: ToolResult
    ctx: RunContextWrapper[Any] | None = None


_current_run: ContextVar[_NestedRun | None] = ContextVar("toolwire_nested_run", default=None)


class PendingCallAgent(Agent[Any]):
    bridge: FrameworkBridge
    tool: FunctionTool

    @classmethod
    def create(cls, bridge: FrameworkBridge) -> Self:
        agent = cls(name="toolwire:pending_calls", model=_PendingCallModel())
        agent.bridge = bridge
        agent.tool = agent.as_tool(
            "pending_calls", "", run_config=RunConfig(), max_turns=sys.maxsize, failure_error_function=None
        )
        return agent

    async def resolve(self, ctx: ToolContext[Any], call: FrameworkCall, result: ToolResult) -> ToolResult:
        """Start or resume the nested run for the pending `result`, and return the latest result."""
        run = _NestedRun(call, result)
        with _current_run.set(run):
            await self.tool.on_invoke_tool(ctx, '{"input": "Start"}')
        return run.result

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Any]:
        """Settle the decided calls. The SDK calls this on resumption, before each response, and to load a state."""
        names = {name for name, _ in _read_requests(run_context).values()}
        if run := _current_run.get():
            run.ctx = run_context
            await self._settle_decided_calls(run, run_context)
            names.update(map(_get_request_name, run.result.pending_calls))
        return [
            FunctionTool(name, "", {}, _acknowledge, strict_json_schema=False, needs_approval=True) for name in names
        ]

    async def _settle_decided_calls(self, run: _NestedRun, ctx: RunContextWrapper[Any]) -> None:
        call_ids = {pending_id: call_id for call_id, (_, pending_id) in _read_requests(ctx).items()}
        previous = None
        while run.result is not previous:  # A permanent decision also applies to the calls of the next step.
            previous = run.result
            ids_by_decision: defaultdict[tuple[Decision, str], list[str]] = defaultdict(list)
            for pending in previous.pending_calls:
                name, call_id = _get_request_name(pending), call_ids.get(pending.id, _STATE_NAMESPACE)
                is_approved = ctx.is_tool_approved(name, call_id)
                if is_approved is False:
                    ids_by_decision[Deny(ctx.get_rejection_message(name, call_id)), name].append(pending.id)
                elif is_approved and pending.reason == "approval":
                    decision = Approve(remember="tool" if is_always_approved(ctx, name) else None)
                    # One call that needs another approver must not hold back the others.
                    ids_by_decision[decision, name if pending.owner_may_approve else pending.id].append(pending.id)
            for (batch_decision, _), ids in ids_by_decision.items():
                with suppress(NotAllowed):
                    run.result = await arun_flow(self.bridge.settle(run.call, run.result, ids, batch_decision))


class _PendingCallModel(Model):
    async def get_response(self, *arguments: Any, **options: Any) -> ModelResponse:
        """Return a tool call for each pending call that has no permanent decision, or else end the nested run."""
        run = _current_run.get()
        assert run is not None and run.ctx is not None
        requests, output = _read_requests(run.ctx), list[Any]()
        for pending in run.result.pending_calls:
            name = _get_request_name(pending)
            if len(output) == _MAX_INTERRUPTIONS or run.ctx.is_tool_approved(name, _STATE_NAMESPACE) is not None:
                continue
            call_id = f"call_{build_key(run.call.key, len(requests))[:24]}"
            # The SDK cannot distinguish a nested call from an outer one that has the same id, name and arguments.
            is_distinct = (name, pending.arguments) != (to_wire_name(run.call.call.name), run.call.call.arguments)
            if not requests and not run.result.has_started and is_distinct:
                call_id = run.call.id or call_id
            requests[call_id] = name, pending.id
            tool_call = ResponseFunctionToolCall(
                type="function_call", id=pending.id, call_id=call_id, name=name, arguments=json.dumps(pending.arguments)
            )
            output.append(tool_call)
        write_run_state(run.ctx, "requests", json.dumps(requests))
        content: list[Any] = [ResponseOutputText(type="output_text", text="Done", annotations=[])]
        message = ResponseOutputMessage(
            type="message", id="done", role="assistant", status="completed", content=content
        )
        return ModelResponse(output or [message], Usage(), None)

    def stream_response(self, *arguments: Any, **options: Any) -> Any:
        raise NotImplementedError("The nested run is never streamed.")


def is_always_approved(ctx: RunContextWrapper[Any], tool_name: str) -> bool:
    """Only `always_approve` approves a call id that no call has."""
    return ctx.is_tool_approved(tool_name, _STATE_NAMESPACE) is True


def read_run_state(ctx: RunContextWrapper[Any], name: str) -> str:
    return ctx.get_rejection_message(_STATE_NAMESPACE, f"{_STATE_NAMESPACE} {name}") or ""


def write_run_state(ctx: RunContextWrapper[Any], name: str, text: str) -> None:
    """Save `text` as a rejection message, the only data that a tool can add to a serialized run state."""
    call_id = f"{_STATE_NAMESPACE} {name}"
    placeholder_call = {"type": "custom_tool_call", "name": _STATE_NAMESPACE, "call_id": call_id, "input": ""}
    ctx.reject_tool(ToolApprovalItem(_STATE_AGENT, placeholder_call), rejection_message=text)


def _read_requests(ctx: RunContextWrapper[Any]) -> dict[str, tuple[str, str]]:
    """Return the tool name and the pending id of each call of the nested run, by call id."""
    requests: dict[str, tuple[str, str]] = json.loads(read_run_state(ctx, "requests") or "{}")
    return requests


def _get_request_name(pending: PendingCall) -> str:
    """A question or a job has a name of its own, so that a permanent decision on it approves nothing."""
    return to_wire_name(pending.name) + ("" if pending.reason == "approval" else f":{pending.reason}")


async def _acknowledge(ctx: ToolContext[Any], arguments: str) -> str:
    return "Done"
