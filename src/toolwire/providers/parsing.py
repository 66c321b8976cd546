"""Parse a response or a stream into calls, and mark the calls that must not be executed."""

from typing import Any

from toolwire.limits import DEFAULT_LIMITS, Limits
from toolwire.providers.base import PROVIDERS, Provider, get_provider
from toolwire.providers.finish_reasons import (
    ARGUMENTS_TOO_LONG,
    INCOMPLETE_ARGUMENTS,
    NO_FINISH_REASON,
    get_refusal,
    is_abnormal,
)
from toolwire.providers.payload import PLACEHOLDER_ID, get_error_message, view
from toolwire.providers.response import ParsedResponse, StreamedResponse
lazy from toolwire.calls import ToolCall
lazy from toolwire.providers.call_ids import allocate_id
lazy from toolwire.providers.diagnostics import make_payload_error
lazy from toolwire.providers.streaming.stream import parse_stream
lazy from toolwire.providers.text_calls import FindSchema, extract_text_calls


def parse(provider: str, response: Any) -> list[ToolCall]:
    """Return the client-side calls in a response, without a registry.

    A missing call ID is None. A call that must not be executed, such as a truncated one, has a `refusal`.

    Args:
        provider: The provider's name.
        response: A response, an assistant message or a `Stream`.
    """
    return parse_response(get_provider(provider), response, None, fill_ids=False).calls


def parse_response(
    provider: Provider,
    response: Any,
    limits: Limits | None,
    fill_ids: bool = True,
    repair: bool = True,
    find_schema: FindSchema | None = None,
) -> ParsedResponse:
    """Parse `response`, make its call IDs unique, and set `refusal` on the calls that must not be executed.

    Args:
        provider: The wire format of `response`.
        response: A response, an assistant message, a `Stream`, or the list of responses of one resumed turn.
        limits: If given, argument text over `max_argument_size` is rejected and discarded before anything parses it.
        fill_ids: Whether to generate an ID for a call that has none.
        repair: Whether to repair streamed argument chunks that do not concatenate to one JSON object.
        find_schema: If given, calls are extracted from the text of a response that has no native calls.
    """
    if type(response) is not dict and isinstance(response, list) and _is_resumed_turn(provider, response):
        parsed = _parse_single(provider, response[-1], fill_ids, repair)
        for earlier_response in reversed(response[:-1]):
            _prepend_response(_parse_single(provider, earlier_response, fill_ids, repair), parsed)
    else:
        parsed = _parse_single(provider, response, fill_ids, repair)

    if find_schema and not (parsed.calls or parsed.has_other_calls or parsed.resume_token):
        extract_text_calls(provider, parsed, (limits or DEFAULT_LIMITS).max_calls, find_schema)
        _assign_ids(provider, parsed, fill_ids)

    finished_normally = parsed.finish_reason in {"done", "tools"} and not parsed.resume_token
    for call in parsed.calls:
        arguments = call.raw_arguments
        if limits is not None and isinstance(arguments, str) and len(arguments) > limits.max_argument_size:
            call.raw_arguments = arguments = None
            call.refusal = ARGUMENTS_TOO_LONG.format(limits.max_argument_size)
        if arguments is None and finished_normally:  # The arguments are empty, not truncated.
            call.raw_arguments = "{}"

    if finished_normally:
        parsed.detail = None
        if parsed.calls or parsed.has_other_calls:
            parsed.finish_reason = "tools"
    elif parsed.resume_token:
        parsed.finish_reason = "continue"
        parsed.replayed_calls = parsed.calls
        parsed.calls = []
    else:
        _reject_incomplete_calls(provider, parsed)
    return parsed


def _parse_single(provider: Provider, response: Any, fill_ids: bool, repair: bool) -> ParsedResponse:
    if type(response) is not dict and isinstance(response, StreamedResponse):
        if get_provider(response.provider).accumulator is provider.accumulator:
            return parse_stream(response, fill_ids=fill_ids, repair=repair)
    elif (parsed := provider.read(response)) is not None:
        # Bare messages are similar across formats, and parsing one in the wrong format would lose its calls.
        calls = parsed.calls
        if calls or parsed.finish_reason != "bare" or not _has_calls_in_any_format(response):
            if len(calls) != 1 or calls[0].id is None or calls[0].id == PLACEHOLDER_ID:
                _assign_ids(provider, parsed, fill_ids)
            return parsed
    elif error := view(response).get("error"):  # Some gateways send errors with HTTP 200, so the SDK returns them.
        return ParsedResponse([], [], "", "failed", get_error_message(error), messages=[])
    raise make_payload_error(provider, PROVIDERS.values(), response, "response")


def _has_calls_in_any_format(message: Any) -> bool:
    return any((parsed := provider.read(message)) and parsed.calls for provider in PROVIDERS.values())


def _assign_ids(provider: Provider, parsed: ParsedResponse, fill_ids: bool) -> None:
    """Replace duplicate call IDs and, if `fill_ids` is true, missing ones."""
    used_ids: set[str] = set()
    for call in parsed.calls:
        wire_id = None if call.id == PLACEHOLDER_ID else call.id
        if wire_id is None or wire_id in used_ids:
            call_id = allocate_id(
                wire_id, used_ids, parsed.response_id, call.raw_arguments, globally_unique=provider.requires_unique_ids
            )
            call.id = call_id if fill_ids or wire_id else None
        else:
            used_ids.add(wire_id)


def _is_resumed_turn(provider: Provider, items: list[Any]) -> bool:
    """Return whether `items` are the responses of one turn, not the blocks of one message."""
    if not items:
        return False
    parsed = provider.read(items[-1])
    is_response = parsed is not None and parsed.finish_reason not in ("bare", "unstated")
    if not is_response and not isinstance(items[-1], StreamedResponse):
        return False
    return all(_has_resume_token(provider, earlier) for earlier in items[:-1])


def _has_resume_token(provider: Provider, response: Any) -> bool:
    parsed = parse_stream(response) if isinstance(response, StreamedResponse) else provider.read(response)
    return parsed is not None and parsed.resume_token is not None


def _prepend_response(earlier: ParsedResponse, parsed: ParsedResponse) -> None:
    parsed.content = earlier.content + parsed.content
    parsed.text = earlier.text + parsed.text
    if not parsed.discards_earlier_calls:
        parsed.calls = earlier.calls + parsed.calls
        parsed.has_other_calls |= earlier.has_other_calls
        parsed.discards_earlier_calls = earlier.discards_earlier_calls


def _reject_incomplete_calls(provider: Provider, parsed: ParsedResponse) -> None:
    """Set `refusal` on the calls of a turn without a normal finish reason, and narrow `finish_reason` to a `Stop`."""
    has_rejected_call = False
    for call in parsed.calls:
        refusal = get_refusal(parsed.finish_reason, call.raw_arguments, detects_truncation=provider.detects_truncation)
        if refusal:
            call.refusal = call.refusal or refusal
            has_rejected_call = True

    if is_abnormal(parsed.finish_reason):
        # Some gateways start a call with "{}" and send its arguments afterward.
        if parsed.calls and parsed.calls[-1].raw_arguments == "{}":
            parsed.calls[-1].refusal = parsed.calls[-1].refusal or INCOMPLETE_ARGUMENTS
    elif has_rejected_call:
        parsed.finish_reason = "cut_off"
        parsed.detail = NO_FINISH_REASON
    else:
        parsed.finish_reason = "tools" if parsed.calls or parsed.has_other_calls else "done"
        parsed.detail = None
