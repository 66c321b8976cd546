"""JSON Schema normalization, validation, lowering to provider dialects, and restoring of lowered values."""

from toolwire.schema.lowering.declaration import Declaration, Finding
from toolwire.schema.names import find_closest_match, to_wire_name
from toolwire.schema.schema import Schema
lazy from toolwire.schema.lowering.compiler import ToolSpec, compile_tools, get_exported_name

__all__ = [
    "Declaration",
    "Finding",
    "Schema",
    "ToolSpec",
    "compile_tools",
    "find_closest_match",
    "get_exported_name",
    "to_wire_name",
]
