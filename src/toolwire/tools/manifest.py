"""Serialize tools as JSON, for a UI or another process that cannot import them."""

from collections.abc import Mapping
from typing import Any

from toolwire._utils.json import to_json_data
from toolwire.errors import DefinitionError
from toolwire.limits import Limits
from toolwire.tools.tool import Tool

_BASE_KEYS = ("name", "kind", "description", "input_schema")
_OPTIONAL_KEYS = (
    "output_schema",
    "annotations",
    "approval_description",
    "editable",
    "sequential",
    "expires_in",
    "tags",
    "examples",
    "provider_options",
    "max_result_size",
)


def to_manifest_entry(tool: Tool) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": tool.name,
        "kind": tool.kind,
        "display": {"label": tool.display.label, "description": tool.display.description},
        "description": tool.description,
        "input_schema": tool.input_schema,
    }
    for option in _OPTIONAL_KEYS:
        value = getattr(tool, option)
        if value and not callable(value):
            entry[option] = to_json_data(value)
    if tool.defer_loading is not None:
        entry["defer_loading"] = tool.defer_loading
    return entry


def parse_manifest(data: Any, limits: Limits) -> list[Tool]:
    entries = data.get("tools") if isinstance(data, Mapping) else data
    if not isinstance(entries, list):
        type_name = type(entries).__name__
        raise DefinitionError(f"manifest must be a list, as ToolRegistry.manifest() returns, got {type_name}")
    return [_parse_entry(entry, index, limits) for index, entry in enumerate(entries)]


def _parse_entry(entry: Any, index: int, limits: Limits) -> Tool:
    if not isinstance(entry, Mapping) or "name" not in entry or not isinstance(entry.get("display") or {}, Mapping):
        raise DefinitionError(
            f"Manifest entry {index} must be an object with a 'name' and an optional 'display' object."
        )
    known_keys = (*_BASE_KEYS, *_OPTIONAL_KEYS, "defer_loading")
    options = {option: entry[option] for option in known_keys if option in entry}
    display = entry.get("display") or {}
    if entry.get("kind") == "approval" and display.get("description") != entry.get("description"):
        options.setdefault("approval_description", display.get("description"))
    return Tool(label=display.get("label"), limits=limits, **options)
