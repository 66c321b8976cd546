"""A chat endpoint for Starlette and FastAPI."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from toolwire._registry import ToolRegistry
from toolwire.errors import MissingExtra
from toolwire.integrations.web.chat import ReplyFunction
from toolwire.integrations.web.chat_request import ChatError, ProtocolName, require_owner
from toolwire.integrations.web.chat_response import ChatResponse
from toolwire.integrations.web.decoding import MAX_BODY_SIZE, read_request
from toolwire.integrations.web.histories import Histories
from toolwire.integrations.web.transcript import load_transcript

try:
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import PlainTextResponse, Response, StreamingResponse
    from starlette.types import Receive, Scope, Send
except ImportError as error:
    raise MissingExtra("web") from error

_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}


def chat_endpoint(
    tools: ToolRegistry | Callable[[Request], ToolRegistry | Awaitable[ToolRegistry]],
    reply: ReplyFunction,
    *,
    owner: Callable[[Request], str | Awaitable[str | None] | None],
    histories: Histories,
    context: Callable[[Request], Any] | None = None,
    page_tools: bool = False,
    max_body_size: int = MAX_BODY_SIZE,
) -> Callable[[Request], Awaitable[Response]]:
    """Create an endpoint for `useChat` and AG-UI clients.

    A POST continues a chat. A GET with `?id=` (AI SDK) or `?threadId=` (AG-UI) returns its transcript.

    Args:
        tools: The registry, or a function that returns its `subset` for a request.
        reply: The application's model loop, called when the chat needs a model response.
        owner: Returns the authenticated user of a request. None results in status 401.
        histories: The storage for chat messages.
        context: Returns the value of the tools' `Context` for a request.
        page_tools: Whether to also offer the model the tools that an AG-UI client declares.
        max_body_size: The size limit in bytes. A client sends its whole chat in each request.
    """
    if not callable(owner):
        raise TypeError("owner must be a callable that returns the user id for a request")

    async def resolve_registry(request: Request) -> Any:
        return tools if isinstance(tools, ToolRegistry) else await _invoke_callback(tools, request)

    async def handle_get(request: Request, user: str) -> Response:
        protocol, chat_id = _read_query(request)
        registry = await resolve_registry(request)
        context_value = await _invoke_callback(context, request)
        transcript = await load_transcript(
            registry, chat_id, histories=histories, owner=user, protocol=protocol, context=context_value
        )
        # Starlette's JSONResponse fails on lone surrogates, which model text may contain.
        return Response(json.dumps(transcript), media_type="application/json", headers=_HEADERS)

    async def handle_post(request: Request, user: str) -> Response:
        body = await _read_body(max_body_size, request)
        # Both steps run in threads, so that large bodies and schemas do not block the event loop.
        chat_request = await asyncio.to_thread(read_request, body, request.headers.get("content-type"), max_body_size)
        response = await asyncio.to_thread(
            ChatResponse,
            chat_request,
            await resolve_registry(request),
            reply,
            histories=histories,
            owner=user,
            context=await _invoke_callback(context, request),
            page_tools=page_tools,
        )
        return _EventStream(response)

    async def handle_chat_request(request: Request) -> Response:
        try:
            user = require_owner(await _invoke_callback(owner, request))
            if request.method in ("GET", "HEAD"):
                return await handle_get(request, user)
            return await handle_post(request, user)
        except ChatError as error:
            return PlainTextResponse(str(error), error.status, _HEADERS)
        except ClientDisconnect:
            return Response(status_code=400)

    return handle_chat_request


class _EventStream(StreamingResponse):
    def __init__(self, response: ChatResponse) -> None:
        super().__init__(response, headers=response.headers)
        self._response = response

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            # A graceful server shutdown thereby waits for running tools.
            await self._response.aclose()


async def _invoke_callback(function: Callable[[Request], Any] | None, request: Request) -> Any:
    """Call a sync or async callback with `request`."""
    result = None if function is None else function(request)
    return await result if isinstance(result, Awaitable) else result


def _read_query(request: Request) -> tuple[ProtocolName, str]:
    """Return the protocol and chat id. The name of the query parameter determines the protocol."""
    if "threadId" in request.query_params:
        return "ag-ui", request.query_params["threadId"]
    if "id" in request.query_params:
        return "ai-sdk", request.query_params["id"]
    raise ChatError("Missing query parameter: id (AI SDK) or threadId (AG-UI).")


async def _read_body(max_size: int, request: Request) -> bytearray:
    """Read the body, stopping once it exceeds `max_size` bytes."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_size:
            break
    return body
