"""Limit the size of a server's responses. The SDK limits only the events of an HTTP stream."""

import codecs
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass
from encodings import utf_8
from typing import Any

import httpx2

# A decoder is the only code that the SDK's stdio transport runs on a line before the line is complete.
LINE_LIMITED_ENCODING = "toolwire_line_limited_utf_8"


class ResponseTooLarge(httpx2.DecodingError, ConnectionError):
    """Its base classes are the errors that the SDK's HTTP and stdio transports handle."""

    def __init__(self, max_size: int) -> None:
        super().__init__(f"The server's response is larger than max_response_size={max_size} bytes.")


class SizeLimitedClient(httpx2.AsyncClient):
    """A client that stops reading a body when its decompressed size exceeds `max_size` bytes."""

    def __init__(self, max_size: int, **options: Any) -> None:
        super().__init__(**options)
        self._max_size = max_size

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        options["stream"] = True
        response = await super().send(request, **options)
        if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            return response
        body = bytearray()
        async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) > self._max_size:
                    raise ResponseTooLarge(self._max_size)
        response.headers.pop("content-encoding", None)
        decoded = httpx2.Response(
            response.status_code, headers=response.headers, content=bytes(body), request=response.request
        )
        decoded.next_request = response.next_request
        return decoded


@dataclass
class LineLimit:
    """The limit for the lines of one subprocess. `error` is set if a line exceeded it, which ends the session."""

    max_size: int
    error: ResponseTooLarge | None = None


current_line_limit: ContextVar[LineLimit] = ContextVar("current_line_limit")


class _LineLimitedDecoder(utf_8.IncrementalDecoder):
    _line_size = 0

    def decode(self, input: Any, final: bool = False) -> str:
        limit = current_line_limit.get()
        sizes = [len(line) for line in input.split(b"\n")]
        sizes[0] += self._line_size
        self._line_size = sizes[-1]
        if max(sizes) > limit.max_size:
            limit.error = ResponseTooLarge(limit.max_size)
            raise limit.error
        return super().decode(input, final)


_CODEC = codecs.CodecInfo(codecs.utf_8_encode, utf_8.decode, incrementaldecoder=_LineLimitedDecoder)
codecs.register({LINE_LIMITED_ENCODING: _CODEC}.get)
