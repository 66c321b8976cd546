"""Send a request with a timeout and a response size limit, following only same-origin redirects."""

import asyncio
from copy import copy
from dataclasses import dataclass, field
from http.cookiejar import CookieJar, DefaultCookiePolicy
from math import inf
from time import monotonic
from typing import Any

import httpx2
from httpx2 import AsyncClient, Client, Request, Response

from toolwire._utils.concurrency import start_thread
from toolwire.integrations.http_limits import HTTP_LIMITS
from toolwire.integrations.openapi.endpoints import READ_METHODS
from toolwire.integrations.redaction import Redactor

_CONNECT_TIMEOUT = 10
_MAX_REDIRECTS = 5
_METHOD_PRESERVING_REDIRECTS = (307, 308)
_CONNECTION_ERRORS = (
    httpx2.ConnectError,
    httpx2.ConnectTimeout,
    httpx2.PoolTimeout,
    httpx2.ProxyError,
    httpx2.UnsupportedProtocol,
)


class RequestFailure(Exception):
    """A request got no complete response. The message holds no credential."""

    def __init__(self, message: str, *, was_sent: bool) -> None:
        super().__init__(message)
        self.was_sent = was_sent


@dataclass(slots=True)
class BufferedResponse:
    """A response whose body was read until it ended or exceeded `max_size` bytes."""

    response: Response
    max_size: int
    body: bytearray = field(default_factory=bytearray)
    first_request: Request = field(init=False)
    """The request as the client sent it, before any redirect."""

    @property
    def is_too_large(self) -> bool:
        return len(self.body) > self.max_size


def create_default_client() -> Client:
    """Return a sync client, because calls come from any number of event loops and an async one belongs to one."""
    return Client(limits=HTTP_LIMITS)


@dataclass(frozen=True, slots=True)
class RequestSender:
    """Sends requests through a sync or an async client. It never repeats one that may have taken effect."""

    client: Client | AsyncClient
    timeout: float | None
    max_size: int
    uses_auth: bool = True
    follows_any_redirect: bool = False

    async def send(self, request: Request, redactor: Redactor) -> BufferedResponse:
        """Send `request`, or raise `RequestFailure`."""
        request.extensions["timeout"] = self._get_socket_timeouts()
        try:
            with redactor.redact_logs():
                async with asyncio.timeout(self.timeout):
                    return await self._follow_redirects(request)
        except _CONNECTION_ERRORS as error:
            failure = RequestFailure(f"could not be reached ({_format_error(error, redactor)})", was_sent=False)
        except TimeoutError, httpx2.TimeoutException:
            failure = RequestFailure("did not answer in time", was_sent=True)
        except httpx2.HTTPError as error:
            failure = RequestFailure(f"gave no complete response ({_format_error(error, redactor)})", was_sent=True)
        # Raise outside the handlers, to avoid chaining an exception that references the request's credentials.
        raise failure

    def _get_socket_timeouts(self) -> dict[str, float | None]:
        # The connect timeout must expire before the overall one, to establish that nothing was sent.
        connect_timeout = min(_CONNECT_TIMEOUT, (self.timeout or inf) * 0.8)
        return httpx2.Timeout(self.timeout, connect=connect_timeout, pool=connect_timeout).as_dict()

    async def _follow_redirects(self, request: Request) -> BufferedResponse:
        buffered = await self._send_once(request)
        first_request = buffered.response.request
        for _ in range(_MAX_REDIRECTS):
            redirected = buffered.response.next_request
            if redirected is None:
                break
            if not (self.follows_any_redirect or _can_follow_redirect(buffered.response, redirected)):
                break
            if "Cookie" in request.headers:  # The client replaces it by the content of its jar.
                redirected.headers["Cookie"] = request.headers["Cookie"]
            buffered = await self._send_once(redirected)
        buffered.first_request = first_request
        return buffered

    async def _send_once(self, request: Request) -> BufferedResponse:
        # A copy with a jar that stores nothing, so that one user's session is never sent with another's call.
        client = copy(self.client)
        client.cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        options: dict[str, Any] = {"stream": True, "follow_redirects": False}
        if not self.uses_auth:
            options["auth"] = None
        if isinstance(client, Client):
            return await asyncio.wrap_future(start_thread(lambda: self._send_blocking(client, request, options)))

        buffered = BufferedResponse(await client.send(request, **options), self.max_size)
        try:
            async for chunk in buffered.response.aiter_bytes():
                buffered.body += chunk
                if buffered.is_too_large:
                    break
        finally:
            await buffered.response.aclose()
        return buffered

    def _send_blocking(self, client: Client, request: Request, options: dict[str, Any]) -> BufferedResponse:
        start_time = monotonic()
        buffered = BufferedResponse(client.send(request, **options), self.max_size)
        try:
            for chunk in buffered.response.iter_bytes():
                buffered.body += chunk
                if buffered.is_too_large:
                    break
                # A thread cannot be canceled, so it checks the timeout itself.
                if self.timeout is not None and monotonic() - start_time > self.timeout:
                    raise TimeoutError
        finally:
            buffered.response.close()
        return buffered


def _can_follow_redirect(response: Response, redirected: Request) -> bool:
    """Return whether `redirected` has the same origin (or its HTTPS upgrade) and repeats the request."""
    request = response.request
    allowed_origins = (request.url.origin, request.url.copy_with(scheme="https").origin)
    if redirected.url.origin not in allowed_origins:
        return False
    # Any other redirect of a write, such as 303, means that the write is done.
    return request.method in READ_METHODS or response.status_code in _METHOD_PRESERVING_REDIRECTS


def _format_error(error: Exception, redactor: Redactor) -> str:
    return f"{redactor.redact_error(str(error)) or type(error).__name__:.200}"
