"""The provider-neutral events that a `Stream` emits."""

from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True)
class TextDelta:
    """A chunk of the assistant's text."""

    text: str
    type: Literal["text"] = "text"


@dataclass(slots=True)
class CallStarted:
    """The start of a call. `id` is the ID that its result will have, and `name` is as the model wrote it.

    For a call through `call_tool`, all events describe the target tool.
    """

    id: str
    name: str
    type: Literal["call_started"] = "call_started"


@dataclass(slots=True)
class CallDelta:
    """A chunk of a call's arguments, as JSON text."""

    id: str
    text: str
    type: Literal["call_delta"] = "call_delta"


@dataclass(slots=True)
class CallEnded:
    """The end of a call. Whether it may be executed is decided only when the stream is dispatched."""

    id: str
    name: str
    type: Literal["call_ended"] = "call_ended"


StreamEvent = TextDelta | CallStarted | CallDelta | CallEnded
