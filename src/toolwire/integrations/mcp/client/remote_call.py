"""One call to a server's tool: its progress, its task, and the questions that the server asks during it."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from mcp import Client, MCPError, types
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolwire._utils.ids import generate_token
from toolwire.bus import Bus, ToolEvent, tool_channel
from toolwire.errors import OutcomeUnknown
from toolwire.integrations.mcp.client.elicitation import (
    OPEN_REQUEST_TIMEOUT,
    Continuation,
    InputRequired,
    list_sign_in_requests,
    raise_for_questions,
)
from toolwire.integrations.mcp.client.tasks import TaskPoller
from toolwire.integrations.redaction import Redactor
from toolwire.pending.loading import StoredResult
from toolwire.tools.context import Context

_MAX_TIMEOUT_RATIO = 10
# Connecting times out before the call does, so the call can be reported as not executed.
_CONNECT_TIMEOUT_RATIO = 0.75
_REQUEST_CLOSED_MESSAGE = (
    "The tool started, but the server's request was closed before the answer arrived. "
    "The call may or may not have taken effect."
)

current_call: ContextVar[RemoteCall | None] = ContextVar("current_call", default=None)

type SuspendedCalls = dict[str, RemoteCall]
"""The calls whose request is open while the server waits for an answer, by the question's key."""


class ProgressTracker:
    """Publish a server's progress through `ctx`, and restart the call's timeout, up to `max_timeout` seconds in all."""

    def __init__(self, ctx: Context[Any], max_timeout: float | None) -> None:
        self._ctx = ctx
        self.timeout = ctx.deadline - perf_counter()
        self.connect_timeout = self.timeout * _CONNECT_TIMEOUT_RATIO
        self._max_deadline = perf_counter() + (max_timeout or self.timeout * _MAX_TIMEOUT_RATIO)

    @property
    def has_timed_out(self) -> bool:
        return self._ctx.deadline <= perf_counter()

    def report(self, done: float | None, total: float | None, message: str | None) -> None:
        self._ctx.deadline = max(self._ctx.deadline, min(perf_counter() + self.timeout, self._max_deadline))
        if done is not None or message is not None:
            self._ctx.progress(done, total, message)


