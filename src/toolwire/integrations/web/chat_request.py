"""The protocol-independent form of a client request. All of its content is untrusted."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

from toolwire.errors import ToolwireError
from toolwire.pending.decisions import Answer, Decision, Interrupt

type ProtocolName = Literal["ai-sdk", "ag-ui"]

# The no-op Python validator lets other threads run. Without it, pydantic holds the GIL for the whole validation.
type BoundedList[T] = Annotated[list[T], Field(fail_fast=True, max_length=10_000), AfterValidator(lambda items: items)]
type Id = Annotated[str, StringConstraints(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f]*$")]


class ChatError(ToolwireError):
    """An error whose message is safe to send to the client.

    Args:
        message: The text that the client receives.
        status: The HTTP status code, used if the response has not started.
    """

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class RequestModel(BaseModel):
    """Base model for request bodies. Unknown fields are ignored."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True, defer_build=True)


@dataclass(frozen=True, slots=True)
class UserMessage:
    """A message from the user."""

    id: str
    text: str
    attachments: list[dict[str, Any]]
    """The non-text parts, unmodified."""

    @classmethod
    def from_parts(cls, id: str, parts: list[dict[str, Any]]) -> Self:
        """Join the text parts, and collect the other parts as attachments.

        Args:
            id: The client-generated message id.
            parts: The message content, in either protocol.
        """
        texts = []
        attachments = []
        for part in parts:
            if part.get("type") != "text":
                attachments.append(part)
            elif isinstance(part.get("text"), str):
                texts.append(part["text"])

        text = "\n".join(texts)
        if not text.strip() and not attachments:
            raise ChatError("The user's message is empty.")
        return cls(id, text, attachments)

    @property
    def parts(self) -> list[dict[str, Any]]:
        """The text and the attachments as one list of parts."""
        text_parts = [{"type": "text", "text": self.text}] if self.text else []
        return [*text_parts, *self.attachments]


@dataclass(slots=True)
class ChatRequest:
    """One POST request: the last user message, the user's decisions, and the client's current state."""

    protocol: ProtocolName
    chat_id: str
    message: UserMessage | None = None
    """The last user message, which may be a retry. None if `continues_earlier_reply` is true."""
    unanswered_messages: list[tuple[str, list[dict[str, Any]]]] = field(default_factory=list)
    """The id and the parts of each user message after the client's last reply."""
    continues_earlier_reply: bool = False
    """Whether the client is continuing a reply other than its last."""
    has_reply: bool = False
    """Whether the client has any reply to `message`."""
    regenerate: bool = False
    decisions: dict[str, list[Decision]] = field(default_factory=dict)
    """Candidate decisions in order of preference, by call id, for every call that the client has ever decided."""
    received_texts: dict[str, str] = field(default_factory=dict)
    """The text that the client has received, by step id."""
    received_call_ids: set[str] = field(default_factory=set)
    """Calls that the client has received completely."""
    partial_call_ids: set[str] = field(default_factory=set)
    """Calls whose arguments were still streaming when the client disconnected."""
    open_call_ids: list[str] = field(default_factory=list)
    """Calls that have no outcome on the client, and that this response can update."""
    result_message_ids: dict[str, str] = field(default_factory=dict)
    """The id of the client's result message, by call id."""
    page_tools: list[dict[str, Any]] = field(default_factory=list)
    run_id: str = ""


def parse_tool_output(output: Any) -> Decision:
    """Parse a client's tool output. Neither protocol has a widget interrupt, so it is encoded as an output."""
    if not isinstance(output, dict) or output.get("status") != "interrupted":
        return Answer(output)
    return Interrupt(output["reason"]) if isinstance(output.get("reason"), str) else Interrupt()


def require_owner(owner: object) -> str:
    """Reject a missing `owner`. None is valid elsewhere, but here all anonymous users would share their chats."""
    if owner is None or owner == "":
        raise ChatError("Sign in to use this chat.", 401)
    if not isinstance(owner, str):
        raise TypeError(f"owner must be str, got {type(owner).__name__}")
    return owner
