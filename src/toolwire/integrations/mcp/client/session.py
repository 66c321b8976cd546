"""One MCP client session, from initialization until it is lost or closed."""

import asyncio
from contextlib import AsyncExitStack, suppress
from typing import Any

from mcp import Client, MCPError, types
from mcp.client import NotificationFilter
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from toolwire._utils.backoff import Backoff
from toolwire._utils.log import log_failure, log_warning
from toolwire.integrations.mcp.client.elicitation import InputRequired
from toolwire.integrations.mcp.client.endpoint import ServerEndpoint, record_http_statuses
from toolwire.integrations.mcp.client.error_mapping import (
    ServerUnavailable,
    translate_call_error,
    translate_connect_error,
)
from toolwire.integrations.mcp.client.remote_call import RemoteCall, current_call, intercept_tool_call
from toolwire.integrations.mcp.client.size_limit import LineLimit, current_line_limit
from toolwire.integrations.mcp.client.tool_listing import ListingCallback, fetch_tool_listing, filter_invalid_tools
from toolwire.integrations.redaction import current_redactor

RETRY_DELAY_RANGE = (0.25, 10.0)
_CLOSE_TIMEOUT = 10
_TOOL_REFRESH_TIMEOUT = 1
# The specification requires 404, but many servers return 400.
_EXPIRED_SESSION_STATUSES = (400, 404)


class SessionExpired(Exception):
    """The server rejected a call because its session id is unknown. The call was not executed."""


