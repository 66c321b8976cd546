"""Middleware: context managers around a tool's function. Each may be sync or async, in sync or async dispatch."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import Any
lazy import asyncio
lazy import contextvars
lazy from concurrent.futures import FIRST_COMPLETED, Future, wait

from toolwire.calls import DecisionRecord, ToolCall
from toolwire.dispatch.prepared import PreparedCall
from toolwire.errors import DefinitionError, OutcomeUnknown
from toolwire.tools.context import Context
from toolwire.tools.tool import Tool
lazy from toolwire._utils.concurrency import start_on_loop, wait_for_outcome
lazy from toolwire.dispatch.result_capture import ResultCapture
lazy from toolwire.results.encode import EncodedResult


class Execution[T = Any]:
    """One call, as a guard or a middleware receives it. `T` is the type of `context.value`.

    Args:
        tool: The tool that is called.
        input: The validated input, with its defaults.
        context: The call's `Context`.
        call: The call as the model made it.
        value: See the property.
        decision: Who approved the call, if it needed approval. A guard receives one only for an edited call.
    """

    __slots__ = ("_value", "call", "context", "decision", "input", "is_value_accessed", "responded", "tool")

    def __init__(
        self,
        tool: Tool,
        input: Any,
        context: Context[T],
        call: ToolCall,
        value: Any = None,
        decision: DecisionRecord | None = None,
    ) -> None:
        self.tool = tool
        self.input = input
        self.context = context
        self.call = call
        self.decision = decision
        self.responded = False
        self.value = value

    @property
    def value(self) -> Any:
        """The tool's return value or `Suspension`, once it has returned. A middleware may change or replace it."""
        self.is_value_accessed = True
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        self.is_value_accessed = True
        self._value = value

    def respond(self, value: Any) -> None:
        """Skip the tool and the inner middleware. Call it before the `yield`.

        Args:
            value: The call's value.
        """
        self.value = value
        self.responded = True


type ContextManager = AbstractContextManager[object] | AbstractAsyncContextManager[object]
type Middleware = Callable[[Execution], ContextManager]


def validate_middleware(middleware: Middleware) -> None:
    """Raise `DefinitionError` if `middleware` cannot return a context manager, and so would fail every call."""
    if isgeneratorfunction(middleware):
        raise DefinitionError("A middleware is a context manager. Put @contextmanager on it, below @tools.use.")
    if isasyncgenfunction(middleware) or iscoroutinefunction(middleware):
        raise DefinitionError("An async middleware has a yield, and @asynccontextmanager on it, below @tools.use.")


class MiddlewareChain:
    """Enters each of `middleware`, outermost first, around the function of a `prepared` call."""

    def __init__(self, middleware: Sequence[Middleware], execution: Execution, prepared: PreparedCall) -> None:
        self._middleware = middleware
        self._execution = execution
        self._prepared = prepared
        self._capture = ResultCapture(prepared, execution)
        self._errors: list[Exception] = []
        """The exception that left each level, innermost first."""

    def run(self, call_tool: Callable[[Any, Context[Any]], Any]) -> tuple[Any, EncodedResult | None]:
        """Return the call's value, and its encoding if that had to be made before a middleware exited."""
        self._run_level(call_tool, 0)
        return self._capture.finish()

    async def arun(self, call_tool: Callable[[Any, Context[Any]], Awaitable[Any]]) -> tuple[Any, EncodedResult | None]:
        """The async form of `run`."""
        await self._arun_level(call_tool, 0)
        return self._capture.finish()

    def _run_level(self, call_tool: Callable[[Any, Context[Any]], Any], index: int) -> None:
        execution = self._execution
        with self._track_errors(index):
            if execution.responded:
                return
            if index == len(self._middleware):
                execution.value = call_tool(self._get_function_input(), execution.context)
            else:
                _run_inside(self._middleware[index](execution), lambda: self._run_level(call_tool, index + 1))

    async def _arun_level(self, call_tool: Callable[[Any, Context[Any]], Awaitable[Any]], index: int) -> None:
        execution = self._execution
        with self._track_errors(index):
            if execution.responded:
                return
            if index == len(self._middleware):
                execution.value = await call_tool(self._get_function_input(), execution.context)
            else:
                await _arun_inside(self._middleware[index](execution), lambda: self._arun_level(call_tool, index + 1))

    def _get_function_input(self) -> Any:
        return self._prepared.adapter.get_function_input(self._prepared.input, self._execution.input)

    @contextmanager
    def _track_errors(self, index: int) -> Iterator[None]:
        """Record an exception at level `index`. The outermost level decides which one the caller sees."""
        try:
            yield
        except Exception as error:
            self._errors.append(error)
            # As a plain error, a call that may have taken effect would be retried, and no operator would see it.
            if index == 0 and isinstance(self._errors[0], OutcomeUnknown) and not isinstance(error, OutcomeUnknown):
                raise self._errors[0] from None
            raise
        if index == 0 and self._errors and self._execution.value is None and not self._execution.responded:
            raise self._errors[-1]  # A middleware suppressed it without providing a value.
        if index > 0:
            self._capture.update()


async def _arun_inside(manager: ContextManager, body: Callable[[], Awaitable[None]]) -> None:
    if isinstance(manager, AbstractAsyncContextManager):
        async with manager:
            await body()
    else:
        with manager:
            await body()


def _run_inside(manager: ContextManager, body: Callable[[], None]) -> None:
    if isinstance(manager, AbstractAsyncContextManager) and not hasattr(manager, "__enter__"):
        _run_inside_async_manager(manager, body)
    else:
        with manager:  # type: ignore[union-attr]
            body()


def _run_inside_async_manager(manager: AbstractAsyncContextManager[object], body: Callable[[], None]) -> None:
    """One task on the background loop keeps `manager` entered, while `body` runs on the calling thread."""
    entered: Future[contextvars.Context] = Future()
    body_error: Future[BaseException | None] = Future()
    body_error.set_running_or_notify_cancel()

    async def enter_manager() -> None:
        async with manager:
            entered.set_result(contextvars.copy_context())
            error = await asyncio.wrap_future(body_error)
            if error is not None:
                raise error

    exited = start_on_loop(enter_manager())
    try:
        futures: list[Future[Any]] = [entered, exited]
        wait(futures, return_when=FIRST_COMPLETED)
        if entered.done():
            entered.result().run(body)
    except BaseException as error:
        body_error.set_result(error)
        if not entered.done():  # Ctrl-C came during `__aenter__`.
            exited.cancel()
            raise
    else:
        body_error.set_result(None)
    wait_for_outcome(exited)
