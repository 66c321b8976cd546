"""Fake model responses in any provider's wire format, for testing a tool loop without a model."""

import json
from hashlib import sha256
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from toolwire.providers import get_provider
from toolwire.providers.payload import is_json_object
from toolwire.testing.fake_responses import FakeCall, FakeTurn, write_events, write_response

__all__ = ["response", "stream"]

type CallSpec = tuple[str, Any] | tuple[str, Any, str]


def response(provider: str, *calls: CallSpec, text: str = "", stop: Literal["cut_off"] | None = None) -> dict[str, Any]:
    """Return a complete response, as the JSON data that the provider's API sends.

    Args:
        provider: The provider's name.
        *calls: Each is `(name, arguments)` or `(name, arguments, id)`. `arguments` is JSON data or raw text, which
            need not be valid. A missing ID is derived from the content of the response.
        text: The assistant's text, which precedes the calls.
        stop: "cut_off" for a response that reached the token limit.
    """
    return write_response(get_provider(provider), _make_turn(calls, text, stop))


def stream(
    provider: str, *calls: CallSpec, text: str = "", stop: Literal["cut_off"] | None = None
) -> list[dict[str, Any]]:
    """Return the stream events equivalent to `response`, with the text and arguments split into chunks.

    Args:
        provider: The provider's name.
        *calls: As for `response`.
        text: The assistant's text, which precedes the calls.
        stop: "cut_off" for a response that reached the token limit.
    """
    return write_events(get_provider(provider), _make_turn(calls, text, stop))


def _make_turn(calls: tuple[CallSpec, ...], text: str, stop: str | None) -> FakeTurn:
    if stop not in (None, "cut_off"):
        raise ValueError(f"stop must be 'cut_off' or None, got {stop!r}.")
    for call in calls:
        if not isinstance(call, (tuple, list)) or len(call) not in (2, 3):
            raise TypeError(f"Each call must be (name, arguments) or (name, arguments, id), got {call!r}.")

    argument_texts = [_as_text(call[1]) for call in calls]
    names = [call[0] for call in calls]
    turn_id = sha256(ascii((names, argument_texts, text)).encode()).hexdigest()[:8]
    fake_calls = []
    for index, (call, argument_text) in enumerate(zip(calls, argument_texts, strict=True)):
        call_id = call[2] if len(call) == 3 else f"call_{turn_id}_{index}"
        arguments = json.loads(argument_text) if is_json_object(argument_text) else call[1]
        fake_calls.append(FakeCall(call_id, call[0], arguments, argument_text))
    return FakeTurn(turn_id, fake_calls, text, is_truncated=stop == "cut_off")


def _as_text(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments
    return json.dumps(arguments, ensure_ascii=False, default=to_jsonable_python)
