"""Translate SDK errors into toolwire errors, which state whether the call may have executed."""

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError
from pydantic import ValidationError

from toolwire.errors import OutcomeUnknown, ToolError, ToolwireError
from toolwire.integrations.mcp.client.elicitation import list_sign_in_requests
from toolwire.integrations.mcp.client.endpoint import ServerEndpoint
from toolwire.integrations.mcp.client.size_limit import ResponseTooLarge

OUTCOME_UNKNOWN_MESSAGE = "The server behind this tool is not available. The call may or may not have taken effect."
_MALFORMED_RESPONSE_MESSAGE = "The server's answer was malformed. The call may have taken effect."
_UNREADABLE_RESPONSE_MESSAGE = "The server's answer could not be read. The call may or may not have taken effect."


class ServerUnavailable(ToolwireError, ConnectionError):
    """Starting the MCP server, connecting to it or listing its tools failed."""

    status: int | None = None
    """The HTTP status of the last response, if there was one."""


class RequestNotSent(ToolError):
    """No session could send the request."""

    def __init__(self, message: str = "The server behind this tool is not available. The call did not run.") -> None:
        super().__init__(message)


def translate_connect_error(error: BaseException, statuses: list[int], endpoint: ServerEndpoint) -> ServerUnavailable:
    """Return a `ServerUnavailable` for `error`. It has no `__cause__`, whose text may contain a secret."""
    cause = error
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    if isinstance(cause.__cause__, ResponseTooLarge):
        cause = cause.__cause__

    if isinstance(cause, TimeoutError):
        reason = f"no response within connect_timeout={endpoint.settings.connect_timeout:g} s"
    elif statuses and statuses[-1] >= 300:
        reason = f"HTTP {statuses[-1]}"
        if isinstance(cause, MCPError):
            reason += f", {cause}"
    else:
        reason = str(cause) or repr(cause)

    translated = ServerUnavailable(f"Could not list the MCP server's tools: {endpoint.redactor.redact_error(reason)}")
    translated.status = statuses[-1] if statuses else None
    return translated


def translate_call_error(error: Exception, statuses: list[int]) -> Exception:
    """Return a `ToolError`, or `OutcomeUnknown` if no response arrived. `statuses` are the call's HTTP statuses."""
    if isinstance(error, ValidationError):
        return ToolError(_MALFORMED_RESPONSE_MESSAGE)

    if isinstance(error, OutcomeUnknown):
        return error
    if isinstance(error.__cause__, ResponseTooLarge):
        return OutcomeUnknown(f"{error.__cause__} The call may or may not have taken effect.")
    if isinstance(error, ConnectionClosedError):
        is_connect_error = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
        if is_connect_error and not statuses:
            return RequestNotSent()
        return OutcomeUnknown(OUTCOME_UNKNOWN_MESSAGE)

    if isinstance(error, RequestTimeoutError) or not isinstance(error, MCPError):
        return OutcomeUnknown(OUTCOME_UNKNOWN_MESSAGE)
    if statuses and statuses[-1] >= 500:  # A gateway may time out while the server is still executing the call.
        return OutcomeUnknown(f"HTTP {statuses[-1]}: {error}. The call may or may not have taken effect.")
    if error.code == types.PARSE_ERROR or error.message.startswith(("SSE stream failed", "Unexpected content type")):
        return OutcomeUnknown(_UNREADABLE_RESPONSE_MESSAGE)
    message = "\n".join([str(error), *(f"{item.message} {item.url}" for item in list_sign_in_requests(error))])
    if statuses and statuses[-1] >= 400:
        return ToolError(f"The server answered with an error (HTTP {statuses[-1]}): {message}")
    return ToolError(f"The server answered with an error: {message}")
