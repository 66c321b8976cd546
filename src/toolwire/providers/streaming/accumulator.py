"""The base class that rebuilds a complete response from stream events."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from pydantic_core import to_json

from toolwire.calls import CALL_TOOL
from toolwire.limits import Limits
from toolwire.providers.base import Provider
from toolwire.providers.call_ids import allocate_id
from toolwire.providers.finish_reasons import ARGUMENTS_TOO_LONG
from toolwire.providers.payload import Fields, TextBuffer, to_plain
from toolwire.providers.streaming.events import CallDelta, CallEnded, CallStarted, StreamEvent, TextDelta
lazy from toolwire.providers.streaming.indirect_calls import IndirectCalls


class StreamedCall:
    """The state of one call in a stream."""

    def __init__(self, wire_id: str | None, name: str, block: Fields) -> None:
        self.wire_id = wire_id
        """The ID that the server sent."""
        self.id = ""
        """The final ID, which its result will have. Empty until `CallStarted` is emitted."""
        self.name = name
        self.block = block
        self.buffer = TextBuffer()
        self.size = 0
        self.parsed_arguments: Any = None
        """Set if the arguments arrived as a parsed value instead of text."""
        self.refusal: str | None = None
        self.ended = False

    @property
    def arguments(self) -> Any:
        """The arguments so far: a parsed value, text, or None."""
        if self.parsed_arguments is not None:
            return self.parsed_arguments
        text = str(self.buffer)
        return text if text.strip() else None

    def reject(self, refusal: str) -> None:
        """Set `refusal`, discard the buffered arguments, and ignore further ones."""
        self.refusal = self.refusal or refusal
        self.parsed_arguments = None
        self.buffer.clear()


class StreamAccumulator(ABC):
    """The state of one stream. A subclass processes its provider's events and builds the equivalent response.

    `Provider.read` parses that response, and each call then takes its ID and arguments from `calls`, in order.
    """

    sends_complete_calls: ClassVar[bool] = False

    def __init__(self, provider: Provider, limits: Limits) -> None:
        self.provider = provider
        self.limits = limits
        self.events: list[StreamEvent] = []
        """The events that `Stream` has not yet returned."""
        self.blocks: list[Fields] = []
        self.calls: list[StreamedCall] = []
        self.block_by_index: dict[Any, Fields] = {}
        self.call_by_index: dict[Any, StreamedCall] = {}
        self.call_by_id: dict[str, StreamedCall] = {}
        self.indirect_calls: IndirectCalls | None = None
        """Created by the first call to `call_tool`."""
        self.response_id = ""
        self.reason = ""
        self.finished = False
        self.error: str | None = None
        self._open_calls: list[StreamedCall] = []
        self._used_ids: set[str] = set()
        self.init_state()

    def init_state(self) -> None:  # noqa: B027 - optional hook
        """Initialize the state of a subclass."""

    @abstractmethod
    def feed(self, event: Fields) -> bool:
        """Process `event`. Return False if it does not belong to this provider."""

    @abstractmethod
    def build_response(self) -> Any:
        """Return the response that is equivalent to the events so far."""

    def is_interrupted(self) -> bool:
        """Return whether the stream ended before the response was complete."""
        return not self.finished

    def emit_text(self, text: Any) -> None:
        if text and isinstance(text, str):
            self.events.append(TextDelta(text))

    def add_block(self, index: Any, block: Fields) -> StreamedCall | None:
        """Start `block` at `index`. If it is a call, emit `CallStarted` and return the call."""
        if self.provider.is_call(block):
            call = self.add_call(index, block)
            self.emit_call_started(call)
            return call
        copied = to_plain(block)
        self.blocks.append(copied)
        self.block_by_index[index] = copied
        self.call_by_index.pop(index, None)
        return None

    def add_call(self, index: Any, block: Fields) -> StreamedCall:
        """Start a call at `index` without emitting `CallStarted`."""
        initial = self.provider.to_call(block)
        call = StreamedCall(initial.id, initial.name, to_plain(block))
        self.calls.append(call)
        self._open_calls.append(call)
        self.call_by_index[index] = call
        self.blocks.append(call.block)
        self.block_by_index[index] = call.block
        if len(self.calls) > self.limits.max_calls:
            call.reject(f"This call did not run: a turn can make at most {self.limits.max_calls} calls.")
        self.add_arguments(call, initial.raw_arguments)
        return call

    def emit_call_started(self, call: StreamedCall) -> None:
        """Allocate the final ID of `call` and emit `CallStarted`, at most once."""
        if call.id:
            return
        response_id = self.response_id or (None if self.sends_complete_calls else "")
        is_unique = self.provider.requires_unique_ids
        call.id = allocate_id(call.wire_id, self._used_ids, response_id, call.arguments, globally_unique=is_unique)
        self.call_by_id[call.id] = call
        self.events.append(CallStarted(call.id, call.name))
        if call.name.rstrip("_") == CALL_TOOL:
            self.indirect_calls = self.indirect_calls or IndirectCalls()
            self.indirect_calls.add(call.id, call.name)
        if call.buffer:
            self.events.append(CallDelta(call.id, str(call.buffer)))

    def add_arguments(self, call: StreamedCall | None, arguments: Any) -> None:
        """Add `arguments` to `call`: a chunk of JSON text, or a parsed value."""
        if call is None or call.refusal or arguments is None:
            return
        if not isinstance(arguments, str):
            if not call.size and not call.parsed_arguments:
                call.parsed_arguments = arguments
                return
            arguments = _as_text(arguments)
        if not arguments:
            return
        if call.parsed_arguments:  # Text follows a parsed value, so both are validated as text.
            self._write_as_text(call)
        call.size += len(arguments)
        if call.size > self.limits.max_argument_size:
            call.reject(ARGUMENTS_TOO_LONG.format(self.limits.max_argument_size))
            return
        call.parsed_arguments = None  # Text replaces the `{}` that a call may start with.
        call.buffer.append(arguments)
        if call.id and not call.ended:
            self.events.append(CallDelta(call.id, arguments))

    def _write_as_text(self, call: StreamedCall) -> None:
        text = _as_text(call.parsed_arguments)
        call.parsed_arguments = None
        self.add_arguments(call, text)

    def replace_arguments(self, call: StreamedCall, arguments: Any) -> None:
        """Replace the buffer of `call` with the complete `arguments`. Emit only text that extends the buffer."""
        streamed = str(call.buffer)
        if isinstance(arguments, str) and arguments.startswith(streamed) and not call.parsed_arguments:
            self.add_arguments(call, arguments[len(streamed) :])
        elif arguments and arguments != "{}":  # Some gateways send empty arguments in the closing event too.
            call.buffer.clear()
            call.parsed_arguments = None
            call.size = 0
            event_count = len(self.events)
            self.add_arguments(call, arguments)
            if streamed:
                del self.events[event_count:]

    def finish_call(self, call: StreamedCall | None) -> None:
        if call is None or call.ended:
            return
        self.emit_call_started(call)
        parsed = call.parsed_arguments
        if parsed is not None:  # CallDelta carries text for every provider.
            self._write_as_text(call)
            if not call.refusal:
                call.parsed_arguments = parsed
        call.ended = True
        self.events.append(CallEnded(call.id, call.name))

    def finish_all_calls(self) -> None:
        for call in self._open_calls:
            self.finish_call(call)
        self._open_calls.clear()

    def drop_calls(self) -> None:
        """Discard the calls so far, because the provider withdrew them."""
        self.finish_all_calls()
        self.calls.clear()

    def finish(self, reason: str) -> None:
        self.reason = reason or self.reason
        self.finished = True
        self.finish_all_calls()

    def fail(self, error: str) -> None:
        self.error = self.error or error
        self.finish_all_calls()


def _as_text(arguments: Any) -> str:
    return to_json(to_plain(arguments)).decode()
