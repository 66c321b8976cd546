"""Supply what the application, and not the model, gives a call: its bound arguments and its instance."""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
    nullcontext,
)
from functools import partial
from inspect import iscoroutine
from typing import Any, cast

from toolwire.calls import ToolResult
from toolwire.dispatch.executor import acall_function, call_function
from toolwire.dispatch.middleware import ContextManager, Execution
from toolwire.dispatch.prepared import PreparedCall
from toolwire.tools.bound_input import BoundInput, KeyPath
from toolwire.tools.context import Context
from toolwire.tools.input_adapter import InputAdapter
from toolwire.tools.signature import FunctionAdapter

type CreateContext = Callable[[FunctionAdapter], Context[Any]]


def bind_arguments(prepared: PreparedCall, create_context: CreateContext) -> None:
    """Compute the bound arguments of a new call, and build its input. Raises whatever a user's function raises."""
    adapter = cast(BoundInput, prepared.adapter)
    _build_input(prepared, adapter.with_values(compute_values(adapter.functions, create_context)))


async def abind_arguments(prepared: PreparedCall, create_context: CreateContext) -> None:
    adapter = cast(BoundInput, prepared.adapter)
    values = await acompute_values(adapter.functions, create_context, prepared.tool.inline)
    _build_input(prepared, adapter.with_values(values))


def compute_values(functions: dict[KeyPath, FunctionAdapter], create_context: CreateContext) -> dict[KeyPath, Any]:
    return {path: call_function(function, None, create_context(function)) for path, function in functions.items()}


async def acompute_values(
    functions: dict[KeyPath, FunctionAdapter], create_context: CreateContext, inline: bool = False
) -> dict[KeyPath, Any]:
    return {
        path: await acall_function(function, None, create_context(function), inline=inline)
        for path, function in functions.items()
    }


def use_adapter(prepared: PreparedCall, adapter: InputAdapter) -> None:
    """Record that `adapter` built the input of `prepared`."""
    prepared.adapter = adapter
    if isinstance(adapter, BoundInput) and adapter.secrets:
        prepared.amend_result = partial(_redact_error, adapter)


def _build_input(prepared: PreparedCall, adapter: BoundInput) -> None:
    prepared.input = adapter.build(prepared.input)
    use_adapter(prepared, adapter)


def _redact_error(adapter: BoundInput, result: ToolResult) -> None:
    """A service's error often quotes the credential that it rejected."""
    if result.status != "ok":
        result.text = adapter.mask_secrets(result.text)


def open_instance(execution: Execution) -> ContextManager:
    """The innermost middleware of a tool with `instance_factory`."""
    tool, context = execution.tool, execution.context
    assert tool.instance_factory is not None
    assert tool.function_adapter is not None
    source = tool.instance_factory(context)
    prefers_sync = isinstance(source, AbstractContextManager) and not tool.function_adapter.is_async
    if iscoroutine(source) or (isinstance(source, AbstractAsyncContextManager) and not prefers_sync):
        return _aenter_instance(source, context)
    return _enter_instance(source, context)


@contextmanager
def _enter_instance(source: Any, context: Context[Any]) -> Generator[None]:
    with source if isinstance(source, AbstractContextManager) else nullcontext(source) as context._instance:
        yield


@asynccontextmanager
async def _aenter_instance(source: Any, context: Context[Any]) -> AsyncGenerator[None]:
    if iscoroutine(source) and not isinstance(source, AbstractAsyncContextManager):
        source = await source
    if isinstance(source, AbstractAsyncContextManager):
        async with source as context._instance:
            yield
    else:
        with _enter_instance(source, context):
            yield
