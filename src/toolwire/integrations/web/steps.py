"""The parts of a reply as a page shows them, whatever the provider and the protocol."""

from dataclasses import dataclass, field
from secrets import token_hex
from typing import Any

from pydantic_core import from_json, to_json

from toolwire._utils.ids import hash_parts
from toolwire.calls import PendingCall, Status, ToolKind, ToolResult
from toolwire.dispatch.turn import Turn


@dataclass(slots=True)
class Call:
    """One tool call on the page."""

    id: str
    """Made here, since a model's ids repeat from turn to turn."""
    name: str
    kind: ToolKind = "server"
    label: str = ""
    description: str | None = None
    input: Any = None
    status: Status = "pending"
    output: Any = None
    """The value as the model reads it. Unless the status is "ok", this is the reason."""
    waited: bool = False
    """Whether the call waits, or once waited, for a decision."""
    pending_id: str | None = None
    """Set while the call waits for a decision. It never leaves the server."""
    expires_at: str | None = None
    editable: bool = False
    needs_approver: bool = False
    """Whether someone other than the chat's owner has to approve it."""
    earlier_ids: list[str] = field(default_factory=list)
    """The ids of the cards that this call had before it changed, and had to be approved again."""

    @property
    def metadata(self) -> dict[str, Any]:
        """What a page needs to choose and fill a card."""
        return without_nulls(
            kind=self.kind,
            label=self.label,
            description=self.description,
            editable=self.editable or None,
            needsApprover=self.needs_approver or None,
        )

    @property
    def waits_for_page(self) -> bool:
        return self.pending_id is not None and not self.needs_approver

    @property
    def waits_for_approver(self) -> bool:
        return self.pending_id is not None and self.needs_approver

    @property
    def asks_for_approval(self) -> bool:
        return self.waits_for_page and self.kind == "approval"

    @property
    def ran_after_approval(self) -> bool:
        return self.kind == "approval" and self.waited and self.status in ("ok", "error", "unknown")

    def update(self, result: ToolResult) -> None:
        """Take the call's current state from its result."""
        self.status = result.status
        # This is what the model reads, so whatever the tool's `format_result` leaves out never reaches the page.
        self.output = result.data
        if result.pending:
            self._wait(result.pending)
            return
        self.pending_id = None
        if not self.waited:
            self.input = browser_safe(result.arguments)

    def close(self, status: Status, reason: str) -> None:
        """Give the call an outcome other than a result."""
        self.status = status
        self.output = reason
        self.pending_id = None

    def _wait(self, pending: PendingCall) -> None:
        if self.pending_id and self.pending_id != pending.id:
            # The call has changed. With a new id, a click on its old card can't approve what nobody has seen.
            self.earlier_ids.append(self.id)
            self.id = hash_parts(pending.id)
        self.waited = True
        self.pending_id = pending.id
        self.input = pending.arguments
        self.description = pending.display.description
        self.editable = pending.editable
        self.expires_at = pending.expires_at.isoformat()
        self.needs_approver = not pending.owner_may_approve


@dataclass(slots=True)
class Step:
    """One response of the model's: its text, and then its calls."""

    id: str = field(default_factory=lambda: token_hex(12))
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    finish_reason: str = "stop"
    """How the response ended: "stop", "length" or "content-filter"."""
    open_turn: str | None = None
    """The id of the stored turn behind this step, until the history has all its results."""
    provisional_start: int | None = None
    """Where the step's provisional messages begin in the history, if the chat went on while a call waited."""
    history_length: int = 0
    """The length of the history up to the end of this step, once the step is in it."""

    @property
    def turn_id(self) -> str:
        """The id of an open step's turn."""
        assert self.open_turn is not None
        return self.open_turn

    @property
    def open_calls(self) -> list[Call]:
        """The calls that have no outcome yet."""
        return [call for call in self.calls if call.status == "pending"]

    @property
    def waiting(self) -> list[Call]:
        """The calls that wait for anyone's decision."""
        return [call for call in self.calls if call.pending_id]

    def update(self, turn: Turn) -> None:
        """Take each call's current state from the turn."""
        for call, result in zip(self.calls, turn.results, strict=True):
            call.update(result)

    def close_lost_calls(self) -> None:
        """Close the calls of a turn that the store no longer has."""
        self.open_turn = None
        for call in self.open_calls:
            call.close("expired", "This call is no longer on record.")


def browser_safe(arguments: dict[str, Any] | None) -> Any:
    """Return arguments that were never validated, without anything that a browser's JSON parser would refuse."""
    try:
        return from_json(to_json(arguments or {}, inf_nan_mode="null"))
    except ValueError:
        return {}


def without_nulls(**fields: Any) -> dict[str, Any]:
    """Leave out the fields that are None. Both clients refuse a null where a field is optional."""
    return {name: value for name, value in fields.items() if value is not None}
