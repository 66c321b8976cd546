"""Provider-neutral records: a call, its suspension and its result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol
lazy from datetime import datetime

from pydantic_core import from_json, to_json

from toolwire.argument_text import parse_argument_text
from toolwire.errors import CallPending
from toolwire.limits import DEFAULT_LIMITS
lazy from toolwire.media import File

ToolKind = Literal["server", "approval", "client", "interactive"]
Status = Literal["ok", "error", "pending", "denied", "expired", "cancelled", "unknown"]
Stop = Literal["tools", "done", "continue", "cut_off", "refused", "failed"]
PendingReason = Literal["approval", "client", "interactive", "input", "job"]
SuspensionReason = Literal[PendingReason, "turn", "checkpoint"]
"""A "turn" waits for an inner turn, and a "checkpoint" only for its state to be stored. Neither takes a decision."""

SEARCH_TOOLS = "search_tools"
CALL_TOOL = "call_tool"
"""The built-in tools of deferred loading. An underscore is appended to a name that a registered tool already has."""


@dataclass(frozen=True, slots=True)
class ToolDisplay:
    """How a UI names a tool. Only approval tools have a `description`: the text of the approval request."""

    label: str
    description: str | None = None


@dataclass(slots=True)
class ToolCall:
    """One call as the model made it."""

    id: str | None
    name: str
    raw_arguments: Any
    """JSON text, or the parsed value if the provider sends one. None for a single block without arguments."""

    refusal: str | None = None
    """Why this call must not run, such as truncation. The model reads it."""

    provider_metadata: dict[str, Any] | None = None
    """JSON data that the provider needs in order to format the result."""

    repairs: tuple[str, ...] = ()
    """The repairs made while parsing the call from the wire format."""

    arguments_are_json: bool = field(default=False, init=False, repr=False, compare=False)
    """Set once dispatch has parsed `raw_arguments` as a JSON object without repairs."""

    @property
    def is_from_program(self) -> bool:
        """Whether a program made the call, in code mode or on the provider's side. It then gets the whole result."""
        return not {"caller", "from_code"}.isdisjoint(self.provider_metadata or ())

    @property
    def deadline(self) -> float:
        """The Unix time at which the provider stops waiting for the result."""
        return float((self.provider_metadata or {}).get("expires_at", "inf"))

    @property
    def arguments(self) -> dict[str, Any] | None:
        """A copy of the arguments before validation, or None if they are not a JSON object."""
        raw_arguments = self.raw_arguments
        if raw_arguments is None:
            return {}
        try:
            text = raw_arguments if isinstance(raw_arguments, str) else to_json(raw_arguments).decode()
            return parse_argument_text(text)[0]
        except ValueError:
            return None


@dataclass(frozen=True, slots=True)
class Suspension:
    """The outcome of a call that has to wait. A tool creates one with the `suspend_for_*` methods of `Context`."""

    reason: SuspensionReason
    """Determines which decisions settle the call."""
    prompt: str | None = None
    answer_type: Any = None
    state: Any = None
    expires_in: float | None = None
    turn: Any = None
    """The inner `Turn`."""


@dataclass(frozen=True, slots=True)
class Resumption[Input = Any]:
    """What `on_resume` receives."""

    answer: Any
    """The output of the `Answer` or, after `suspend_for_turn`, the finished `Turn`."""
    state: Any
    """The `state=` of the suspension."""
    input: Input
    """The call's validated input, with its defaults."""
    decision: DecisionRecord | None = None
    """Who gave the answer or, if that was anonymous, who approved the call."""


class SuspensionPolicy(NamedTuple):
    """How the calls of a suspendable tool are stored. Only built-in tools depart from the defaults."""

    is_stored_first: bool = True
    """If false, a call is stored only once it suspends, and its first step has no `Context.pending_id`."""
    is_replayable: bool = False
    """Whether a step has no side effects other than inner turns with a `key=`, so that it can safely run again.

    Such a step is repeated if its worker dies, is not resumed while an inner outcome is "unknown", and is the scope of
    remembered approvals if the turn has no `conversation_id`.
    """


class Progress(NamedTuple):
    """The latest report of a job."""

    done: float | None
    total: float | None
    message: str | None


@dataclass(frozen=True, slots=True)
class PendingCall:
    """A call that waits for a decision. Pass `id` to `settle`."""

    id: str
    name: str
    kind: ToolKind
    arguments: dict[str, Any]
    display: ToolDisplay
    expires_at: datetime
    turn_id: str
    """The outermost turn, if the call is in an inner one."""
    call_id: str | None
    owner: str | None
    editable: bool
    reason: PendingReason
    created_at: datetime
    metadata: Any = None
    """The `metadata=` given to dispatch."""
    owner_may_approve: bool = True
    """False if the tool's `approver` rejected the owner when the call was made."""
    shown_again: bool = False
    """Whether this replaces an earlier approval request, because the tool changed while the call was pending."""
    prompt: str | None = None
    """The question of an "input", or the message of a "job"."""
    answer_schema: dict[str, Any] | None = None
    """For an "input", the JSON Schema of the answer."""
    progress: Progress | None = None
    rememberable: bool = False
    """Whether the tool lets a client ask for `Approve(remember=...)`, and the call is in a scope that allows it."""
    origin: str | None = None


@dataclass(frozen=True, slots=True)
class DecisionRecord:
    """Who decided a pending call, and when."""

    by: str | None
    at: datetime
    reason: str | None = None
    original_arguments: dict[str, Any] | None = None
    """The arguments as first displayed, if the approver edited them."""
    grant_id: str | None = None
    """The `Grant` that approved the call, in which case `by` is its grantor."""


