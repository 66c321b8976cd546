"""Serve a registry's tools to the AI SDK's `useChat` and to AG-UI clients. `.starlette` has a ready-made endpoint."""

from toolwire.integrations.web.chat import Chat
from toolwire.integrations.web.chat_request import ChatError, ChatRequest, UserMessage
from toolwire.integrations.web.chat_response import ChatResponse
from toolwire.integrations.web.decoding import MAX_BODY_SIZE, read_request
from toolwire.integrations.web.histories import Histories
from toolwire.integrations.web.transcript import delete_chat, load_transcript

__all__ = [
    "MAX_BODY_SIZE",
    "Chat",
    "ChatError",
    "ChatRequest",
    "ChatResponse",
    "Histories",
    "UserMessage",
    "delete_chat",
    "load_transcript",
    "read_request",
]
