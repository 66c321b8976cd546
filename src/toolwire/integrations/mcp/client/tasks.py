"""Poll an MCP task for its result: a core feature of revision 2025-11-25, and an extension since 2026-07-28."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcp import ClientSession, MCPError, types
from mcp.client.session import ClientRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import RootModel, TypeAdapter

from toolwire._utils.backoff import Backoff
from toolwire.errors import OutcomeUnknown
from toolwire.integrations.mcp.client.elicitation import raise_for_questions

TASKS_EXTENSION = "io.modelcontextprotocol/tasks"

_POLL_DELAY_RANGE = (0.02, 1.0)
_CANCEL_TIMEOUT = 1
_RawResult = RootModel[dict[str, Any]]
_INPUT_REQUEST: TypeAdapter[types.InputRequest] = TypeAdapter(types.InputRequest)


class _TaskRequest(types.Request[dict[str, Any], str]):
    name_param = "taskId"


@dataclass
class TaskPoller:
    """Poll `task_id`. Each status counts as progress. If `can_suspend`, a question raises `InputRequired`."""

    session: ClientSession
    task_id: str
    on_progress: Callable[[None, None, str | None], None]
    can_suspend: bool

    @property
    def _is_modern(self) -> bool:
        return self.session.protocol_version in MODERN_PROTOCOL_VERSIONS

    async def fetch_result(self, responses: dict[str, Any]) -> dict[str, Any]:
        """Send `responses` to the task's earlier questions, and return the raw result of the tool call."""
        try:
            task = await self._poll(responses)
        except MCPError as error:
            raise OutcomeUnknown(f"Polling the task failed: {error}. It may or may not have taken effect.") from error
        except asyncio.CancelledError:
            with suppress(Exception):
                await asyncio.wait_for(self._send("tasks/cancel"), _CANCEL_TIMEOUT)
            raise

        if task["status"] == "cancelled":
            raise OutcomeUnknown("The server cancelled the task. It may or may not have taken effect.")
        if not self._is_modern:
            return await self._send("tasks/result")  # The server asks its questions while this request is open.
        if task["status"] == "failed":
            raise MCPError.from_error_data(types.ErrorData.model_validate(task["error"]))
        return {"resultType": "complete", **task["result"]}

    async def _poll(self, responses: dict[str, Any]) -> dict[str, Any]:
        backoff = Backoff(*_POLL_DELAY_RANGE)
        answered_keys: set[str] = set()  # A task may still list a request after its answer has arrived.
        previous_message = None
        while True:
            if responses:
                answered_keys.update(responses)
                await self._send("tasks/update", inputResponses=responses)
            task = await self._send("tasks/get")
            is_waiting = task["status"] == "working" or (task["status"] == "input_required" and self._is_modern)
            if not is_waiting:
                return task
            message = task.get("statusMessage")
            self.on_progress(None, None, None if message == previous_message else message)
            previous_message = message

            requests = {
                key: item for key, item in (task.get("inputRequests") or {}).items() if key not in answered_keys
            }
            if self.can_suspend:
                raise_for_questions(requests, task_id=self.task_id)
            responses = {key: await self._call_callback(key, request) for key, request in requests.items()}
            if not responses:
                interval = task.get("pollIntervalMs") or task.get("pollInterval")
                await asyncio.sleep(interval / 1000 if interval else backoff.increase())

    async def _call_callback(self, key: str, request: Any) -> Any:
        context = ClientRequestContext(session=self.session, request_id=key)
        response = await self.session.dispatch_input_request(context, _INPUT_REQUEST.validate_python(request))
        if isinstance(response, types.ErrorData):
            raise MCPError.from_error_data(response)
        return response

    async def _send(self, method: str, **params: Any) -> dict[str, Any]:
        request = _TaskRequest(method=method, params={"taskId": self.task_id, **params})
        return (await self.session.send_request(request, _RawResult)).root
