"""A stored turn, and the state machine of its calls. Nothing here accesses a store or runs a tool.

       .------------------- Suspension ---------------------.
       v                                                    |
    pending --Approve, or resumption--> queued --claim--> running --> done
       |                                   |                 `--lease expired--> done ("unknown")
       `--any other decision, expiry, cancel-----------------------> done

Each pass through "running" is a step: the function, and then each `on_resume`. A step starts at most once.
A call stays queued only behind an unfinished call: the update that unblocks it also claims it.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from toolwire._utils.ids import hash_parts
from toolwire.calls import Status, SuspensionReason, ToolKind
from toolwire.dispatch.outcomes import CANCELLED_TEXT, STOPPED_TEXT
from toolwire.dispatch.scheduling import is_stopped_by
from toolwire.errors import UnknownCall
from toolwire.storage.base import NEVER, RowState
from toolwire.storage.lease import is_lease_expired

_EXPIRED_TEXT = "The call was not answered in time, and did not run."
_JOB_EXPIRED_TEXT = (
    "The tool started a job, which did not report its result in time. It may or may not have taken effect."
)
_WORKER_LOST_TEXT = "The worker that ran this call was lost. It may or may not have taken effect."
_EARLIER_CALL_STOPPED_TEXT = "The call did not run, because an earlier call in this turn did not go ahead."
_EARLIER_CALL_UNKNOWN_TEXT = "The call did not run, because the outcome of an earlier call in this turn is unknown."


@dataclass
class StoredCall:
    """One call of a stored turn. Values that may be large are JSON text, which is parsed only on demand."""

    id: str
    """The turn's id, a dot and a secret. A dot and a token are appended for each new approval request."""
    name: str
    wire_call: dict[str, Any]
    """The model's "id" and "name" for the call, and its provider metadata under "echo"."""
    idempotency_key: str
    arguments: str | None = None
    """Restored and repaired, with generated defaults pinned, before the user's validators."""
    masked_arguments: str | None = None
    """`arguments` with their secrets masked, if they have any."""
    bound_arguments: str | None = None
    """See `bound_values.dump_bound_values`."""
    repairs: list[str] = field(default_factory=list)
    state: Literal["pending", "queued", "running", "done"] = "done"
    kind: ToolKind = "server"
    sequential: bool = False
    expires_at: float = 0
    origin: str | None = None
    """The tool's `origin`, or "" if it has none. None before format 3."""
    guards: dict[str, str] = field(default_factory=dict)
    """The guards that the call has passed. See `identity.identify_hooks`."""

    # The request.
    reason: SuspensionReason | None = None
    """Why the call is, or last was, pending. None if it never was."""
    displayed_arguments: str | None = None
    label: str = ""
    description: str | None = None
    description_fingerprint: str | None = None
    """The fingerprint of the `approval_description` function, if there is one."""
    editable: bool = False
    rememberable: bool = False
    checks_answer: bool = False
    has_approver: bool = False
    owner_may_approve: bool = True

    # The decision.
    decision: dict[str, Any] | None = None
    """The approval, or else the latest decision. The keys are "by", "at", "reason" and optionally "grant"."""
    is_edited: bool = False
    original_arguments: str | None = None
    original_displayed_arguments: str | None = None

    # The suspension.
    step: int = 0
    """How many times the tool has suspended."""
    is_suspendable: bool = False
    is_replayable: bool = False
    needs_tool: bool = False
    """Whether an answer goes through the tool's `on_resume` or `format_result`."""
    prompt: str | None = None
    answer_schema: str | None = None
    answer_type: Any = None
    """See `answer_types.describe_type`."""
    suspension_state: str | None = None
    progress: list[Any] | None = None
    """The step of a job, followed by the fields of its latest `Progress`."""
    inner_turn_id: str | None = None
    """The turn that the call waits for."""
    inner_turn_ids: list[str] = field(default_factory=list)
    """Every turn that its steps have stored. They are held until the call is done."""
    received_decision: str | None = None
    """The decision on a suspension, from when it is accepted until the next step's outcome is saved."""
    early_decision: str | None = None
    """A decision on the suspension that the running step is about to return."""

    # The claim.
    worker_id: str | None = None
    lease_expires_at: float = 0
    is_reserved: bool = False
    """Whether the call is claimed but certainly not started. Its worker clears this before it starts the call."""

    # The result.
    status: Status = "pending"
    text: str = ""
    is_json: bool = False
    value: str | None = None
    """The complete value, if `text` is not."""
    media: str | None = None
    max_size: int | None = None
    duration: float | None = None
    nested_results: str | None = None
    """See `saving.serialize_nested_result`."""

    @property
    def deadline(self) -> float:
        return self.lease_expires_at if self.state == "running" else self.expires_at

    @property
    def is_shown_again(self) -> bool:
        return self.step == 0 and self.id.count(".") > 1

    @property
    def awaits_decision(self) -> bool:
        return self.state == "pending" and self.reason not in ("turn", "checkpoint") and self.received_decision is None

    @property
    def may_be_resumable(self) -> bool:
        """Whether the call waits for a worker or for an inner turn, and not for a decision."""
        return self.state == "pending" and not self.awaits_decision

    @property
    def is_running_job(self) -> bool:
        return self.state == "pending" and self.reason == "job"

    @property
    def is_expired_job(self) -> bool:
        return self.status == "unknown" and self.reason == "job" and self.received_decision is None

    @property
    def pending_id(self) -> str:
        """The id that settles the current suspension."""
        return self.get_step_id(self.step)

    def get_step_id(self, step: int) -> str:
        """Return the id of the suspension before `step`. It cannot be derived from another step's id."""
        if step == 0:
            return self.id
        return f"{self.id}:{step}:{hash_parts(self.id, self.idempotency_key, str(step))[:20]}"

    def needs_refresh(self, now: float) -> bool:
        if self.state == "running":
            return is_lease_expired(self.lease_expires_at)
        return self.state == "pending" and (self.may_be_resumable or self.expires_at < now)

    def is_same_request(self, earlier: StoredCall) -> bool:
        """Return whether the call is still pending, just as it was in its `earlier` version."""
        identity = (self.id, self.step, self.received_decision)
        return self.state == "pending" and identity == (earlier.id, earlier.step, earlier.received_decision)

    def find_step(self, call_id: str) -> int | None:
        """Return the step that `call_id` belongs to, or None if it is not an id of this call."""
        if f"{self.id}.".startswith(f"{call_id}."):
            return 0
        digits = call_id.removeprefix(f"{self.id}:").partition(":")[0]
        step = int(digits) if digits.isdecimal() and len(digits) < 10 else 0
        return step if call_id == self.get_step_id(step) else None

    def copy(self) -> StoredCall:
        """Return a mutable copy. A call whose outcome is known is immutable, so it is shared."""
        if self.status not in ("pending", "unknown"):
            return self
        # Each update copies every call of the turn, and `copy.copy` is several times slower.
        copied = object.__new__(StoredCall)
        copied.__dict__ = vars(self).copy()
        return copied

    def close(self, status: Status, text: str) -> None:
        self.state = "done"
        self.status = status
        self.text = text
        if status != "unknown":  # The call can never run again, so its secrets and its state are not needed.
            self.arguments = self.masked_arguments or self.arguments
            self.masked_arguments = self.original_arguments = None
            self.suspension_state = self.received_decision = self.early_decision = None

    def cancel(self) -> None:
        self.close("cancelled", self._describe_stop("it was cancelled") if self.step else CANCELLED_TEXT)

    def _describe_stop(self, cause: str) -> str:
        """A program's `prompt` lists the calls that it has made."""
        return STOPPED_TEXT.format(cause) + (f"\n{self.prompt}" if self.is_replayable and self.prompt else "")

    def record_decision(self, by: str | None, reason: str | None, now: float) -> None:
        """Record who decided. An approval is never overwritten by the answer to a later step."""
        if not (self.step and self.kind == "approval" and self.decision):
            self.decision = {"by": by, "at": now, "reason": reason}

    def release_claim(self, cancellation_text: str = CANCELLED_TEXT) -> None:
        """Undo the claim on a step that did not start. The call is pending again, or is cancelled if it never was."""
        if self.reason is None:
            self.close("cancelled", cancellation_text)
            return
        self.state = self.status = "pending"
        self.text = ""
        self.worker_id = None
        if self.reason != "approval":  # The resumption is still due.
            return
        self.decision = None
        if self.original_displayed_arguments is not None:
            # The next approver may still be looking at the unedited arguments.
            self.arguments = self.original_arguments
            self.displayed_arguments = self.original_displayed_arguments
            self.masked_arguments = self.masked_arguments and self.displayed_arguments
            self.original_arguments = self.original_displayed_arguments = None
            self.is_edited = False

    def interrupt(self, text: str) -> None:
        """End a step that may have started, and will not finish."""
        if not self.is_replayable:
            self.close("unknown", text)
            return
        if self.step == 0:
            self.reason = "checkpoint"
        self.release_claim()

    def expire(self) -> None:
        if self.reason == "job":
            self.close("unknown", _JOB_EXPIRED_TEXT)
            self.worker_id = None
        elif self.step or self.reason == "checkpoint":
            self.close("expired", self._describe_stop("it did not get its answer in time"))
        else:
            self.close("expired", _EXPIRED_TEXT)


