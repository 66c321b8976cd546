"""Rewrite the stream events of a `call_tool` call as events of its target tool."""

import re
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json

from toolwire.providers.replay import replay_object
from toolwire.providers.streaming.events import CallDelta, CallEnded, CallStarted, StreamEvent, TextDelta

# The usual prefix of such a call. The target's arguments and one closing brace follow.
_PREFIX = re.compile(r'\s*\{\s*"name"\s*:\s*"(?P<name>[^"\\]+)"\s*,\s*"arguments"\s*:\s*(?P<is_object>(?=\{))?')
_MAX_PREFIX_LENGTH = 400


@dataclass
class _IndirectCall:
    id: str
    wire_name: str
    name: str | None = None
    """The name in the `CallStarted` event, once that has been emitted."""
    buffer: list[str] = field(default_factory=list)
    """The text that has not been emitted."""
    size: int = 0
    is_in_arguments: bool = False


class IndirectCalls:
    """Rewrites the events of one stream. `CallStarted` is delayed until the target tool is known."""

    def __init__(self) -> None:
        self._calls: dict[str, _IndirectCall] = {}

    def add(self, call_id: str, wire_name: str) -> None:
        self._calls[call_id] = _IndirectCall(call_id, wire_name)

    def rewrite(self, events: list[StreamEvent]) -> list[StreamEvent]:
        rewritten: list[StreamEvent] = []
        for event in events:
            if isinstance(event, TextDelta) or event.id not in self._calls:
                rewritten.append(event)
            elif isinstance(event, CallDelta):
                rewritten += _process_chunk(self._calls[event.id], event.text)
            elif isinstance(event, CallEnded):
                rewritten += _finish_call(self._calls[event.id])
        return rewritten

    def unwrap_arguments(self, call_id: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the target tool's arguments from the partial `arguments` of the call with `call_id`."""
        call = self._calls.get(call_id)
        if call is None or call.name == call.wire_name:
            return arguments
        return replay_object(arguments.get("arguments"))


def _process_chunk(call: _IndirectCall, text: str) -> list[StreamEvent]:
    events: list[StreamEvent] = []
    call.buffer.append(text)
    if not call.is_in_arguments and call.size < _MAX_PREFIX_LENGTH:
        text = "".join(call.buffer)
        call.size = len(text)
        prefix = _PREFIX.match(text)
        if prefix and call.name is None:
            call.name = prefix["name"]
            events.append(CallStarted(call.id, call.name))
        if prefix and prefix["is_object"] is not None:
            call.is_in_arguments = True
            call.buffer = [text[prefix.end() :]]
    if not call.is_in_arguments or not text.strip():
        return events

    # Buffer a trailing brace until more text follows: the last one is not part of the target's arguments.
    text = "".join(call.buffer)
    ready = text.rstrip().removesuffix("}")
    call.buffer = [text[len(ready) :]]
    if ready:
        events.append(CallDelta(call.id, ready))
    return events


def _finish_call(call: _IndirectCall) -> list[StreamEvent]:
    """Emit the remaining events. Arguments that precede the name, or are a string (strict mode), are one delta."""
    events: list[StreamEvent] = []
    text = "".join(call.buffer)
    envelope = replay_object(text)
    if call.name is None:
        name = envelope.get("name")
        call.name = call.wire_name
        # Any other key indicates an application tool that is itself named call_tool.
        if name and isinstance(name, str) and envelope.keys() <= {"name", "arguments"}:
            call.name = name
        events.append(CallStarted(call.id, call.name))
    if call.name != call.wire_name:
        text = to_json(replay_object(envelope.get("arguments"))).decode()
    if text and not call.is_in_arguments:
        events.append(CallDelta(call.id, text))
    return [*events, CallEnded(call.id, call.name)]
