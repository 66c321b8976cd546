"""Attach the `bytes` of a result. Its text has only a marker for them, but an MCP client may be a program."""

from collections.abc import Iterator
from typing import Any

from pydantic import TypeAdapter

from toolwire.calls import ToolCall, ToolResult
from toolwire.media import File
from toolwire.providers.mcp import McpMedia

_MARKER_SUFFIX = " bytes of binary data]"
_ANY_VALUE: TypeAdapter[Any] = TypeAdapter(Any)


def build_binary_blocks(result: ToolResult, call: ToolCall) -> list[Any]:
    """Return a content block for each `bytes` in `result.value` that its text replaces with a marker."""
    if _MARKER_SUFFIX not in result.text:
        return []
    try:
        # The dump omits the fields that a model excludes.
        values = list(_iter_binary_values(_ANY_VALUE.dump_python(result.value, warnings=False)))
    except ValueError, RecursionError:
        return []
    displayed = [data for data in values if f" {len(data)}{_MARKER_SUFFIX}" in result.text]
    files = [File(data, "application/octet-stream", f"binary-{number}") for number, data in enumerate(displayed, 1)]
    return [McpMedia().to_result_part(file, call) for file in files]


def _iter_binary_values(value: Any) -> Iterator[bytes]:
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            str(value, "utf-8")
        except UnicodeDecodeError:
            yield bytes(value)
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _iter_binary_values(item)