@dataclass(eq=False, repr=False)
class RemoteCall:
    """A `tools/call` request, or the `continuation` of one. Use it only on the connection's event loop.

    Attributes:
        idempotency_key: That of the step which sends the request. It starts with the stored call's key.
        can_suspend: False if the application's `elicitation_callback` answers the server's questions.
        task: Sends the request. It outlives `start` if a server older than revision 2026-07-28 asks a question.
    """

    name: str
    arguments: dict[str, Any]
    continuation: Continuation
    progress: ProgressTracker
    redactor: Redactor
    requires_task: bool
    can_suspend: bool
    bus: Bus
    idempotency_key: str
    task: asyncio.Task[types.CallToolResult] = field(init=False)
    _stored_id: str | None = field(default=None, init=False)
    _question: asyncio.Future[Continuation] = field(init=False)
    _answer: asyncio.Future[types.ElicitResult] = field(init=False)

    @property
    def is_suspended(self) -> bool:
        return self._question.done()

    @property
    def has_timed_out(self) -> bool:
        return not self.is_suspended and self.progress.has_timed_out

    async def start(
        self, request: Coroutine[Any, Any, types.CallToolResult], suspended_calls: SuspendedCalls
    ) -> types.CallToolResult:
        """Run `request`, which calls `send`. Raises `InputRequired` if the server asks a question."""
        context = copy_context()
        context.run(current_call.set, self)
        self._suspended_calls = suspended_calls
        self.task = asyncio.create_task(request, context=context)
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())  # It may have no reader.
        return await self._wait_for_result()

    async def send(self, client: Client) -> types.CallToolResult:
        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            self._report_progress(progress, total, message)

        try:
            return await client.call_tool(
                self.name,
                self.arguments,
                progress_callback=on_progress,
                input_responses=dict(self.continuation.responses) or None,
                request_state=self.continuation.request_state,
            )
        except MCPError as error:
            # Revision 2026-07-28 removed this error, so there it does not mean that a retry is safe.
            is_legacy = client.protocol_version not in MODERN_PROTOCOL_VERSIONS
            if self.can_suspend and is_legacy and (requests := list_sign_in_requests(error)):
                questions: dict[str, Any] = {str(index): request for index, request in enumerate(requests)}
                raise InputRequired(Continuation(questions=questions, is_retry=True)) from None
            raise

    async def intercept_request(
        self, message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]
    ) -> dict[str, Any]:
        """Return the result of the `tools/call` `message`, or that of the task which it creates."""
        task_id, responses = self.continuation.task_id, self.continuation.responses
        if task_id is None:
            if self.requires_task and message.context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                message = copy.replace(message, params={**message.params, "task": {}})
            response = await call_next(message)
            if self.can_suspend and response.get("resultType") == "input_required":
                raise_for_questions(response.get("inputRequests") or {}, request_state=response.get("requestState"))
            task = response if response.get("resultType") == "task" else response.get("task")
            if not (isinstance(task, dict) and "taskId" in task):
                return response
            task_id, responses = task["taskId"], {}
        poller = TaskPoller(message.context, task_id, self._report_progress, self.can_suspend)
        return await poller.fetch_result(responses)

    async def request_answer(self, question: types.ElicitRequestParams) -> types.ElicitResult:
        """Suspend the call with its request open, and return the answer that `resume_open_request` receives."""
        request_id = generate_token()
        unsubscribe_waiting = self.bus.subscribe(tool_channel("*", "waiting"), self._record_stored_id)
        unsubscribe_result = self.bus.subscribe(tool_channel("*", "result"), self._cancel_if_finished)
        self._answer = asyncio.get_running_loop().create_future()
        self._question.set_result(Continuation(questions={request_id: question}, is_open_request=True))
        self._suspended_calls[request_id] = self
        try:
            outcomes: list[asyncio.Future[Any]] = [self._answer, self.task]
            await asyncio.wait(outcomes, timeout=OPEN_REQUEST_TIMEOUT, return_when=asyncio.FIRST_COMPLETED)
        finally:
            unsubscribe_waiting()
            unsubscribe_result()
            self._suspended_calls.pop(request_id, None)
        if self._answer.done():
            return self._answer.result()
        self.task.cancel()
        return types.ElicitResult(action="cancel")

    async def resume_open_request(self, suspended_calls: SuspendedCalls) -> types.CallToolResult:
        """Deliver the continuation's answer to the suspended call that waits for it, and return that call's result."""
        ((request_id, answer),) = self.continuation.responses.items()
        call = suspended_calls.pop(request_id, None)
        if call is None:
            raise OutcomeUnknown(_REQUEST_CLOSED_MESSAGE)
        call.progress = self.progress
        self.redactor = call.redactor  # The request has the credentials with which it was opened.
        call._answer.set_result(answer)
        return await call._wait_for_result()

    def _record_stored_id(self, event: ToolEvent) -> None:
        """Read the call's id from its "waiting" event, because the call is not stored until it suspends."""
        result = event.result
        stored_key = result._stored_call.idempotency_key if isinstance(result, StoredResult) else None
        if stored_key and self.idempotency_key.startswith(stored_key):
            self._stored_id = result.stored_id

    def _cancel_if_finished(self, event: ToolEvent) -> None:
        """Cancel the request if its call ended without an answer, as after `Deny`. Safe to call on any thread."""
        if self._stored_id and event.result.stored_id == self._stored_id:
            self.task.get_loop().call_soon_threadsafe(self.task.cancel)

    async def _wait_for_result(self) -> types.CallToolResult:
        self._question = asyncio.get_running_loop().create_future()
        outcomes: list[asyncio.Future[Any]] = [self.task, self._question]
        try:
            await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self.task.cancel()
            raise
        if self.task.done():
            return self.task.result()
        raise InputRequired(self._question.result())

    def _report_progress(self, done: float | None, total: float | None, message: str | None) -> None:
        self.progress.report(done, total, self.redactor.redact_result(message))


async def intercept_tool_call(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """The SDK middleware that passes a `tools/call` request to its `RemoteCall`."""
    call = current_call.get()
    if call and message.method == "tools/call":
        return await call.intercept_request(message, call_next)
    return await call_next(message)
