"""Decode a request's body, in either protocol, to a `ChatRequest`."""

import re

from pydantic import ValidationError
from pydantic_core import from_json

from toolwire.integrations.web import ag_ui, ai_sdk
from toolwire.integrations.web.chat_request import ChatError, ChatRequest

MAX_BODY_SIZE = 8 * 1024 * 1024

# Group 1 matches escapes to preserve: a backslash or a surrogate pair. The alternative matches a lone surrogate.
_ESCAPES = re.compile(rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)


def read_request(body: bytes | bytearray, content_type: str | None, max_size: int = MAX_BODY_SIZE) -> ChatRequest:
    """Decode a request in either protocol.

    Args:
        body: The body of the POST.
        content_type: Its Content-Type header.
        max_size: The largest body to accept, in bytes.

    Raises:
        ChatError: The request is invalid. `status` is the HTTP status code.
    """
    # CSRF protection: a cross-origin request with this content type requires a CORS preflight.
    media_type = (content_type or "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise ChatError("The request's content type must be application/json.", 415)
    if len(body) > max_size:
        raise ChatError(f"The request is larger than the limit of {max_size} bytes.", 413)

    # JavaScript allows lone surrogates, but the parser rejects them, so one would break every later request.
    body = _ESCAPES.sub(lambda match: match[1] or b"\\ufffd", body)
    try:
        data = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise ChatError(f"The request is not readable JSON: {error}.") from error
    if not isinstance(data, dict):
        raise ChatError("The request must be a JSON object.")

    try:
        return ag_ui.parse_request(data) if "threadId" in data else ai_sdk.parse_request(data)
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        path = ".".join(str(key) for key in first_error["loc"])
        detail = f"{path}: {first_error['msg']}"
        raise ChatError(f"This is not an AI SDK or AG-UI chat request. {detail[:300]}.") from error
