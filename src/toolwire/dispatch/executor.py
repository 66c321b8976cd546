"""Call a user's sync or async function from sync or async code, with an optional timeout.

An awaitable return value is awaited, and a generator is drained into a list.
"""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Generator
from time import perf_counter
from types import CoroutineType
from typing import Any
lazy import asyncio
lazy from concurrent import futures

from toolwire.dispatch.prepared import PreparedCall
from toolwire.errors import ToolTimeout
from toolwire.tools.context import Context
from toolwire.tools.signature import FunctionAdapter
lazy from toolwire._utils import concurrency

_PLAIN_TYPES = frozenset({str, dict, list, int, float, bool, tuple, type(None)})
"""Never awaitable or a generator. A set lookup is much faster than `isinstance` with the abstract classes."""

_CANCELLATION_TIMEOUT = 0.25
"""Seconds that a task which was cancelled at its timeout may take to finish, before it is abandoned."""


class DualAwaitable(ABC):
    """A built-in tool's remaining work. Sync dispatch runs it on the calling thread, and async dispatch awaits it."""

    @abstractmethod
    def run(self) -> Any: ...

    @abstractmethod
    def __await__(self) -> Generator[Any, Any, Any]: ...


def call_function(
    function: FunctionAdapter,
    input: Any,
    context: Context[Any] | None,
    timeout: float | None = None,
    prepared: PreparedCall | None = None,
) -> Any:
    """Return the value of `function`. Raises `ToolTimeout` after `timeout` seconds.

    If `function` is the tool of a `prepared` call, that call's `started_at` and `duration` are set.
    """
    started_at = perf_counter()
    if prepared is not None:
        prepared.started_at = started_at
    try:
        if timeout is not None:
            return _call_with_timeout(function, input, context, timeout)
        value = function.invoke(input, context)
        if type(value) in _PLAIN_TYPES:
            return value
        if isinstance(value, DualAwaitable):
            return value.run()
        if isinstance(value, Awaitable | AsyncGenerator):
            return concurrency.run_awaitable(_resolve_value(value))
        return _drain_generator(value)
    finally:
        if prepared is not None:
            prepared.duration = perf_counter() - started_at


async def acall_function(
    function: FunctionAdapter,
    input: Any,
    context: Context[Any] | None,
    timeout: float | None = None,
    prepared: PreparedCall | None = None,
    inline: bool = False,
) -> Any:
    """The async form of `call_function`. A sync function runs on a worker thread, unless `inline`."""
    try:
        if timeout is not None:
            awaitable = _call_from_loop(function, input, context, prepared, may_hang=True)
            return await _await_with_timeout(awaitable, _start_timeout(context, timeout), timeout)
        if not (function.is_async or inline):
            return await _call_from_loop(function, input, context, prepared, may_hang=False)
        if prepared is not None:
            prepared.started_at = perf_counter()
        value = function.invoke(input, context)
        if type(value) is CoroutineType:
            value = await value
        return value if type(value) in _PLAIN_TYPES else await _resolve_value(value)
    except asyncio.CancelledError:
        _signal_cancellation(context)
        raise
    finally:
        if prepared is not None and prepared.started_at is not None:
            prepared.duration = perf_counter() - prepared.started_at


def is_interruption(error: BaseException) -> bool:
    """Return whether `error` must propagate. A `CancelledError` from the tool's own task is an ordinary failure."""
    if isinstance(error, Exception):
        return False
    if not isinstance(error, asyncio.CancelledError):
        return True
    if concurrency.get_running_loop() is None:
        return False
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


def _call_with_timeout(function: FunctionAdapter, input: Any, context: Context[Any] | None, timeout: float) -> Any:
    """The calling thread enforces `timeout`, because a tool may be blocking any event loop."""
    context = _start_timeout(context, timeout)
    try:
        if function.is_async:
            value = function.invoke(input, context)
        else:
            future = concurrency.start_thread(
                lambda: _drain_generator(function.invoke(input, context)), concurrency.copy_blocking_context()
            )
            value = concurrency.wait_for_result(future, timeout)
        if not isinstance(value, Awaitable | AsyncGenerator):
            return value
        outcome = concurrency.start_on_loop(_await_with_timeout(_resolve_value(value), context, timeout))
        try:
            while not outcome.done() and (seconds := context.deadline + _CANCELLATION_TIMEOUT - perf_counter()) > 0:
                futures.wait([outcome], seconds)
            return concurrency.wait_for_outcome(outcome, 0)
        finally:
            outcome.cancel()
    except concurrency.WaitTimeout:
        _signal_cancellation(context)
        raise _create_timeout_error(timeout) from None


async def _call_from_loop(
    function: FunctionAdapter, input: Any, context: Context[Any] | None, prepared: PreparedCall | None, may_hang: bool
) -> Any:
    """Await an async `function`, or run a sync one on a thread: a daemon thread if it `may_hang`."""
    if prepared is not None:
        prepared.started_at = perf_counter()
    if function.is_async:
        return await _resolve_value(function.invoke(input, context))
    start = concurrency.start_thread if may_hang else concurrency.submit_tool_call
    future = start(lambda: _drain_generator(function.invoke(input, context)))
    try:
        value = await asyncio.wrap_future(future)
    except asyncio.CancelledError:
        if future.cancel() and prepared is not None:
            prepared.started_at = None
        raise
    return await _resolve_value(value)


def _start_timeout(context: Context[Any] | None, timeout: float) -> Context[Any]:
    context = context or Context(None, pending_id="", idempotency_key="unused")
    context.deadline = perf_counter() + timeout
    return context


async def _await_with_timeout(awaitable: Awaitable[Any], context: Context[Any], timeout: float) -> Any:
    """Run `awaitable` in its own task, so that the timeout holds even if it ignores cancellation."""
    task = asyncio.ensure_future(awaitable)
    try:
        while True:
            done, _ = await asyncio.wait([task], timeout=context.deadline - perf_counter())
            if done or context.deadline <= perf_counter():
                break
    finally:
        if task.cancel():
            _signal_cancellation(context)
            await asyncio.wait([task], timeout=_CANCELLATION_TIMEOUT)
    if not done:
        raise _create_timeout_error(timeout)
    return task.result()


async def _resolve_value(value: Any) -> Any:
    while isinstance(value, Awaitable):
        value = await value
    if isinstance(value, AsyncGenerator):
        return [item async for item in value]
    return _drain_generator(value)


def _drain_generator(value: Any) -> Any:
    return list(value) if isinstance(value, Generator) else value


def _signal_cancellation(context: Context[Any] | None) -> None:
    if context is not None:
        context.cancelled = True


def _create_timeout_error(timeout: float) -> ToolTimeout:
    return ToolTimeout(f"The tool was still running after {timeout} s.")
