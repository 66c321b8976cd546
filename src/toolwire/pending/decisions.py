"""The decisions that settle a pending call."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final, Literal, TypedDict

from toolwire.bus import Channel


@dataclass(frozen=True, slots=True)
class Approve:
    """Run an approval tool.

    Args:
        arguments: Replaces the displayed arguments. Only an `editable` tool accepts it.
        reason: A note for the audit record. The model does not read it.
        remember: Also approve later calls of this "tool", or those with equal "arguments", in this conversation.
    """

    arguments: Mapping[str, Any] | None = None
    reason: str | None = None
    remember: Literal["tool", "arguments"] | None = None


@dataclass(frozen=True, slots=True)
class Deny:
    """Reject a call of any kind. The model reads `reason`."""

    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    """The output of a client or interactive tool, the answer to a question, or the result of a job."""

    output: Any


@dataclass(frozen=True, slots=True)
class Interrupt:
    """The person would rather talk than answer a client or interactive tool."""

    reason: str = "chat_about_this"


@dataclass(frozen=True, slots=True)
class Fail:
    """A job, or a tool in the front end, has failed. The model reads `message`."""

    message: str


Decision = Approve | Deny | Answer | Interrupt | Fail


class _OwnerWildcard(Enum):
    ANY_OWNER = "ANY_OWNER"


ANY_OWNER: Final = _OwnerWildcard.ANY_OWNER
"""For operators: matches every owner."""

Owner = str | None | Literal[_OwnerWildcard.ANY_OWNER]


class SettleOptions(TypedDict, total=False):
    """The keyword arguments of `ToolRegistry.settle`."""

    owner: Owner
    by: str | None
    context: Any
    resume: bool


@dataclass(frozen=True, slots=True)
class Settlement:
    """Publish one on `SETTLE` to settle a call through the bus. The fields are the arguments of `settle`."""

    id: str
    decision: Decision
    owner: Owner = None
    context: Any = field(default=None, repr=False)
    by: str | None = None


SETTLE: Final = Channel[Settlement]("toolwire:settle")
