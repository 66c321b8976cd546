"""Parse third-party tool lists and server configurations. An invalid entry does not block the others."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from toolwire.errors import DefinitionError
from toolwire.limits import Limits
from toolwire.providers.payload import view
from toolwire.providers.tool_list_parser import SkippedEntry, parse_tool_list
from toolwire.tools.manifest import parse_manifest
from toolwire.tools.tool import Tool

type ToolEntry = dict[str, Any]


def iter_tools(
    data: Any, limits: Limits, skipped: list[SkippedEntry], check: Callable[[ToolEntry], ToolEntry] = dict
) -> Iterator[Tool]:
    """Yield a tool for each usable entry.

    Args:
        data: A manifest, an MCP `tools/list` result, or any provider's tool list.
        limits: The limits of the registry that the tools are for.
        skipped: Receives the invalid entries.
        check: Returns the entry, possibly modified, or rejects it by raising `DefinitionError`.
    """
    names: set[str] = set()
    for entry in parse_tool_list(data):
        if isinstance(entry, SkippedEntry):
            skipped.append(entry)
            continue

        name = entry["name"]
        if name in names:
            skipped.append(SkippedEntry(name, "an earlier tool has the same name"))
            continue

        try:
            yield from parse_manifest([check(entry)], limits)
            names.add(name)
        except DefinitionError as error:
            skipped.append(SkippedEntry(name, str(error).removeprefix(f"Tool {name!r}: ")))


def find_servers(data: Any) -> Mapping[str, Any] | None:
    """Return the servers in an MCP client's settings, or None if `data` is something else."""
    if not isinstance(data, Mapping):
        return None
    # VS Code writes "servers". Its settings nest that under "mcp", and a workspace file nests those under "settings".
    settings = view(data.get("settings")) | dict(data)
    candidates = [view(settings.get("mcp")).get("servers"), settings.get("mcp.servers")]
    candidates += [data.get("servers"), data.get("mcpServers")]
    sections = [section for section in candidates if isinstance(section, Mapping)]
    return {name: entry for section in sections for name, entry in section.items()} if sections else None
