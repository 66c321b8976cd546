"""The provider-neutral form of a model response."""

from dataclasses import dataclass
from typing import Any

from toolwire.calls import ToolCall
from toolwire.providers.finish_reasons import FinishReason


@dataclass(slots=True, eq=False)
class ParsedResponse:
    """One assistant turn. After `parse_response`, `finish_reason` is always a `Stop`."""

    content: Any
    """The input of `Provider.replay`. It may alias the caller's data, so it is never mutated."""
    calls: list[ToolCall]
    text: str
    finish_reason: FinishReason
    detail: str | None = None
    """The provider's own finish reason or error message."""
    response_id: str | None = None
    """The seed that makes generated call IDs differ between turns. If None, the arguments are the seed."""
    has_other_calls: bool = False
    """Whether the turn has client-side calls that are not function calls, such as calls to a computer tool."""
    resume_token: str | None = None
    container_id: str | None = None
    discards_earlier_calls: bool = False
    """Whether the provider withdrew the calls in the earlier responses of a resumed turn."""
    replayed_calls: list[ToolCall] | None = None
    """The calls for `Provider.replay`, if they differ from the `calls` that get a result."""
    messages: list[Any] | None = None
    """The cached result of `Provider.replay`."""


class StreamedResponse:
    """The base class of `Stream`, for `isinstance` checks that do not load the streaming modules."""

    provider: str
