"""Wait for a call through LangGraph's interrupts.

LangGraph resumes a task by running it again, and gives `interrupt` all the task's resume values by position. Each
interrupt is therefore recorded in the store, as its call's digest, so that a replay consumes only its own values.
"""

from contextlib import suppress
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime
from langgraph.types import Interrupt as GraphInterruptValue
from langgraph.types import interrupt

from toolwire.calls import PendingCall, ToolResult
from toolwire.errors import ApprovalRequired, InvalidArguments, InvalidDecision, NotAllowed
from toolwire.integrations.frameworks.bridge import (
    FrameworkBridge,
    FrameworkCall,
    build_key,
    may_wait,
    reject_call,
    reject_unrecorded_call,
    serialize_request,
)
from toolwire.pending.decisions import Answer, Approve, Decision, Deny, Fail, Interrupt
from toolwire.pending.flow import DualStep, Flow

_INTERRUPT_CONFLICT_MESSAGE = "This call did not run, because only one call of a turn can wait for the user."


class GraphCall:
    """One execution of `call` in a graph's task, or outside a graph if `runtime` is None."""

    def __init__(
        self, bridge: FrameworkBridge, call: FrameworkCall, configurable: dict[str, Any], runtime: Runtime[Any] | None
    ) -> None:
        self._bridge = bridge
        self._call = call
        self._configurable = configurable
        self._task_key = self._digest = ""
        if runtime and (task := runtime.execution_info):
            self._task = task
            call.turn_key = task.checkpoint_id
            call.conversation_id = None if task.thread_id is None else str(task.thread_id)
            if configurable.get("__pregel_checkpointer") and (call.is_replayed or may_wait(call.tool)):
                self._task_key = build_key("langgraph", task.thread_id, task.checkpoint_id, task.task_id)
                self._digest = build_key(call.id, call.call.name, call.call.raw_arguments)
                call.key = build_key(self._task_key, self._digest)
        call.is_replayed &= call.key is not None

    def get_result(self) -> Flow[ToolResult]:
        """Return the call's final result, or raise `GraphInterrupt`."""
        bridge, call = self._bridge, self._call
        result = yield from self._find_result()
        result = result or (yield from self._reject_if_record_is_lost()) or (yield from bridge.dispatch(call))
        pending = result.pending
        if pending and call.key is None:
            yield from bridge.cancel(call, result)
            raise ApprovalRequired(f"The {pending.kind} tool {pending.name!r} requires a graph with a checkpointer.")
        if call.key is None or not may_wait(call.tool) or result.stored is None:
            return result
        # Resume values are addressed to a task, not a call, so only the call that records first may interrupt it.
        digest = yield from (self._save_record(0) if pending else self._load_record(0))
        if digest not in (None, self._digest):
            latest = (yield from bridge.cancel(call, result)) if pending else result
            is_rejected = latest.status == "cancelled" and not latest.has_started
            return reject_call(call, _INTERRUPT_CONFLICT_MESSAGE) if is_rejected else latest
        if pending:
            return (yield from self._resume_or_interrupt(result))
        index = 0
        with suppress(GraphInterrupt):  # Consume this call's values, so that the node's next `interrupt` gets its own.
            while (yield from self._load_record(index)):
                interrupt(None)
                index += 1
        return result

    def _find_result(self) -> Flow[ToolResult | None]:
        call = self._call
        if call.key and call.tool.kind != "server":  # Format 2 stored a pending call under the key of its task.
            turn = yield from self._bridge.find_turn(call, self._task_key)
            if turn is not None and turn.text == self._digest:
                call.key = self._task_key
                yield from self._save_record(0)
        return (yield from self._bridge.find_result(call))

    def _reject_if_record_is_lost(self) -> Flow[ToolResult | None]:
        """Reject the call if the task is resumed from a request of which the store has no record."""
        call = self._call
        shown = (yield from self._load_shown_interrupt()) if call.key else None
        if not shown or (yield from self._load_record(0)) or (yield from self._bridge.find_turn(call, self._task_key)):
            return None
        if shown.value["tool_call_id"] == call.id:
            _read_resume_values()
            return reject_unrecorded_call(call, may_have_started=call.tool.suspendable)
        is_same_registry = shown.value["name"] in self._bridge.tools
        return reject_unrecorded_call(call, may_have_started=True) if is_same_registry else None

    def _resume_or_interrupt(self, result: ToolResult) -> Flow[ToolResult]:
        """Apply the newest resume value, since an earlier one that failed must not take effect later."""
        shown = yield from self._load_shown_interrupt()
        values = _read_resume_values()
        for index in range(1, len(values)):
            yield from self._save_record(index)
        error_fields = {}
        # LangGraph passes on a repeated value for the task's first interrupt as the answer to the current one.
        resume_map = self._configurable.get("__pregel_resume_map")
        if values and shown and not (result.has_started and resume_map and shown.id not in resume_map):
            try:
                for pending in result.pending_calls:
                    if pending.id == shown.value["pending_id"]:
                        decision = _parse_decision(values[-1], pending)
                        result = yield from self._bridge.settle(self._call, result, [pending.id], decision)
            except (InvalidDecision, InvalidArguments, NotAllowed) as error:
                error_fields = {"error": str(error)}  # Raising would leave the invalid value in the checkpoint.
        if result.pending:
            yield from self._save_record(len(values))
            request = serialize_request(result)
            interrupt({"type": f"tool_{request['reason']}", "tool_call_id": self._call.id, **request, **error_fields})
        return result

    def _load_shown_interrupt(self) -> Flow[GraphInterruptValue | None]:
        """Return the interrupt that the task is resumed from, if it is the request of a pending call."""
        scratchpad = self._configurable["__pregel_scratchpad"]
        if not scratchpad.resume and scratchpad.get_null_resume(False) is None:
            return None
        task, checkpointer = self._task, self._configurable["__pregel_checkpointer"]
        namespace = task.checkpoint_ns.rpartition("|")[0]
        location = {"thread_id": task.thread_id, "checkpoint_ns": namespace, "checkpoint_id": task.checkpoint_id}
        config = {"configurable": location}
        checkpoint = yield DualStep(lambda: checkpointer.get_tuple(config), lambda: checkpointer.aget_tuple(config))
        for task_id, channel, interrupts in checkpoint.pending_writes if checkpoint else ():
            if (task_id, channel) == (task.task_id, "__interrupt__"):
                shown: GraphInterruptValue = interrupts[0]
                return shown if isinstance(shown.value, dict) and "pending_id" in shown.value else None
        return None

    def _load_record(self, index: int) -> Flow[str | None]:
        turn = yield from self._bridge.find_turn(self._call, build_key(self._task_key, index))
        return None if turn is None else turn.text

    def _save_record(self, index: int) -> Flow[str]:
        return self._bridge.save_text(self._call, build_key(self._task_key, index), self._digest)


def _read_resume_values() -> list[Any]:
    """Consume the task's remaining resume values."""
    values = []
    with suppress(GraphInterrupt):
        while True:
            values.append(interrupt(None))
    return values


def _parse_decision(resume_value: Any, pending: PendingCall) -> Decision:
    """Parse a decision of LangChain's human-in-the-loop middleware, or an `answer`, `interrupt` or `fail`."""
    match resume_value:
        case {"type": "approve"}:
            return Approve()
        case {"type": "edit", "edited_action": {"args": dict(arguments), **rest}}:
            if rest.get("name", pending.name) != pending.name:
                raise InvalidDecision(f"An edit cannot change the tool: edited_action.name must be {pending.name!r}.")
            return Approve(arguments)
        case {"type": "reject"}:
            return Deny(resume_value.get("message"))
        case {"type": "answer", "output": output}:
            return Answer(output)
        case {"type": "interrupt"}:
            return Interrupt(resume_value.get("message") or Interrupt().reason)
        case {"type": "fail", "message": str(message)}:
            return Fail(message)
    example = '{"type": "approve"}' if pending.reason == "approval" else '{"type": "answer", "output": ...}'
    raise InvalidDecision(f'Resume with a decision, such as {example} or {{"type": "reject"}}.')
