"""Background event loops for async functions that sync code calls, and worker threads for the reverse."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import Context, ContextVar, copy_context
from threading import Lock, Thread
from typing import Any

from toolwire._utils.fork import ProcessLocal

_MAX_STORE_THREADS = 256

_first_free_loop_index = ContextVar("toolwire_first_free_loop_index", default=0)
"""The background loops at lower indexes are blocked, because they wait for the current code."""


class _Threads:
    """The thread pools and background loops of one process. Each thread starts on first use."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.loops: list[asyncio.AbstractEventLoop] = []
        # A tool may wait for other tools, so a bounded pool could deadlock.
        self.tool_pool = ThreadPoolExecutor(sys.maxsize, "toolwire-tools")
        self.store_pool = ThreadPoolExecutor(_MAX_STORE_THREADS, "toolwire-store")

    def get_loop(self, index: int) -> asyncio.AbstractEventLoop:
        with self.lock:
            while len(self.loops) <= index:
                loop = asyncio.new_event_loop()
                Thread(target=loop.run_forever, name="toolwire-loop", daemon=True).start()
                self.loops.append(loop)
            return self.loops[index]


_threads = ProcessLocal(_Threads)


class WaitTimeout(Exception):
    """A wait timed out. It is distinct from `TimeoutError`, which the awaited function may raise itself."""


def get_running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def copy_blocking_context() -> Context:
    """Copy the context variables for a function that this thread will block on.

    If this thread runs a background loop, that function and everything it starts will use the next loop.
    """
    context = copy_context()
    loop, background_loops = get_running_loop(), _threads.get().loops
    if loop is not None and loop in background_loops:
        context.run(_first_free_loop_index.set, background_loops.index(loop) + 1)
    return context


def start_on_loop[T](awaitable: Awaitable[T]) -> Future[tuple[T | None, BaseException | None]]:
    """Schedule `awaitable` on a background loop. The future resolves to (value, exception), for `wait_for_outcome`."""

    async def capture_outcome() -> tuple[T | None, BaseException | None]:
        try:
            return await awaitable, None
        except BaseException as error:  # A SystemExit that propagated would stop the loop.
            return None, error

    context = copy_blocking_context()
    loop = _threads.get().get_loop(context.get(_first_free_loop_index, 0))
    return context.run(asyncio.run_coroutine_threadsafe, capture_outcome(), loop)


def wait_for_outcome(future: Future[tuple[Any, BaseException | None]], timeout: float | None = None) -> Any:
    """Return the value of a future from `start_on_loop`, or raise its exception. It is cancelled if the wait ends."""
    try:
        value, error = wait_for_result(future, timeout)
    finally:
        future.cancel()
    if isinstance(error, asyncio.CancelledError):
        raise RuntimeError("the coroutine cancelled itself") from error
    if error is not None:
        raise error
    return value


def run_awaitable(awaitable: Awaitable[Any], timeout: float | None = None) -> Any:
    """Await `awaitable` from sync code. Raises `WaitTimeout` after `timeout` seconds."""
    return wait_for_outcome(start_on_loop(awaitable), timeout)


def wait_for_result[T](future: Future[T], timeout: float | None) -> T:
    """Return the result of `future`. Raises `WaitTimeout` after `timeout` seconds."""
    if wait([future], timeout).not_done:
        raise WaitTimeout
    return future.result()


def start_thread[T](function: Callable[[], T], context: Context | None = None) -> Future[T]:
    """Run `function` on a new daemon thread, so that the process can exit even if it hangs."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            future.set_result(_convert_stop_iteration(function))
        except BaseException as error:
            future.set_exception(error)

    if context is None:
        context = copy_context()
    Thread(target=run_function, name="toolwire", daemon=True, context=context).start()
    return future


def submit_tool_call[T](function: Callable[[], T]) -> Future[T]:
    """Run a user's sync `function` on a worker thread, with the caller's context variables."""
    return _threads.get().tool_pool.submit(copy_context().run, _convert_stop_iteration, function)


async def run_blocking[T](operation: Callable[[], T]) -> T:
    """Await a blocking store `operation`. It runs to completion even if the awaiting task is cancelled."""
    # The store has its own thread pool, where slow tools cannot delay it.
    future = _threads.get().store_pool.submit(copy_context().run, _convert_stop_iteration, operation)
    return await asyncio.shield(asyncio.wrap_future(future))


def _convert_stop_iteration[T](function: Callable[[], T]) -> T:
    try:
        return function()
    except StopIteration as error:  # An asyncio future that is given a StopIteration never completes.
        raise RuntimeError("the function raised StopIteration") from error
