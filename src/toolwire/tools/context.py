"""Dependency injection: values that the application, and never the model, passes to a tool."""

from collections.abc import Callable
from math import inf
from typing import Any
lazy from datetime import timedelta

from toolwire._utils.ids import generate_token
from toolwire.calls import Suspension
from toolwire.errors import NotRunnable
lazy from toolwire.tools.options import parse_duration

type ProgressReporter = Callable[[float | None, float | None, str | None], object]


class Context[T = Any]:
    """Annotate a parameter with `Context[App]` to receive the `context=` passed to dispatch.

    Args:
        value: The application's context object.
        call_id: The ID that the model assigned to the call.
        owner: The `owner=` of the call's turn.
        metadata: The `metadata=` of the call's turn.
        conversation_id: The `conversation_id=` of the call's turn.
        pending_id: See the property. Defaults to a random token. Empty if the call has none.
        idempotency_key: A key for deduplication by an external API. Defaults to a random token.
        report: The callback that `progress` invokes.
        required: Whether reading a `value` of None raises `NotRunnable`.
    """

    __slots__ = (
        "_instance",
        "_pending_id",
        "_prepared",
        "_report",
        "_required",
        "_value",
        "call_id",
        "cancelled",
        "conversation_id",
        "deadline",
        "idempotency_key",
        "metadata",
        "owner",
    )

    _instance: Any
    """What the tool's `instance_factory` provided. Otherwise it is unset."""

    def __init__(
        self,
        value: T,
        *,
        call_id: str | None = None,
        owner: str | None = None,
        metadata: Any = None,
        conversation_id: str | None = None,
        pending_id: str | None = None,
        idempotency_key: str | None = None,
        report: ProgressReporter | None = None,
        required: bool = False,
    ) -> None:
        self._value = value
        self._prepared: Any = None
        """The `PreparedCall`, for built-in tools."""
        self._report = report
        self._required = required
        self.call_id = call_id
        self.owner = owner
        self.metadata = metadata
        self.conversation_id = conversation_id
        self._pending_id = generate_token() if pending_id is None else pending_id
        self.idempotency_key: str = idempotency_key or generate_token()
        self.cancelled: bool = False
        """True after a timeout or cancellation. A long-running sync tool should poll it and return early."""
        self.deadline: float = inf
        """The `time.perf_counter()` value at which the call times out. An async tool may postpone it."""

    @property
    def value(self) -> T:
        """The `context=` passed to dispatch or `settle`."""
        if self._value is None and self._required:
            raise NotRunnable("This tool reads ctx.value, but no context= was passed.")
        return self._value

    @property
    def pending_id(self) -> str:
        """The id that `settle` will take for the suspension that this step returns."""
        if not self._pending_id:
            raise NotRunnable("ctx.pending_id is available only to a tool that is defined with suspendable=True.")
        return self._pending_id

    def suspend_for_job(
        self, *, message: str | None = None, state: Any = None, expires_in: float | timedelta | None = None
    ) -> Suspension:
        """Return this to wait until server code settles `pending_id` with `Answer` or `Fail`.

        Args:
            message: What the job is doing, for `PendingCall.prompt`.
            state: JSON data for `Resumption.state`.
            expires_in: How long to wait before the outcome is "unknown". Defaults to the tool's or the registry's.
        """
        return Suspension("job", message, None, state, parse_duration(expires_in, "expires_in"))

    def suspend_for_input(
        self, prompt: str, *, answer_type: Any = str, state: Any = None, expires_in: float | timedelta | None = None
    ) -> Suspension:
        """Return this to wait for the owner's `Answer` to a question.

        Args:
            prompt: The question.
            answer_type: The type or JSON Schema that the answer is validated against.
            state: JSON data for `Resumption.state`.
            expires_in: How long to wait. Defaults to the tool's or the registry's.
        """
        return Suspension("input", prompt, answer_type, state, parse_duration(expires_in, "expires_in"))

    def suspend_for_turn(self, turn: object, *, state: Any = None) -> Suspension:
        """Return this to wait until an inner turn, such as a sub-agent's, is finished.

        Args:
            turn: An unfinished `Turn`, from a registry that has the same store.
            state: JSON data for `Resumption.state`.
        """
        return Suspension("turn", state=state, turn=turn)

    def progress(self, done: float | str | None = None, total: float | None = None, message: str | None = None) -> None:
        """Report progress, as `progress(3, 10, "Searching")` or just `progress("Searching")`.

        Args:
            done: The amount of work completed, or the message alone.
            total: The total amount of work, if known.
            message: A human-readable status message.
        """
        if isinstance(done, str):
            done, message = None, done
        if self._report:
            self._report(done, total, message)
