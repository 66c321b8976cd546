"""Error messages for a payload of the wrong kind or from the wrong provider."""

from collections.abc import AsyncIterable, Awaitable, Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import Any, Literal, Protocol

from toolwire.errors import ProviderError
from toolwire.limits import DEFAULT_LIMITS
from toolwire.providers.payload import Fields, get_type, view
from toolwire.providers.response import ParsedResponse, StreamedResponse

PayloadKind = Literal["call", "response", "event"]

_KIND_LABELS = {"call": "one call block", "response": "a response", "event": "a stream event"}
_HINTS = {
    "call": "Pass it to dispatch, or pass the whole response to dispatch_all.",
    "response": "Pass it to dispatch_all.",
    "event": "Feed each event to a toolwire.Stream, then pass that to dispatch_all.",
}
_UNREAD_STREAM = "a stream. Read its events through toolwire.Stream(...).wrap, then pass that Stream to dispatch_all."


class MatchScore(IntEnum):
    """The confidence in a payload's classification. A message or response with calls scores one more."""

    BLOCK_OR_EVENT = 1
    MESSAGE = 2
    EVENT = 3
    RESPONSE = 4
    CALL = 5
    EXPECTED_EVENT = 6


class PayloadReader(Protocol):
    """The members of `Provider` that classification uses."""

    name: str

    @property
    def accumulator(self) -> type[Any] | None: ...
    def is_standalone_call(self, block: Fields) -> bool: ...
    def read(self, response: Any) -> ParsedResponse | None: ...


def make_payload_error(
    provider: PayloadReader, candidates: Iterable[PayloadReader], payload: Any, expected: PayloadKind
) -> ProviderError:
    """Return an error that states the `expected` kind, and what `payload` appears to be among the `candidates`."""
    fields = view(payload)
    keys = list(fields)[:8]
    if description := describe_unprocessed_payload(payload):
        actual = f"got {description}"
    elif match := classify_payload([provider, *candidates], payload, expected):
        provider_name, kind = match
        hint = f"Pass {provider_name!r} as the provider." if kind == expected else _HINTS[kind]
        actual = f"this looks like {_KIND_LABELS[kind]} from {provider_name}. {hint}"
    elif not fields:
        actual = f"got {type(payload).__name__}."
    elif expected != "call":
        actual = f"got {type(payload).__name__} with the keys {keys}."
    else:
        block = f"a block of type {get_type(fields)[:60]!r}" if get_type(fields) else f"one with the keys {keys}"
        actual = f"{block} is not a call to a function tool. dispatch_all selects those from a response."
    return ProviderError(f"Expected {_KIND_LABELS[expected]} from {provider.name}, but {actual}")


def classify_payload(
    providers: Iterable[PayloadReader], payload: Any, expected: PayloadKind
) -> tuple[str, PayloadKind] | None:
    """Return the most likely provider name and kind of `payload`. The first provider wins a tie."""
    matches = [
        (score, provider.name, kind)
        for provider in providers
        for score, kind in _score_payload(provider, payload, expected)
    ]
    return max(matches, key=lambda match: match[0])[1:] if matches else None


def _score_payload(provider: PayloadReader, payload: Any, expected: PayloadKind) -> Iterator[tuple[int, PayloadKind]]:
    if provider.is_standalone_call(view(payload)):
        yield MatchScore.CALL, "call"
    elif parsed := provider.read(payload):
        score = MatchScore.MESSAGE if parsed.finish_reason == "bare" else MatchScore.RESPONSE
        yield score + bool(parsed.calls), "response"

    is_list = isinstance(payload, list) and len(payload) > 0
    event = view(payload[0] if is_list else payload)
    if not _is_stream_event(provider, event):
        return
    if expected == "event":
        yield MatchScore.EXPECTED_EVENT, "event"
    elif is_list and get_type(event) in ("text", "thinking"):  # Content blocks have these types too.
        yield MatchScore.BLOCK_OR_EVENT, "event"
    else:
        yield MatchScore.EVENT, "event"


def _is_stream_event(provider: PayloadReader, event: Fields) -> bool:
    if provider.accumulator:
        with suppress(ProviderError):
            return bool(provider.accumulator(provider, DEFAULT_LIMITS).feed(event))
    return False


def describe_unprocessed_payload(payload: Any) -> str | None:
    """Describe a `payload` that must be decoded, awaited or consumed first. Return None for any other."""
    if isinstance(payload, (str, bytes, bytearray)):
        return "text. Decode it with json.loads first."
    if isinstance(payload, Awaitable):
        return "an awaitable. Await it first."
    if isinstance(payload, StreamedResponse):
        return f"a Stream for {payload.provider}. Pass it to dispatch_all with that provider."
    if isinstance(payload, dict):
        is_boto3_stream = "stream" in payload and "ResponseMetadata" in payload
        return _UNREAD_STREAM if is_boto3_stream else None
    if isinstance(payload, (Iterator, AsyncIterable)) or type(payload).__name__.endswith(("Stream", "StreamManager")):
        return _UNREAD_STREAM
    if callable(getattr(payload, "json", None)) and hasattr(payload, "status_code"):
        return "an HTTP response. Pass its .json()."
    return None
