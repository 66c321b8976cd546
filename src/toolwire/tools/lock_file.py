"""The lock file: the reviewed definition of each tool, as JSON. It has no function, server address or bound value."""

import json
from collections.abc import Iterable
from contextvars import ContextVar
from os import PathLike
from pathlib import Path
from typing import Any

from toolwire._utils.json import is_json_equal, to_json_data
from toolwire.errors import DefinitionError
from toolwire.tools.tool import Tool

type LockEntry = dict[str, Any]

_FORMAT = 1

is_lock_enforced = ContextVar("is_lock_enforced", default=True)
"""False while a command loads its target to write or check a lock file, which must include the withheld tools."""


def create_lock_entry(tool: Tool) -> LockEntry:
    entry = {"kind": tool.kind, "description": tool.description, "input_schema": tool.input_schema}
    optional = {name: getattr(tool, name) for name in ("output_schema", "annotations", "examples")}
    if tool.get_result_schema:  # An imported schema reaches the model in code mode.
        optional["output_schema"] = tool.get_result_schema()
    optional["label"] = tool.display.label != tool.name and tool.display.label
    return entry | {name: to_json_data(value) for name, value in optional.items() if value}


def create_lock(tools: Iterable[Tool]) -> dict[str, Any]:
    """Return the content of the lock file, which does not depend on the order of `tools`."""
    entries = {tool.name: create_lock_entry(tool) for tool in tools}
    return {"lock_format": _FORMAT, "tools": json.loads(json.dumps(entries, sort_keys=True))}


def read_lock_file(path: str | PathLike[str]) -> dict[str, LockEntry]:
    """Return the entries by tool name. Raises `DefinitionError` if `path` is not a lock file."""
    try:
        data = json.loads(Path(path).read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise DefinitionError(f"The lock file {path} cannot be read ({error}). `toolwire lock` prints one.") from error
    match data:
        case {"lock_format": version, "tools": dict(entries)} if version == _FORMAT:
            if all(
                isinstance(entry, dict) and isinstance(entry.get("input_schema"), dict) for entry in entries.values()
            ):
                return entries
    raise DefinitionError(f"{path} is not a lock file of format {_FORMAT}. `toolwire lock` prints one.")


def matches_lock_entry(tool: Tool, entry: LockEntry) -> bool:
    """Return whether `tool` has the definition in `entry`, except for its kind, which the application chooses."""
    # An output schema that the tool lacks, as when its file was not fetched, adds nothing to the prompt.
    defaults = {"output_schema": entry["output_schema"]} if "output_schema" in entry else {}
    return is_json_equal(defaults | create_lock_entry(tool), entry | {"kind": tool.kind})
