"""Convert a `ChatRequest` to a stream of server-sent events, for any async framework."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from toolwire._registry import ToolRegistry
from toolwire._utils.log import log_failure
from toolwire.errors import DefinitionError
from toolwire.integrations.web import ag_ui, ai_sdk
from toolwire.integrations.web.actions import apply_request
from toolwire.integrations.web.chat import ReplyFunction, run_reply
from toolwire.integrations.web.chat_request import ChatError, ChatRequest, require_owner
from toolwire.integrations.web.chat_session import ChatSession
from toolwire.integrations.web.histories import Histories
from toolwire.integrations.web.steps import ChatStep
from toolwire.schema import to_wire_name
from toolwire.tools.tool import Tool

_KEEP_ALIVE_SECONDS = 10
_WRITER_CLASSES = {"ai-sdk": ai_sdk.AiSdkEventWriter, "ag-ui": ag_ui.AgUiEventWriter}

# The event loop holds only weak references to tasks.
_running_tasks: set[asyncio.Task[None]] = set()


class ChatResponse:
    """The response to one request. Send `headers`, then the iterated bytes, and always await `aclose`.

    Args:
        request: The result of `read_request`.
        tools: The registry, or this request's `subset` of it.
        reply: The application's model loop, called when the chat needs a model response.
        histories: The storage for chat messages.
        owner: The authenticated user. None raises `ChatError` with status 401.
        context: The value of the tools' `Context`.
        page_tools: Whether to also offer the model the tools that an AG-UI client declares.
    """

    def __init__(
        self,
        request: ChatRequest,
        tools: ToolRegistry,
        reply: ReplyFunction,
        *,
        histories: Histories,
        owner: str | None,
        context: Any = None,
        page_tools: bool = False,
    ) -> None:
        owner = require_owner(owner)
        if page_tools and request.page_tools:
            tools = _add_page_tools(tools, request)
        self._frames: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._writer = _WRITER_CLASSES[request.protocol](request, self._frames.put_nowait)
        self._session = ChatSession(self._writer, tools, histories, owner, context)
        self._reply = reply
        self._serve_task: asyncio.Task[None] | None = None
        self._reply_task: asyncio.Task[None] | None = None
        self.headers = dict(self._writer.headers)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        # A separate task ensures that a disconnect cannot cancel a tool or a save.
        self._serve_task = asyncio.create_task(self._serve())
        _running_tasks.add(self._serve_task)
        self._serve_task.add_done_callback(_running_tasks.discard)
        self._serve_task.add_done_callback(lambda task: self._frames.put_nowait(None))
        try:
            while frame := await self._get_next_frame():
                yield frame
        finally:
            self._disconnect()

    async def aclose(self) -> None:
        """Cancel the model stream, and wait until the results of running tools are saved."""
        self._disconnect()
        if self._serve_task:
            await asyncio.wait([self._serve_task])

    async def _get_next_frame(self) -> bytes | None:
        """Return the next event, a keep-alive comment, or None at the end of the stream."""
        try:
            async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                return await self._frames.get()
        except TimeoutError:
            return b": waiting\n\n"

    def _disconnect(self) -> None:
        if self._reply_task and not self._writer.is_disconnected:
            self._reply_task.cancel()
        self._writer.is_disconnected = True

    async def _serve(self) -> None:
        writer = self._writer
        writer.send_start()
        try:
            last_step = await self._handle_request()
        except ChatError as error:
            writer.send_error(str(error))
        except asyncio.CancelledError:
            # The client would treat a stream that ends without an error event as successful.
            writer.send_error("The reply was broken off. Please try again.")
            raise
        except Exception as error:
            log_failure(error, "The reply in chat %r failed", self._session.id)
            writer.send_error("Something went wrong on the server. Please try again.")
        else:
            writer.send_finish(last_step)

    async def _handle_request(self) -> ChatStep:
        """Apply the request, and run `reply` if the chat needs a model response. Return the last step."""
        session = self._session
        async with session.store.lock(is_cancelled=lambda: self._writer.is_disconnected) as state:
            await session.load(state)
            message = await apply_request(session)
            if session.state.needs_model and not self._writer.is_disconnected:
                self._reply_task = asyncio.create_task(run_reply(self._reply, session, message))
                try:
                    await self._reply_task
                finally:
                    await session.save()

        last_step = (session.state.displayed_reply_steps or [ChatStep()])[-1]
        self._writer.sync_step(last_step)  # It may have gained the requests of earlier steps.
        return last_step


def _add_page_tools(tools: ToolRegistry, request: ChatRequest) -> ToolRegistry:
    """Return a copy of `tools` plus `request.page_tools`. A client's tool never replaces a server's."""
    tools = tools.subset(lambda tool: True)
    for declaration in request.page_tools:
        if tools.toolset.find(to_wire_name(declaration["name"])):
            continue
        try:
            tools.register(Tool(kind="client", limits=tools.limits, **declaration))
        except DefinitionError as error:
            raise ChatError(f"A tool that the page declared can't be used. {error}") from error
    return tools
