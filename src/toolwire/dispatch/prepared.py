"""The records that a call carries through the pipeline."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from toolwire.calls import ResultFormatter, StoredInfo, Suspension, ToolCall, ToolResult
from toolwire.errors import NotRunnable
from toolwire.tools.input_adapter import InputAdapter
from toolwire.tools.options import Hook
from toolwire.tools.signature import FunctionAdapter
from toolwire.tools.tool import Tool

type ClientHandlers = Mapping[str, Hook[Any]]


class TurnOptions(TypedDict, total=False):
    """The keyword arguments of `ToolRegistry.dispatch_all`."""

    context: Any
    owner: str | None
    metadata: Any
    key: str | None
    client_handlers: ClientHandlers | None
    concurrency: int | None
    conversation_id: str | None


@dataclass(slots=True)
class DispatchOptions:
    """The application's arguments to one dispatch. `ToolRegistry.dispatch_all` describes them."""

    context: Any = None
    owner: str | None = None
    metadata: Any = None
    key: str | None = None
    client_handlers: ClientHandlers | None = None
    concurrency: int | None = None
    conversation_id: str | None = None
    is_direct: bool = False
    """True for `ToolRegistry.call`: no model is involved, so nothing is repaired and errors are raised, not logged."""


@dataclass(slots=True, eq=False, repr=False)
class CallInfo:
    """The fields of a `ToolResult` that do not depend on the outcome."""

    call: ToolCall
    name: str
    provider: ResultFormatter
    max_size: int
    resolved_call: ToolCall | None = None
    arguments: dict[str, Any] | None = None
    """The valid arguments as JSON data, before the user's validators."""
    repairs: tuple[str, ...] = ()
    was_executed: bool = False
    duration: float | None = None
    stored: StoredInfo | None = None


class PreparedCall(CallInfo):
    """A call whose tool is resolved and whose arguments are valid."""

    __slots__ = (
        "adapter",
        "amend_result",
        "function",
        "idempotency_key",
        "input",
        "needs_check",
        "options",
        "outcome",
        "pending_id",
        "started_at",
        "tool",
    )

    arguments: dict[str, Any]

    def __init__(
        self,
        call: ToolCall,
        resolved_call: ToolCall,
        tool: Tool,
        input: Any,
        arguments: dict[str, Any],
        repairs: tuple[str, ...],
        provider: ResultFormatter,
        max_size: int,
        options: DispatchOptions,
    ) -> None:
        self.call = call
        self.name = tool.name
        self.provider = provider
        self.max_size = max_size
        self.resolved_call = resolved_call
        self.arguments = arguments
        self.repairs = repairs
        self.was_executed = False
        self.duration = None
        self.stored = None
        self.tool = tool
        self.function: FunctionAdapter | None = tool.function_adapter
        """The tool's function, or the client handler that answers for it."""
        self.adapter: InputAdapter = tool.input
        """The adapter that built `input`. For a tool with `bound_arguments`, it holds this call's values."""
        self.input = input
        """What the function receives."""
        self.options = options
        self.needs_check = False
        """False if `check_call` has nothing to do, so that callers can skip it."""
        self.idempotency_key: str | None = None
        self.pending_id = ""
        """For `Context.pending_id`. Empty unless this is a stored step of a suspendable tool."""
        self.started_at: float | None = None
        """The `perf_counter` reading at the function's start. None while it is certain that it has not started."""
        self.outcome: ToolResult | Suspension | None = None
        """None while the call is still to be executed."""
        self.amend_result: Callable[[ToolResult], None] | None = None
        """Called before the result is published, as for a built-in tool that has more to report than its value."""

    def require_function(self) -> FunctionAdapter:
        """Return `function`. Raises `NotRunnable` if this registry has none for the tool."""
        if self.function is not None:
            return self.function
        if self.tool.signature and self.tool.signature.is_unbound_method:
            raise NotRunnable(
                f"Tool {self.name!r} is a method: register it from an instance, or pass instance_factory=."
            )
        raise NotRunnable(f"Tool {self.name!r} has no function to run in this registry.")
