"""Handle one `tools/call` request."""

import asyncio
import json
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolwire._utils.backoff import Backoff
from toolwire._utils.ids import generate_token, hash_parts
from toolwire._utils.log import log_failure
from toolwire.calls import ToolCall, ToolResult
from toolwire.errors import StoreError, ToolwireError, UnknownCall
from toolwire.integrations.mcp.server.elicitation import CALL_ID_PREFIX, Elicitor
from toolwire.integrations.mcp.server.progress import forward_progress
from toolwire.integrations.mcp.server.served_tools import CallToolResponse, ServedTools
from toolwire.integrations.mcp.server.tasks import build_task, describe_status, supports_tasks

_MAX_ROUND_COUNT = 10
"""The official clients raise an error after this many `input_required` responses to one call."""
_POLL_DELAY_RANGE = (0.02, 0.5)
_MAX_POLL_COUNT = 10
_ELICITATION_UNAVAILABLE_MESSAGE = (
    "This tool needs a person's approval or answer, and this client could not ask for it (by elicitation). "
)


class CallToolHandler:
    """Dispatch the call in `params`, with `context` as `Context.value`, and build the response."""

    def __init__(
        self, served: ServedTools, context: Any, request: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> None:
        self._served = served
        self._context = context
        self._request = request
        self._params = params
        self._elicitor = Elicitor(served.registry, context, request)

        # `requestState` is the call's stored id, followed by a slash for each earlier round.
        self._retried_id = params.request_state and params.request_state.rstrip("/")
        self._round_count = 0 if params.request_state is None else params.request_state.count("/") + 1

    async def handle(self, conversation_id: str | None) -> CallToolResponse:
        try:
            result = await self._get_result(conversation_id)
            if result.status != "pending":
                return self._served.build_response(result)
            completion = self._complete_call(result)
            return await forward_progress(
                completion, self._served.tools.bus, result.name, result.call_id, self._request
            )
        except UnknownCall:
            if self._retried_id is not None:
                raise MCPError(types.INVALID_PARAMS, "The requestState does not belong to this call.") from None
            return _build_error_response("No stored call has this id. It may be mistyped, or too old.")
        except ToolwireError as error:
            log_failure(error, "Failed to handle the tools/call request for tool %r", self._params.name)
            if isinstance(error, StoreError) and error.result:
                return self._served.build_response(error.result)
            return _build_error_response("The server could not complete this call.")

    async def _get_result(self, conversation_id: str | None) -> ToolResult:
        """Load the call that the request refers to, or dispatch a new one."""
        served, name, arguments = self._served, self._params.name, self._params.arguments or {}
        if (stored_id := served.get_requested_id(name, arguments)) is not None:
            return await self._elicitor.load_result(stored_id)

        # Request ids are not unique across clients, so generate a call id. Its suffix binds a retry to this request.
        fingerprint = hash_parts(name, json.dumps(arguments, sort_keys=True))
        if self._retried_id is not None:
            return await self._elicitor.load_result(self._retried_id, fingerprint)
        call = ToolCall(CALL_ID_PREFIX + generate_token() + fingerprint, served.get_registered_name(name), arguments)
        dispatch = served.tools.adispatch_calls(
            [call], context=self._context, owner=self._elicitor.owner, conversation_id=conversation_id
        )
        tool_name = served.resolve_tool(call).name
        return (await forward_progress(dispatch, served.tools.bus, tool_name, call.id, self._request)).results[0]

    async def _complete_call(self, result: ToolResult) -> CallToolResponse:
        """Advance the pending `result` until it is final, or waits for something that outlasts this request."""
        elicitor = self._elicitor
        result = await elicitor.apply_responses(result, self._params.input_responses or {})
        backoff, poll_count = Backoff(*_POLL_DELAY_RANGE), 0
        while (result := await elicitor.cancel_if_unsupported(result)).status == "pending":
            forms = elicitor.list_forms(result)
            if forms and self._round_count < _MAX_ROUND_COUNT:
                if self._request.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    state = f"{result.stored_id}{'/' * self._round_count}"
                    requests = elicitor.build_input_requests(result)
                    return {"resultType": "input_required", "inputRequests": requests, "requestState": state}
                result = await elicitor.send_form(result, forms[0])
                self._round_count += forms[0].key in elicitor.problems  # Only invalid answers are limited here.
            elif result.pending_calls or (result.has_started and poll_count >= _MAX_POLL_COUNT):
                return self._build_pending_response(result)
            else:  # Another request or process is executing the call.
                poll_count += 1
                await asyncio.sleep(backoff.increase())
                result = await elicitor.reload_result(result)

        if elicitor.has_failed and result.status == "cancelled":
            outcome = result.text if result.has_started else "It did not run."
            return _build_error_response(_ELICITATION_UNAVAILABLE_MESSAGE + outcome)
        return self._served.build_response(result)

    def _build_pending_response(self, result: ToolResult) -> CallToolResponse:
        """Return a task, or an id for the model. A call that only an approver can start is never a task."""
        stored_id = str(result.stored_id)
        if result.has_started and supports_tasks(self._request):
            return {"resultType": "task", **build_task(result, stored_id)}
        # Without `isError`, a program would read this text as the tool's value.
        request = self._served.describe_result_request(stored_id)
        status = describe_status(result, has_forms=bool(self._elicitor.list_forms(result)))
        return _build_error_response(f"{status} Do not make it again. For its result, {request}")


def _build_error_response(text: str) -> CallToolResponse:
    return {"resultType": "complete", "content": [{"type": "text", "text": text}], "isError": True}