class ManagedSession:
    """A session that runs in a dedicated task, because the SDK must close a client in the task that opened it.

    Only a session that has `on_listing` lists the tools, so one user's view of the server never changes the registry.

    Attributes:
        failure: The connection error, if any. It is set before `opened`.
        opened: Set when the connection attempt succeeds or fails.
        is_draining: Whether the session has stopped accepting calls.
    """

    def __init__(self, endpoint: ServerEndpoint, on_listing: ListingCallback | None) -> None:
        self.failure: ServerUnavailable | None = None
        self.is_draining = False
        self._endpoint = endpoint
        self._connect_timeout = endpoint.settings.connect_timeout
        self._line_limit = LineLimit(endpoint.settings.max_response_size)
        self._on_listing = on_listing
        self._client: Client
        self._active_calls: set[RemoteCall] = set()
        self._needs_health_check = False
        self._question_lock = asyncio.Lock()
        self.opened = asyncio.Event()
        self._finished = asyncio.Event()
        self._tools_changed = asyncio.Event()
        self._tools_refreshed = asyncio.Event()
        self.task = asyncio.create_task(self._run(), eager_start=True)

    def close(self) -> None:
        """Start closing, even with calls in progress. `task` completes after any server subprocess exits."""
        self.is_draining = True
        self._finished.set()
        if not self.opened.is_set() and not self.task.cancelling():
            self.task.cancel()

    async def call(self, call: RemoteCall) -> types.CallToolResult:
        """Send `call` once, without retrying.

        Raises:
            SessionExpired: The call is safe to retry in a new session.
            InputRequired: The server asked a question.
            ToolError: The request was not sent, or the server returned an error.
            OutcomeUnknown: The request was sent and no response arrived.
        """
        self._active_calls.add(call)
        try:
            with record_http_statuses() as statuses, self._endpoint.redactor.redact_logs():
                result = await call.send(self._client)
        except InputRequired:
            raise
        except Exception as error:
            was_rejected = len(statuses) == 1 and statuses[0] in _EXPIRED_SESSION_STATUSES
            if was_rejected and await self._is_session_expired():
                self._start_draining()
                raise SessionExpired from error
            error.__cause__ = self._line_limit.error or error.__cause__
            raise translate_call_error(error, statuses) from error
        finally:
            self._needs_health_check |= call.has_timed_out
            self._active_calls.remove(call)
            self._finish_if_idle()

        # If the call changed the tool list, wait for the refresh so that the next model request includes it.
        with suppress(TimeoutError):
            async with asyncio.timeout(_TOOL_REFRESH_TIMEOUT):
                await self._tools_refreshed.wait()
        return result

    async def check_health(self, timeout: float) -> None:
        """After a call has timed out, stop using a subprocess that does not respond within `timeout` seconds."""
        has_timeout = self._needs_health_check or any(call.has_timed_out for call in self._active_calls)
        if self.is_draining or not (has_timeout and self._endpoint.command):
            return
        try:
            with suppress(MCPError, ValidationError):
                await asyncio.wait_for(self._client.list_tools(), timeout)
            self._needs_health_check = False
        except TimeoutError:
            log_warning("Restarting the MCP server %r, which has stopped responding", self._endpoint.origin)
            self._start_draining()

    async def _route_question(self, context: object, question: Any) -> types.ElicitResult | types.ErrorData:
        """Pass a legacy server's question to the call that caused it. Only an HTTP stream identifies that call."""
        call = current_call.get() or await self._find_blocked_call()
        if call is None or call.is_suspended or call.task.done():
            return types.ErrorData(code=types.INVALID_REQUEST, message="The question belongs to no single open call.")
        return await call.request_answer(question)

    async def _find_blocked_call(self) -> RemoteCall | None:
        """Wait until all active calls but one have finished. A second question meanwhile is ambiguous."""
        if self._question_lock.locked():
            return None
        async with self._question_lock:
            calls = {call.task: call for call in self._active_calls if not call.is_suspended}
            running = set(calls)
            while len(running) > 1:
                _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        if not running or any(task.cancelled() for task in calls):  # The question may belong to a cancelled call.
            return None
        return calls[running.pop()]

    async def _is_session_expired(self) -> bool:
        """Send a read-only request to distinguish an expired session from an error in a single call."""
        try:
            with self._endpoint.redactor.redact_logs():
                await self._client.list_tools()
        except MCPError as error:
            return not isinstance(error, ConnectionClosedError)
        return False

    def _start_draining(self) -> None:
        self.is_draining = True
        self._finish_if_idle()

    def _finish_if_idle(self) -> None:
        if self.is_draining and not self._active_calls:
            self._finished.set()

    async def _run(self) -> None:
        current_call.set(None)  # This task inherits the context of the call that opened the session.
        current_line_limit.set(self._line_limit)
        current_redactor.set(self._endpoint.redactor)
        middleware = [filter_invalid_tools, intercept_tool_call, NotificationFilter(self._handle_notification)]
        hooks = {"middleware": middleware, "elicitation_callback": self._route_question}
        statuses: list[int] = []
        try:
            async with asyncio.timeout(self._connect_timeout) as deadline, AsyncExitStack() as stack:
                with record_http_statuses() as statuses:
                    self._client = await self._endpoint.open(stack, hooks, on_disconnect=self._start_draining)
                    await self._refresh_tools()
                deadline.reschedule(None)
                self._tools_refreshed.set()
                self.opened.set()

                await self._watch_tool_changes()
                deadline.reschedule(asyncio.get_running_loop().time() + _CLOSE_TIMEOUT)
        except (Exception, asyncio.CancelledError) as error:
            if not self.opened.is_set():
                self.failure = translate_connect_error(self._line_limit.error or error, statuses, self._endpoint)
        finally:
            self.is_draining = True
            self.opened.set()
            self._tools_refreshed.set()

    async def _watch_tool_changes(self) -> None:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._refresh_tools_on_change()), group.create_task(self._subscribe())]
            await self._finished.wait()
            for task in tasks:
                task.cancel()

    def _handle_notification(self, notification: Any) -> Any:
        if notification.method == "notifications/tools/list_changed":
            self._tools_refreshed.clear()
            self._tools_changed.set()
        return notification

    async def _refresh_tools(self) -> None:
        if self._on_listing:
            self._on_listing(await fetch_tool_listing(self._client))

    async def _refresh_tools_on_change(self) -> None:
        backoff = Backoff(*RETRY_DELAY_RANGE)
        while True:
            await self._tools_changed.wait()
            self._tools_changed.clear()
            try:
                async with asyncio.timeout(self._connect_timeout):
                    await self._refresh_tools()
            except Exception as error:
                if not backoff.delay:
                    failure = translate_connect_error(error, [], self._endpoint)
                    log_failure(failure, "Failed to list an MCP server's tools after they changed")
                self._tools_changed.set()
            self._tools_refreshed.set()

            # Back off if listing fails, or if the server sends a change notification after each listing.
            if self._tools_changed.is_set():
                await asyncio.sleep(backoff.increase())
            else:
                backoff.reset()

    async def _subscribe(self) -> None:
        """Subscribe to tool list changes. Servers older than revision 2026-07-28 notify without a subscription."""
        capability = self._client.server_capabilities.tools
        sends_changes = self._on_listing and capability and capability.list_changed
        if self._client.protocol_version not in MODERN_PROTOCOL_VERSIONS or not sends_changes:
            return
        backoff = Backoff(*RETRY_DELAY_RANGE)
        while True:
            with suppress(Exception):  # The server is unavailable or closed the stream.
                async with self._client.listen(tools_list_changed=True) as changes:
                    if not changes.honored.tools_list_changed:
                        return
                    backoff.reset()
                    self._tools_changed.set()  # The server does not replay changes from before the subscription.
                    async for _ in changes:
                        self._tools_changed.set()
            await asyncio.sleep(backoff.increase())