@dataclass
class StoredTurn:
    id: str
    owner: str | None
    provider: str
    response: str
    """The assistant's messages, text and finish reason, as JSON text."""
    created_at: float
    had_context: bool
    calls: list[StoredCall]
    metadata: str | None = None
    """The application's `metadata=`, as JSON text."""
    conversation_id: str | None = None
    key_expires_at: float = 0
    """Until when the turn's `key=` must be remembered. Zero if it has none."""
    resumed_by: str | None = None
    """The id of the one worker that returned `just_finished`."""
    is_corrected: bool = False
    """Whether a late result has replaced an "unknown" since the turn was resumed, and nobody has reloaded it."""
    write_tokens: str = ""
    """One token for each write. A writer that lost the store's reply searches for its own."""

    # For an inner turn.
    outer_call_id: str | None = None
    root_id: str | None = None
    depth: int = 0
    program_id: str | None = None
    """The id of the nearest replayable outer call."""
    is_held: bool = False
    """Whether the outer call may still need this turn, which must then not be pruned or evicted."""

    @property
    def finished(self) -> bool:
        return all(call.state == "done" for call in self.calls)

    @property
    def has_unknown_outcome(self) -> bool:
        return any(call.status == "unknown" for call in self.calls)

    @property
    def is_unresumed(self) -> bool:
        return self.finished and (self.is_corrected or (self.resumed_by is None and self.outer_call_id is None))

    @property
    def row_state(self) -> RowState:
        if not self.finished:
            return "open"
        if self.has_unknown_outcome:
            return "unknown"
        if self.is_held:
            return "held"
        return "done" if self.is_unresumed else "resumed"

    def copy(self) -> StoredTurn:
        return replace(self, calls=[call.copy() for call in self.calls])

    def compute_closing_time(self, now: float) -> float:
        """Return `now` for a finished turn, and for an open one the time when all its calls will have expired."""
        has_job = any(call.is_running_job for call in self.calls)  # It expires as unknown.
        if self.has_unknown_outcome or self.is_held or has_job:
            return NEVER
        return max((call.deadline for call in self.calls if call.state != "done"), default=now)

    def find_calls(self, call_ids: list[str]) -> list[tuple[int, int]]:
        """Return the index of the call, and the step, that each of `call_ids` belongs to. Raises `UnknownCall`."""
        indexes = {get_base_id(call.id): index for index, call in enumerate(self.calls)}
        found = []
        for call_id in call_ids:
            index = indexes.get(get_base_id(call_id))
            step = None if index is None else self.calls[index].find_step(call_id)
            if index is None or step is None:
                raise create_unknown_call_error()
            found.append((index, step))
        return found

    def find_call(self, call_id: str) -> StoredCall:
        return self.calls[self.find_calls([call_id])[0][0]]

    def list_ready_calls(self) -> list[StoredCall]:
        """Return the queued calls that no earlier call blocks."""
        unfinished = [call for call in self.calls if call.state != "done"]
        return [
            call for call in unfinished if call.state == "queued" and (not call.sequential or call is unfinished[0])
        ]

    def list_claimed_calls(self, worker_id: str) -> list[StoredCall]:
        return [call for call in self.calls if call.state == "running" and call.worker_id == worker_id]

    def can_requeue(self, call: StoredCall) -> bool:
        """Return whether a program made `call` and needs no decision on it, so that its replay can execute it."""
        return call.reason is None and self.is_held and self.program_id == self.outer_call_id

    def release_call(self, call: StoredCall) -> None:
        """Undo the claim on a `call` that did not start."""
        if self.can_requeue(call):
            call.state, call.worker_id = "queued", None
        else:
            call.release_claim()

    def apply_timeouts(self, now: float) -> None:
        """Close the expired calls, those whose lease has expired, and the sequential calls that these stop."""
        stop_text = None
        for call in self.calls:
            if call.state != "done":
                is_executing = call.state == "running" and not call.is_reserved
                is_started = is_executing or call.step > 0 or call.reason == "checkpoint"
                if call.state == "pending" and call.expires_at < now and call.received_decision is None:
                    call.expire()
                elif stop_text and call.sequential and not is_started:
                    call.close("cancelled", stop_text)
                elif call.state == "running" and is_lease_expired(call.lease_expires_at):
                    if call.is_reserved:
                        self.release_call(call)
                    else:
                        call.interrupt(_WORKER_LOST_TEXT)
            if call.state == "done" and stop_text is None and is_stopped_by(True, call.status):
                stop_text = _EARLIER_CALL_UNKNOWN_TEXT if call.status == "unknown" else _EARLIER_CALL_STOPPED_TEXT

    def needs_refresh(self, now: float) -> bool:
        """Return whether a reader may have work to do: a timeout, a resumption, or an outer call to check."""
        return (self.is_held and not self.finished) or any(call.needs_refresh(now) for call in self.calls)


def get_turn_id(call_id: object) -> str:
    """Return the id of the turn that contains the stored call `call_id`."""
    return call_id.partition(".")[0] if isinstance(call_id, str) else ""


def compute_turn_id(owner: str | None, key: str) -> str:
    """Return the id of the turn that `owner` stores under `key`."""
    return hash_parts(owner, key)


def create_unknown_call_error() -> UnknownCall:
    """Return the same error for a wrong id and a wrong owner, so that it does not reveal which ids exist."""
    return UnknownCall("No stored call or turn has that id for this owner.")


def get_base_id(call_id: str) -> str:
    """Return the part of `call_id` that all the ids of one call share."""
    return ".".join(call_id.partition(":")[0].split(".")[:2])
