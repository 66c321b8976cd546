"""The public interface to a stream accumulator."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from toolwire.errors import ProviderError, UnknownCall
from toolwire.limits import DEFAULT_LIMITS, Limits
from toolwire.providers.base import PROVIDERS, get_provider
from toolwire.providers.finish_reasons import NO_FINISH_REASON
from toolwire.providers.payload import PLACEHOLDER_ID, get_error_message, get_type, to_plain, view
from toolwire.providers.replay import replay_object
from toolwire.providers.response import ParsedResponse, StreamedResponse
from toolwire.providers.streaming.accumulator import StreamAccumulator
from toolwire.providers.streaming.deltas import CHUNK_REPAIR, repair_chunks
from toolwire.providers.streaming.events import StreamEvent
lazy from toolwire.providers.diagnostics import classify_payload, describe_unprocessed_payload, make_payload_error


class Stream(StreamedResponse):
    """Accumulates one assistant turn from a provider's stream. Feed it every event, then pass it to `dispatch_all`.

    Args:
        provider: The name of the provider that sends the events.
        limits: The maximum argument size and number of calls to buffer.
        unwrap_calls: Whether a call to `call_tool` is reported with the name and arguments of its target tool.
    """

    def __init__(self, provider: str, *, limits: Limits = DEFAULT_LIMITS, unwrap_calls: bool = True) -> None:
        self._provider = get_provider(provider)
        if self._provider.accumulator is None:
            raise ProviderError(f"{provider} does not stream calls. Pass each request to dispatch.")
        self.provider = self._provider.name
        self._accumulator: StreamAccumulator = self._provider.accumulator(self._provider, limits)
        self._unwrap_calls = unwrap_calls
        self._closed = False
        self._has_known_event = False
        self._unknown_event: Any = None

    def feed(self, event: Any) -> list[StreamEvent]:
        """Process one provider event, and return the resulting stream events.

        Args:
            event: A wire dict or an SDK's event object.
        """
        if self._closed:
            raise ProviderError("This Stream is closed. Create a new one for each response.")
        fields = view(event)
        is_known = self._accumulator.feed(fields)
        if fields.get("error") or fields.get("type") == "error":
            self._accumulator.fail(get_error_message(fields.get("error") or fields))
            is_known = True
        if is_known:
            self._has_known_event = True
        elif self._is_usage_error(event):
            raise make_payload_error(self._provider, PROVIDERS.values(), event, "event")
        else:  # Providers add event types without notice.
            self._unknown_event = event
        return self._drain_events()

    def close(self, error: BaseException | None = None) -> list[StreamEvent]:
        """End the stream and its open calls, and return the resulting stream events.

        Args:
            error: The exception that interrupted the stream, if any. No call is then executed.
        """
        self._closed = True
        if error is not None:
            self._accumulator.fail(f"{type(error).__name__}: {error}")
        self._accumulator.finish_all_calls()
        return self._drain_events()

    def wrap(self, events: Iterable[Any]) -> Iterator[StreamEvent]:
        """Feed every event, yield the resulting stream events, and close. An SDK exception is recorded and re-raised.

        Args:
            events: The SDK's stream, or any iterable of its events.
        """
        try:
            for event in events:
                yield from self.feed(event)
        except Exception as error:
            yield from self.close(error)
            raise
        yield from self.close()

    async def awrap(self, events: AsyncIterable[Any]) -> AsyncIterator[StreamEvent]:
        """The async form of `wrap`.

        Args:
            events: The SDK's async stream, or any async iterable of its events.
        """
        try:
            async for event in events:
                for update in self.feed(event):
                    yield update
        except Exception as error:
            for update in self.close(error):
                yield update
            raise
        for update in self.close():
            yield update

    def partial_arguments(self, call_id: str) -> dict[str, Any]:
        """Return the arguments of a call as far as they can be parsed. They are unvalidated, so only display them.

        Args:
            call_id: The `id` of the call's `CallStarted` event.
        """
        call = self._accumulator.call_by_id.get(call_id)
        if call is None:
            raise UnknownCall(f"No call with call_id {call_id!r} has started in this stream.")
        arguments = call.arguments
        if isinstance(arguments, str):
            with suppress(ValueError):
                text = arguments.removeprefix("{}").encode(errors="ignore")  # Some gateways send "{}" first.
                arguments = from_json(text, allow_partial="trailing-strings")
        if self._accumulator.indirect_calls and self._unwrap_calls:
            return self._accumulator.indirect_calls.unwrap_arguments(call_id, replay_object(arguments))
        return replay_object(arguments)

    def _drain_events(self) -> list[StreamEvent]:
        accumulator = self._accumulator
        events, accumulator.events = accumulator.events, []
        if accumulator.indirect_calls and self._unwrap_calls:
            return accumulator.indirect_calls.rewrite(events)
        return events

    def _is_usage_error(self, event: Any) -> bool:
        """Return whether an unknown `event` is a usage error, as opposed to a new event type or a keep-alive."""
        fields = view(event)
        if describe_unprocessed_payload(event) or not (fields or isinstance(event, dict)):
            return True
        if self._has_known_event or get_type(fields) == "ping":
            return False
        return classify_payload(PROVIDERS.values(), event, "event") is not None


def parse_stream(stream: Any, *, fill_ids: bool = True, repair: bool = False) -> ParsedResponse:
    """Parse the turn in `stream` as its complete response would be parsed. Parameters are as in `parse_response`."""
    accumulator: StreamAccumulator = stream._accumulator
    unknown_event = stream._unknown_event
    if unknown_event and not stream._has_known_event and view(unknown_event).get("type") != "ping":
        raise make_payload_error(stream._provider, PROVIDERS.values(), unknown_event, "event")

    parsed: ParsedResponse | None = stream._provider.read(accumulator.build_response())
    if parsed is None or len(parsed.calls) != len(accumulator.calls):
        raise ProviderError(f"The events in this stream do not add up to a response from {stream.provider}.")
    parsed.response_id = accumulator.response_id or parsed.response_id
    if accumulator.error:
        parsed.finish_reason = "failed"
        parsed.detail = accumulator.error
    elif accumulator.is_interrupted() and parsed.finish_reason != "refused":
        parsed.finish_reason = "cut_off"
        parsed.detail = NO_FINISH_REASON

    for call, streamed in zip(parsed.calls, accumulator.calls, strict=True):
        accumulator.emit_call_started(streamed)
        call.id = streamed.id if fill_ids or call.id not in (None, PLACEHOLDER_ID) else None
        call.name = to_plain(streamed.name)
        call.raw_arguments = streamed.arguments
        call.refusal = streamed.refusal or call.refusal
        if repair and (repaired := repair_chunks(streamed.buffer, is_finished=parsed.finish_reason == "done")):
            call.raw_arguments = repaired
            call.repairs += (CHUNK_REPAIR,)
    return parsed
