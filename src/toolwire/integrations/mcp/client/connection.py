"""A persistent connection to an MCP server that is safe to use from any thread, event loop or forked process."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from functools import partial
from threading import Lock
from time import monotonic
from typing import Any, NamedTuple

from toolwire._utils.backoff import Backoff
from toolwire._utils.concurrency import start_thread
from toolwire._utils.fork import ProcessLocal
from toolwire._utils.log import log_warning
from toolwire.errors import OutcomeUnknown
from toolwire.integrations.mcp.client.endpoint import ServerEndpoint
from toolwire.integrations.mcp.client.error_mapping import OUTCOME_UNKNOWN_MESSAGE, RequestNotSent
from toolwire.integrations.mcp.client.remote_call import SuspendedCalls
from toolwire.integrations.mcp.client.session import RETRY_DELAY_RANGE, ManagedSession, SessionExpired
from toolwire.integrations.mcp.client.tool_listing import ListingCallback

_MAX_BACKOFF_DURING_CALL = 1
_MAX_HEALTH_CHECK_TIMEOUT = 15
# The maximum is large so that a permanently failing command uses almost no resources.
_BACKGROUND_RETRY_DELAY_RANGE = (1, 600)


class UserEndpoint(NamedTuple):
    """An endpoint with the credentials for one call. Only calls with an equal `key` share a session."""

    key: Hashable
    endpoint: ServerEndpoint


class ServerConnection:
    """Start connecting to `endpoint` immediately, and reconnect when a call finds that the session was lost.

    `on_listing` is called on the connection's thread with the server's tools whenever they may have changed.
    """

    def __init__(self, endpoint: ServerEndpoint, on_listing: ListingCallback) -> None:
        self._is_closed = False
        self._pool = ProcessLocal(lambda: SessionPool(endpoint, on_listing))
        self._pool_lock = ProcessLocal(Lock)
        pool = self._get_pool()
        self._first_attempt = pool.submit(pool.discovery.get_or_create_session())

    def wait_until_open(self) -> None:
        """Block until the first tool listing arrives, or raise `ServerUnavailable`."""
        if failure := self._first_attempt.result().failure:
            raise failure

    def retry_in_background(self) -> None:
        """Retry a failed initial connection. No tools are registered yet, so no call would trigger a reconnect."""
        if not self._is_closed:
            pool = self._get_pool()
            pool.submit(pool.discovery.retry_until_open())

    async def run[T](self, function: Callable[[SessionPool], Coroutine[Any, Any, T]]) -> T:
        """Await `function` on the connection's event loop."""
        if self._is_closed:
            raise RequestNotSent
        pool = self._get_pool()
        try:
            return await asyncio.wrap_future(pool.submit(function(pool)))
        except asyncio.CancelledError:
            calling_task = asyncio.current_task()
            if calling_task and calling_task.cancelling():
                raise
            raise OutcomeUnknown(OUTCOME_UNKNOWN_MESSAGE) from None  # The connection was closed during the call.

    def start_closing(self) -> None:
        self._is_closed = True
        if pool := self._pool.get_existing():
            pool.stop()

    def wait_until_closed(self) -> None:
        """Block until the server subprocess that this process started, if any, has exited."""
        if pool := self._pool.get_existing():
            pool.stopped.result()

    def _get_pool(self) -> SessionPool:
        with self._pool_lock.get():  # Each pool starts a thread, so concurrent callers must not create two.
            return self._pool.get()


