"""Advance a stored call on behalf of an MCP client, by eliciting the approvals and answers that it waits for."""

import asyncio
from collections.abc import Mapping
from time import time
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.server.request_state import authenticated_principal
from pydantic import ValidationError

from toolwire._registry import ToolRegistry
from toolwire._utils.log import log_failure
from toolwire.calls import ToolResult
from toolwire.errors import InvalidArguments, NotAllowed, NotRunnable, UnknownCall
from toolwire.integrations.approval_prompt import is_owner_decision
from toolwire.integrations.mcp.server.forms import Form, create_forms
from toolwire.pending.record import get_turn_id

CALL_ID_PREFIX = "mcp-"
"""Distinguishes the calls of MCP clients from the application's own, which no client can read or settle."""


class Elicitor:
    """The operations of one request on a stored call. `tools` is the full registry, because a tool may be replaced.

    Store updates are shielded from cancellation, so a client disconnect neither interrupts a call nor loses its result.

    Attributes:
        problems: Why an answer was rejected, by the key of its form.
        has_failed: Whether the call was cancelled because the client could not display a form.
    """

    def __init__(self, tools: ToolRegistry, context: Any, request: ServerRequestContext[Any]) -> None:
        self.owner = authenticated_principal(request)
        self.problems: dict[str, str] = {}
        self.has_failed = False
        self._tools = tools
        self._context = context
        self._request = request
        self._forbidden_ids: set[str] = set()

    async def load_result(self, stored_id: str, call_id_suffix: str = "") -> ToolResult:
        """Return the current result of the client's call `stored_id`, or raise `UnknownCall`."""
        turn = await asyncio.shield(self._tools.aturn(get_turn_id(stored_id), self.owner, resume=False))
        result = turn.results[0]
        # If a deployment requires a new approval, the call's new id has the old id as its prefix.
        is_matching_id = stored_id != turn.id and f"{result.stored_id}.".startswith(f"{stored_id}.")
        call_id = str(result.call_id) if turn.provider == "mcp" else ""
        if not (is_matching_id and call_id.startswith(CALL_ID_PREFIX) and call_id.endswith(call_id_suffix)):
            raise UnknownCall
        return await self.reload_result(result)

    async def reload_result(self, result: ToolResult) -> ToolResult:
        """Read `result` again, which also runs a step that is due."""
        reload = self._tools.aturn(get_turn_id(result.stored_id), self.owner, context=self._context)
        return (await asyncio.shield(reload)).results[0]

    def list_forms(self, result: ToolResult) -> list[Form]:
        calls = [call for call in result.pending_calls if is_owner_decision(call, self.owner)]
        calls = [call for call in calls if call.id not in self._forbidden_ids]
        return create_forms(calls, self._request.protocol_version)

    def build_input_requests(self, result: ToolResult) -> dict[str, Any]:
        return {
            form.key: {"method": "elicitation/create", "params": form.build_params(self.problems.get(form.key))}
            for form in self.list_forms(result)
        }

    async def apply_responses(self, result: ToolResult, responses: Mapping[str, object]) -> ToolResult:
        """Settle each current form that has a response. Any other response is unsolicited or superseded."""
        for form in self.list_forms(result):
            if isinstance(response := responses.get(form.key), types.ElicitResult):
                result = await asyncio.shield(self._settle_form(result, form, response))
        return result

    async def send_form(self, result: ToolResult, form: Form) -> ToolResult:
        """Send `form` within the open request, as revisions before 2026-07-28 do, and apply the response."""
        params = form.build_params(self.problems.get(form.key))
        try:
            async with asyncio.timeout(min(call.expires_at for call in form.calls).timestamp() - time() + 0.01):
                response = await self._request.session.elicit_form(
                    params["message"], params["requestedSchema"], self._request.request_id
                )
        except TimeoutError:
            return await self.reload_result(result)
        except MCPError, ValidationError:
            self.has_failed = True
            return await self.cancel_call(result)
        except BaseException:
            await self.cancel_call(result)
            raise
        return await self.apply_responses(result, {form.key: response})

    async def cancel_if_unsupported(self, result: ToolResult) -> ToolResult:
        """Cancel the call if it needs a form and the client has no form elicitation."""
        capabilities = self._request.session.client_capabilities
        elicitation = capabilities.elicitation if capabilities else None
        # Form mode is the default when the client declares no mode.
        is_supported = elicitation is not None and (elicitation.form is not None or elicitation.url is None)
        if is_supported or not self.list_forms(result):
            return result
        self.has_failed = True
        return await self.cancel_call(result)

    async def cancel_call(self, result: ToolResult) -> ToolResult:
        """Cancel the call. If it has already expired or been settled, return that result."""
        return (await asyncio.shield(self._tools.acancel(get_turn_id(result.stored_id), self.owner))).results[0]

    async def _settle_form(self, result: ToolResult, form: Form, response: types.ElicitResult) -> ToolResult:
        try:
            for ids, decision in form.parse_response(response):
                for turn in await self._tools.asettle_all(ids, decision, owner=self.owner, context=self._context):
                    result = turn.results[0]
        except InvalidArguments as error:
            self.problems[form.key] = str(error)
        except NotAllowed:  # The owner's permission to approve was revoked during the elicitation.
            self._forbidden_ids.update(call.id for call in form.calls)
        except NotRunnable as error:
            log_failure(error, "The call to tool %r cannot run in this server, so it is cancelled", result.name)
            return await self.cancel_call(result)
        return result
