"""OpenTelemetry tracing that follows the GenAI semantic conventions: `instrument(tools)`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

from pydantic_core import to_json

from toolwire._registry import ToolRegistry
from toolwire._utils.json import to_builtin_type
from toolwire.bus import ToolEvent, tool_channel
from toolwire.calls import DecisionRecord, Suspension
from toolwire.dispatch.middleware import Execution, Middleware
from toolwire.dispatch.outcomes import get_error_status
from toolwire.errors import MissingExtra
from toolwire.media import File

try:
    from opentelemetry.trace import Span, StatusCode, TracerProvider, get_tracer
except ImportError as error:
    raise MissingExtra("otel") from error

_MAX_TOOL_NAME_LENGTH = 80


def instrument(tools: ToolRegistry, tracer_provider: TracerProvider | None = None, **options: bool) -> None:
    """Add the `trace_tools` middleware, and also create a span for each call that is pending or is not executed.

    Args:
        tools: The registry to instrument.
        tracer_provider: Defaults to the global tracer provider.
        **options: The `record_*` options of `trace_tools`.
    """
    tracer = get_tracer("toolwire", tracer_provider=tracer_provider)

    def trace_unless_started(event: ToolEvent) -> None:
        result = event.result
        if result.was_executed or (result.status == "pending" and result.has_started):
            return
        tool_name = result.name[:_MAX_TOOL_NAME_LENGTH]
        attributes = _build_attributes(tool_name, result.call_id, event.owner, result.decision)
        attributes["toolwire.status"] = result.status
        if result.pending:
            attributes["toolwire.pending_reason"] = result.pending.reason
        # An unregistered name is arbitrary model output, so it must not be used as a span name.
        is_known = result.name in tools or any(tool.name == result.name for tool in tools.toolset.builtins)
        name = f"execute_tool {result.name}" if is_known else "execute_tool"
        span = tracer.start_span(name, attributes=attributes)
        if result.error is not None:
            span.set_attribute("error.type", _format_type_name(result.error))
            span.set_status(StatusCode.ERROR)
        span.end()

    tools.use(trace_tools(tracer_provider, **options))
    tools.bus.subscribe(tool_channel("*", "waiting"), trace_unless_started)
    tools.bus.subscribe(tool_channel("*", "result"), trace_unless_started)


def trace_tools(
    tracer_provider: TracerProvider | None = None,
    *,
    record_arguments: bool = False,
    record_results: bool = False,
    record_exceptions: bool = False,
) -> Middleware:
    """Return a middleware that wraps each tool execution in an `execute_tool` span.

    Arguments, results and exception messages may contain private data, so they are not recorded by default.

    Args:
        tracer_provider: Defaults to the global tracer provider.
        record_arguments: Whether to record the validated input, as JSON.
        record_results: Whether to record the return value, as JSON.
        record_exceptions: Whether to record an exception's message and traceback.
    """
    tracer = get_tracer("toolwire", tracer_provider=tracer_provider)

    @contextmanager
    def trace_execution(run: Execution) -> Iterator[None]:
        attributes = _build_attributes(run.tool.name, run.call.id, run.context.owner, run.decision)
        if run.tool.description:
            attributes["gen_ai.tool.description"] = run.tool.description
        with tracer.start_as_current_span(
            f"execute_tool {run.tool.name}",
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            if record_arguments:
                _set_json_attribute(span, "gen_ai.tool.call.arguments", run.input)
            try:
                yield
            except BaseException as error:
                span.set_attribute("toolwire.status", get_error_status(error))
                span.set_attribute("error.type", _format_type_name(error))
                span.set_status(StatusCode.ERROR, str(error) if record_exceptions else None)
                if record_exceptions:
                    span.record_exception(error)
                raise
            value = run._value  # Reading `run.value` would make dispatch encode it again.
            if isinstance(value, Suspension):  # Its state is private to the tool.
                span.set_attributes({"toolwire.status": "pending", "toolwire.pending_reason": value.reason})
                return
            span.set_attribute("toolwire.status", "ok")
            if record_results:
                _set_json_attribute(span, "gen_ai.tool.call.result", value)

    return trace_execution


def _build_attributes(
    tool: str, call_id: str | None, owner: str | None, decision: DecisionRecord | None
) -> dict[str, str]:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call_id,
        "toolwire.owner": owner,
        "toolwire.decided_by": decision.by if decision else None,
    }
    return {name: value for name, value in attributes.items() if value}


def _set_json_attribute(span: Span, attribute: str, value: Any) -> None:
    if not span.is_recording():
        return
    with suppress(Exception):  # Tracing must not fail a call.
        if not isinstance(value, str):
            copied = deepcopy(value)  # Serialization would exhaust any iterator in `value`.
            value = to_json(copied, inf_nan_mode="null", fallback=_serialize_without_media).decode()
        span.set_attribute(attribute, value)


def _serialize_without_media(value: Any) -> Any:
    return repr(value) if isinstance(value, File) else to_builtin_type(value)


def _format_type_name(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