@dataclass(frozen=True, slots=True)
class Grant:
    """A remembered approval."""

    id: str
    tool: str
    by: str | None
    conversation_id: str | None
    """None for a grant that lasts for the rest of a program."""
    expires_at: datetime
    remember: Literal["tool", "arguments"] = "tool"


class StoredInfo(NamedTuple):
    """What a result has only if its turn is stored."""

    id: str
    created_at: datetime
    owner: str | None
    decision: DecisionRecord | None


class ResultFormatter(Protocol):
    """The part of a `Provider` that `ToolResult` uses."""

    name: str

    def filter_media(self, result: ToolResult) -> ToolResult: ...

    def write_block(self, result: ToolResult) -> Any: ...


@dataclass(slots=True)
class LazyText:
    """Text that is computed on the first `str()`."""

    source: str | Callable[[], str]

    def __str__(self) -> str:
        source = self.source
        self.source = text = source if isinstance(source, str) else source()
        return text


@dataclass(slots=True, weakref_slot=True, eq=False, repr=False)
class ToolResult:
    """The outcome of one call."""

    call: ToolCall
    name: str
    """The tool's registered name, whichever name the model used."""
    _formatter: ResultFormatter
    max_size: int = DEFAULT_LIMITS.max_result_size
    """The limit on the length of `text`."""

    status: Status = "pending"
    value: Any = None
    """The tool's return value, untruncated."""
    text: str = ""
    """What the model reads. Empty only while `status` is "pending"."""
    is_json: bool = False
    """Whether `text` is the complete value, as JSON."""
    media: tuple[File, ...] = ()
    _full_json: str | LazyText | None = None
    _full_text: str | LazyText | None = None

    accepted_arguments: dict[str, Any] | None = None
    """The valid arguments, after restoration and repairs."""
    repairs: tuple[str, ...] = ()
    resolved_call: ToolCall | None = None
    """The call as its tool received it. It differs from `call` only if it came through `call_tool`."""
    was_executed: bool = False
    """Whether this process passed the call to the middleware and the function."""
    duration: float | None = None
    """The seconds that the function ran, or None if it did not run."""
    stored: StoredInfo | None = None
    error: BaseException | None = None
    pending: PendingCall | None = None
    nested_results: tuple[ToolResult, ...] = ()
    """For `run_code`, the results of the program's calls."""

    @property
    def provider(self) -> str:
        """The name of the wire format of `block`."""
        return self._formatter.name

    @property
    def full_json(self) -> str | None:
        """The complete value as JSON, if `text` is something else."""
        return None if self._full_json is None else str(self._full_json)

    @full_json.setter
    def full_json(self, text: str | LazyText | None) -> None:
        self._full_json = text

    @property
    def full_text(self) -> str | None:
        """`text` before truncation, if it was truncated. It is not stored."""
        return None if self._full_text is None else str(self._full_text)

    @full_text.setter
    def full_text(self, text: str | LazyText | None) -> None:
        self._full_text = text

    @property
    def is_truncated(self) -> bool:
        return self._full_text is not None

    @property
    def call_id(self) -> str | None:
        return self.call.id

    @property
    def arguments(self) -> dict[str, Any] | None:
        """The arguments as JSON data in the tool's own shape, or None if they were not a JSON object."""
        if self.accepted_arguments is None:
            return (self.resolved_call or self.call).arguments
        return self.accepted_arguments

    @property
    def stored_id(self) -> str | None:
        """In a stored turn, the call's id for `settle` and `record_outcome`."""
        return self.stored.id if self.stored else None

    @property
    def stored_at(self) -> datetime | None:
        """In a stored turn, when the call was made."""
        return self.stored.created_at if self.stored else None

    @property
    def owner(self) -> str | None:
        """In a stored turn, the turn's owner."""
        return self.stored.owner if self.stored else None

    @property
    def decision(self) -> DecisionRecord | None:
        """In a stored turn, who decided the call."""
        return self.stored.decision if self.stored else None

    @property
    def pending_calls(self) -> list[PendingCall]:
        """`pending` as a list. For a call that waits for an inner turn, all the pending calls of that turn."""
        return [self.pending] if self.pending else []

    @property
    def has_started(self) -> bool:
        """Whether the tool's function has run, even if the call is now pending."""
        return self.duration is not None

    @property
    def stage(self) -> Literal["prepare", "check", "execute"]:
        """The last stage of the pipeline that the call reached: validation, guards and approval, or its function."""
        if self.was_executed or self.has_started:
            return "execute"
        return "prepare" if self.accepted_arguments is None and self.stored is None else "check"

    def cancel_turn(self) -> None:
        """Cancel the stored turn of a pending result that will never be awaited. May block."""

    @property
    def data(self) -> Any:
        """What the model reads, as JSON data: the parsed `text` if `is_json`, or else `text` itself."""
        if not self.is_json:
            return self.text
        try:
            return from_json(self.text, cache_strings="keys")
        except ValueError:  # The nesting exceeds the parser's limit.
            return self.text

    @property
    def block(self) -> Any:
        """The provider's result block."""
        if self.status == "pending":
            raise CallPending(f"The call to {self.name!r} has no result yet. Settle it first.", self)
        return self._formatter.write_block(self._formatter.filter_media(self) if self.media else self)

    def __repr__(self) -> str:
        return f"ToolResult(name={self.name!r}, call_id={self.call_id!r}, status={self.status!r}, text={self.text!r})"
