"""The calls of one response, between `prepare_call` and the `Turn`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from toolwire.calls import Suspension, ToolCall, ToolResult
from toolwire.dispatch.prepared import DispatchOptions, PreparedCall
from toolwire.dispatch.turn import Turn
lazy from toolwire.providers import ParsedResponse, Provider


class RejectedCall(NamedTuple):
    outcome: ToolResult


@dataclass(slots=True, eq=False, repr=False)
class Batch:
    provider: Provider
    response: ParsedResponse
    options: DispatchOptions
    calls: list[PreparedCall | RejectedCall]
    """In call order."""
    accepted_calls: list[PreparedCall]
    """The calls that neither `prepare_call` nor `check_call` has rejected."""
    must_be_stored: bool
    needs_check: bool = True
    may_suspend: bool = False
    """Whether a call is to a tool that is stored only if it suspends."""
    is_executed: bool = False

    def record_check(self, prepared: PreparedCall, outcome: ToolResult | Suspension | None) -> None:
        """Record the return value of `check_call`."""
        prepared.outcome = outcome
        if needs_store(prepared):
            self.must_be_stored = True
        elif outcome is None and prepared.tool.suspendable:
            self.may_suspend = True

    def remove_rejected_calls(self) -> None:
        self.accepted_calls = [call for call in self.accepted_calls if not isinstance(call.outcome, ToolResult)]

    def has_suspended_call(self) -> bool:
        """Return whether a call suspended while the batch was executed, so that it must be stored after all."""
        self.is_executed = True
        return any(isinstance(call.outcome, Suspension) for call in self.calls)

    def to_turn(self) -> Turn:
        """Return the turn, once every outcome is a result."""
        results: list[Any] = [call.outcome for call in self.calls]
        return Turn(self.provider, self.response, results, None, True, self.options.metadata)


def needs_store(prepared: PreparedCall) -> bool:
    """Return whether a checked call is suspended, may suspend, or must be in the audit record."""
    if prepared.outcome is None:
        policy = prepared.tool.suspension_policy
        return prepared.tool.kind == "approval" or (policy is not None and policy.is_stored_first)
    return isinstance(prepared.outcome, Suspension)


def wrap_calls(calls: list[ToolCall], text: str = "") -> ParsedResponse:
    """Return a placeholder response for `calls` that came without one. It adds no message to a history."""
    response = ParsedResponse(None, calls, text, "tools" if calls else "done")
    response.messages = []
    return response
