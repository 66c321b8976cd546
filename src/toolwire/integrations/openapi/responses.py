"""Convert an HTTP response to a tool's return value or error."""

from collections.abc import Callable
from contextlib import suppress
from email.message import Message
from typing import Any

from httpx2 import Response, codes

from toolwire._utils.json_parser import can_contain_long_number, parse_json
from toolwire.errors import OutcomeUnknown, ToolError
from toolwire.integrations.openapi.endpoints import READ_METHODS
from toolwire.integrations.openapi.media_types import is_json, is_text, strip_media_type_parameters
from toolwire.integrations.openapi.response_specs import ResponseSpec
from toolwire.integrations.openapi.transport import BufferedResponse, RequestFailure
from toolwire.integrations.redaction import Redactor
from toolwire.media import File, Image
from toolwire.results.json_text import to_json_text

_MAX_ERROR_LENGTH = 10_000
_GATEWAY_FAILURES = (502, 504, 520, 524)  # The last two are Cloudflare's.
_REPORTED_HEADERS = ("link", "location", "retry-after")
_UNKNOWN_OUTCOME_HINT = "The request may or may not have taken effect. Check before you send it again."


def to_tool_error(error: RequestFailure, method: str) -> Exception:
    """Return the exception to raise for a `method` request that got no complete response."""
    if not error.was_sent:
        return ToolError(f"The API {error}. Nothing was sent.")
    if method in READ_METHODS:
        return ToolError(f"The API {error}.")
    return OutcomeUnknown(f"The API {error}. {_UNKNOWN_OUTCOME_HINT}")


class _ObjectWithHeaders(dict[str, Any]):
    headers: dict[str, str]


class _ArrayWithHeaders(list[Any]):
    headers: dict[str, str]


class _TextWithHeaders(str):
    headers: dict[str, str]


# Each equals the parsed body, so a caller that ignores the headers is not affected by them.
_TYPES_WITH_HEADERS: dict[type, Any] = {dict: _ObjectWithHeaders, list: _ArrayWithHeaders, str: _TextWithHeaders}


def format_response(value: Any) -> Any:
    """Return the model's view of the result `value`. The headers come first, so that truncation keeps them."""
    if isinstance(value, _ObjectWithHeaders):
        if value.headers and "response_headers" in value:
            return {"response_headers": value.headers, "body": dict(value)}
        return {"response_headers": value.headers} | value if value.headers else dict(value)
    if isinstance(value, _ArrayWithHeaders | _TextWithHeaders):
        return {"response_headers": value.headers, "body": list(value) if isinstance(value, list) else str(value)}
    return value


def parse_response(buffered: BufferedResponse, declared: ResponseSpec, redactor: Redactor) -> Any:
    """Return JSON data, text or a file. For a response without content, return its status."""
    response = buffered.response
    headers = {
        name: value
        for name, value in response.headers.items()
        if name in _REPORTED_HEADERS or name in declared.header_names
    }
    is_write = response.request.method not in READ_METHODS
    # 302 and 303 follow a completed write. The other redirects mean that it was not applied.
    if response.is_error or (is_write and response.status_code in (301, 307, 308)):
        message = _format_error(buffered, headers, redactor)
        if is_write and response.status_code in _GATEWAY_FAILURES:
            raise OutcomeUnknown(f"{message}\n{_UNKNOWN_OUTCOME_HINT}")
        raise ToolError(message)

    headers = redactor.redact_result(headers)
    if buffered.is_too_large:
        too_large = f"The response is larger than the limit of {buffered.max_size:,} bytes."
        if is_write:  # An error would prompt the model to retry the write.
            return _describe_status(response, headers) | {"note": f"The request succeeded. {too_large}"}
        raise ToolError(f"{too_large} Ask for less.")
    if response.is_redirect or not buffered.body:
        return _describe_status(response, headers)

    body = _decode_content(buffered, redactor.redact_result)
    # An operation that declares headers has one result shape, whether or not they are present.
    if type(body) in _TYPES_WITH_HEADERS and (headers or declared.has_success_headers):
        body = _TYPES_WITH_HEADERS[type(body)](body)
        body.headers = headers
    elif "link" in headers or "location" in headers:
        return {"response_headers": headers, "body": body}
    return body


def _describe_status(response: Response, headers: dict[str, str]) -> dict[str, Any]:
    return {"status": response.status_code} | {name: value for name, value in headers.items() if name != "status"}


def _decode_content(buffered: BufferedResponse, redact: Callable[[Any], Any]) -> Any:
    response = buffered.response
    media_type = strip_media_type_parameters(response.headers.get("Content-Type", "text/plain"))
    if not is_text(media_type):
        file_class = Image if media_type.startswith("image/") else File
        return file_class(redact(bytes(buffered.body)), media_type, redact(_get_file_name(response)))

    text = buffered.body.decode(response.encoding or "utf-8", errors="replace").removeprefix("\N{BOM}")
    if is_json(media_type):
        with suppress(ValueError):
            return redact(parse_json(text, exact=can_contain_long_number(text)))
    return redact(text)


def _get_file_name(response: Response) -> str:
    message = Message()
    message["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    return message.get_filename("")


def _format_error(buffered: BufferedResponse, headers: dict[str, str], redactor: Redactor) -> str:
    response = buffered.response
    details = "".join(f" ({name.title()}: {value})" for name, value in headers.items())
    content = _decode_content(buffered, lambda value: value)
    if isinstance(content, File):
        content = content.data.decode(errors="replace")
    if buffered.body:
        details += f": {content if isinstance(content, str) else to_json_text(content)}"
    text = f"HTTP {response.status_code} {codes.get_reason_phrase(response.status_code)}".strip()
    text += redactor.redact_error(details)
    return text if len(text) <= _MAX_ERROR_LENGTH else text[:_MAX_ERROR_LENGTH] + " [cut]"
