"""Guards and `when=`: the user's functions that decide whether a call is rejected, suspended or executed."""

from contextlib import AsyncContextDecorator, ContextDecorator
from inspect import isasyncgenfunction, isgeneratorfunction
from typing import Any, NamedTuple

from toolwire._utils.log import log_failure
from toolwire.calls import Suspension, ToolResult
from toolwire.dispatch.executor import is_interruption
from toolwire.dispatch.middleware import Execution
from toolwire.dispatch.outcomes import create_error_result
from toolwire.dispatch.prepared import PreparedCall
from toolwire.errors import OutcomeUnknown, ToolError, ToolwireError
from toolwire.tools.signature import FunctionAdapter


class Check(NamedTuple):
    """One call of a guard, or of the tool's `when` if not `is_guard`."""

    function: FunctionAdapter
    execution: Execution
    is_guard: bool

    @property
    def argument(self) -> Any:
        return self.execution if self.is_guard else self.execution.input

    def handle_value(self, prepared: PreparedCall, value: object) -> ToolResult | Suspension | None:
        """Return the call's outcome, given the function's return `value`. None lets the call proceed."""
        if not self.is_guard:
            return None if value is False else Suspension("approval")
        if isinstance(value, Exception):  # It is a true value, and a lambda cannot raise it.
            raise value
        if value is not None and not value:
            raise ToolError("This call is not allowed.")
        # A context manager's body has not run, and a generator's value is a list, which is true whatever it yielded.
        function = self.function.function
        if (
            isinstance(value, ContextDecorator | AsyncContextDecorator)
            or isgeneratorfunction(function)
            or isasyncgenfunction(function)
        ):
            raise ToolwireError("A guard is a plain function. Remove its @contextmanager and its yield.")
        if self.execution.responded:
            raise ToolwireError("A guard cannot call respond(). Use a middleware to answer a call.")
        return None

    def handle_error(self, prepared: PreparedCall, error: BaseException) -> ToolResult | Suspension:
        """Return the call's outcome, given the function's exception. An interruption is raised again."""
        if self.is_guard or is_interruption(error):
            return create_rejection(prepared, error)
        log_failure(error, "The when= function of tool %r raised, so the call needs approval", prepared.name)
        return Suspension("approval")


def create_rejection(prepared: PreparedCall, error: BaseException) -> ToolResult:
    """Return the result for the exception of a guard or of a bound argument. An interruption is raised again."""
    if is_interruption(error):
        raise error
    if isinstance(error, OutcomeUnknown):  # It is that function's outcome that is unknown, not the call's.
        cause = error
        error = ToolwireError(f"OutcomeUnknown was raised before tool {prepared.name!r}. The call was not executed.")
        error.__cause__ = cause
    return create_error_result(prepared, error, is_direct=prepared.options.is_direct)