class SessionPool:
    """Run the sessions of one process on a dedicated event loop, because a caller's loop may close or block.

    Attributes:
        discovery: The session that lists the tools. It also sends the calls that have no credentials of their own.
    """

    def __init__(self, endpoint: ServerEndpoint, on_listing: ListingCallback) -> None:
        self.suspended_calls: SuspendedCalls = {}
        self._sessions: set[ManagedSession] = set()
        self.discovery = _ReconnectingSession(partial(self._open_session, endpoint, on_listing))
        self._user_sessions: dict[Hashable, _ReconnectingSession] = {}  # The least recently used is first.
        self._max_sessions = endpoint.settings.max_sessions
        self._user_call_semaphore = asyncio.Semaphore(self._max_sessions)
        self._stopping = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self.stopped = start_thread(self._run_loop)

    def submit[T](self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def stop(self) -> None:
        with suppress(RuntimeError):  # The event loop is closed.
            self._loop.call_soon_threadsafe(self._stopping.set)

    async def call[T](
        self, user: UserEndpoint | None, send: Callable[[ManagedSession], Awaitable[T]], connect_timeout: float
    ) -> T:
        """Call `send` with the session of `user`, waiting up to `connect_timeout` seconds for that session."""
        deadline = self._loop.time() + connect_timeout
        health_check_timeout = min(connect_timeout / 3, _MAX_HEALTH_CHECK_TIMEOUT)
        for _ in range(2):
            async with AsyncExitStack() as stack:
                try:
                    async with asyncio.timeout_at(deadline):
                        source = await self._reserve_user_session(user, stack) if user else self.discovery
                        session = await source.acquire_session(health_check_timeout)
                except TimeoutError:
                    raise RequestNotSent from None
                with suppress(SessionExpired):
                    return await send(session)
        raise RequestNotSent

    async def _reserve_user_session(self, user: UserEndpoint, stack: AsyncExitStack) -> _ReconnectingSession:
        """Return the session of `user`, which is not evicted until `stack` is closed."""
        await stack.enter_async_context(self._user_call_semaphore)
        session = self._user_sessions.pop(user.key, None)
        if len(self._user_sessions) == self._max_sessions:
            # The semaphore admits no more calls than there are sessions, so one is idle.
            idle_key = next(key for key, existing in self._user_sessions.items() if not existing.call_count)
            self._user_sessions.pop(idle_key).close()
        session = session or _ReconnectingSession(partial(self._open_session, user.endpoint, None))
        self._user_sessions[user.key] = session
        session.call_count += 1
        stack.callback(session.release)
        return session

    def _open_session(self, endpoint: ServerEndpoint, on_listing: ListingCallback | None) -> ManagedSession:
        if self._stopping.is_set():
            raise RequestNotSent
        session = ManagedSession(endpoint, on_listing)
        self._sessions.add(session)
        session.task.add_done_callback(lambda _: self._sessions.remove(session))
        return session

    def _run_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._close_when_stopped())

    async def _close_when_stopped(self) -> None:
        await self._stopping.wait()
        for session in self._sessions:
            session.close()
        await asyncio.gather(*(session.task for session in self._sessions))


class _ReconnectingSession:
    """Replace a session after it is lost, with exponential back-off between failed attempts."""

    def __init__(self, open_session: Callable[[], ManagedSession]) -> None:
        self.call_count = 0
        self._open_session = open_session
        self._session: ManagedSession | None = None
        self._connect_task: asyncio.Task[ManagedSession] | None = None
        self._backoff = Backoff(*RETRY_DELAY_RANGE)
        self._failed_at = 0.0
        self._has_connected = False

    def release(self) -> None:
        self.call_count -= 1

    def close(self) -> None:
        if self._connect_task:
            self._connect_task.cancel()
        if self._session:
            self._session.close()

    async def retry_until_open(self) -> None:
        backoff = Backoff(*_BACKGROUND_RETRY_DELAY_RANGE)
        with suppress(RequestNotSent):  # The connection is closing.
            while True:
                await asyncio.sleep(backoff.increase())
                session = await self.get_or_create_session()
                if session.failure is None:
                    return

    async def acquire_session(self, health_check_timeout: float) -> ManagedSession:
        """Return a session that accepts calls, or raise `RequestNotSent`."""
        if self._session:
            await self._session.check_health(health_check_timeout)
        if self._session and self._get_remaining_backoff() > _MAX_BACKOFF_DURING_CALL:
            session = self._session
        else:
            session = await self.get_or_create_session()
        if session.failure and session.failure.status in (401, 403):
            status = session.failure.status
            raise RequestNotSent(f"The server rejected the credentials (HTTP {status}). The call did not run.")
        if session.is_draining:
            raise RequestNotSent from session.failure
        return session

    async def get_or_create_session(self) -> ManagedSession:
        """Return the open session, or the result of one connection attempt that all concurrent callers share."""
        if self._connect_task is None or (self._connect_task.done() and self._connect_task.result().is_draining):
            self._connect_task = asyncio.create_task(self._connect())
        return await asyncio.shield(self._connect_task)

    async def _connect(self) -> ManagedSession:
        await asyncio.sleep(self._get_remaining_backoff())
        session = self._session = self._open_session()
        await session.opened.wait()
        if session.failure is None:
            self._has_connected = True
            self._backoff.reset()
            return session
        self._backoff.increase()
        self._failed_at = monotonic()
        if self._has_connected:
            log_warning("Could not reconnect to an MCP server: %r", str(session.failure))
        return session

    def _get_remaining_backoff(self) -> float:
        return max(self._failed_at + self._backoff.delay - monotonic(), 0)
