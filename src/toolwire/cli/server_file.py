"""An `mcpServers` file as a target. Beside MCP servers, it may list OpenAPI services."""

import os
from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from toolwire import DefinitionError, ToolRegistry
from toolwire.cli.terminal import UsageError, print_error
from toolwire.integrations.mcp import ImportedTools, import_servers
from toolwire.integrations.mcp.client.config import ConfigFile, ServerConfig
from toolwire.providers.payload import view
from toolwire.providers.tool_list_parser import SkippedEntry
lazy from toolwire.integrations.openapi import import_openapi

_ANCESTOR_FILES_VARIABLE = "TOOLWIRE_SERVER_FILES"
"""The environment variable that lists the server files loaded by ancestor processes."""


def import_server_file(
    tools: ToolRegistry, data: Any, options: Namespace, tool_name: str | None, import_options: dict[str, Any]
) -> list[SkippedEntry]:
    """Import the servers of the parsed file `data` until the command ends, and return what was skipped.

    With `tool_name`, only the servers that may have that tool are started.
    `import_options["only"]` must also accept a `prefix` for the tool's name.
    """
    path, inputs = Path(options.target), dict(options.inputs or ())
    for input_id in inputs:
        if f"${{input:{input_id}}}" not in str(data):  # A misspelled id would leave the default in effect.
            raise UsageError(f"--input names {input_id!r}, but {path} has no such variable.")
    ancestor_files = _extend_ancestor_files(path)
    mcp_file, api_file = (ConfigFile(data, inputs, path.absolute()) for _ in range(2))
    names = [name for name in mcp_file.entries if tool_name is None or tool_name.startswith(f"{name}_")]
    if tool_name is not None and not names:
        raise UsageError(
            f"A tool's name starts with its server's and _. The servers are: {', '.join(mcp_file.entries)}."
        )
    api_names = [name for name in names if view(api_file.entries[name]).get("openapi")]
    mcp_file.entries = {
        name: _add_ancestor_files(mcp_file.entries[name], ancestor_files) for name in names if name not in api_names
    }

    imported = options.resources.enter_context(import_servers(tools, mcp_file, **import_options))
    skipped = list(imported.skipped)
    for name in api_names:
        try:
            api = _import_api(tools, name, api_file.parse_entry(name), path.parent, import_options)
        except DefinitionError as error:
            skipped.append(SkippedEntry(name, str(error)))
            print_error(f"skipped {name}: {error}")
            continue
        if api is not None:
            options.resources.enter_context(api)
            skipped += api.skipped
    return skipped


def _extend_ancestor_files(path: Path) -> str:
    """Return the ancestor files plus `path`. Reject a cycle: a file may list `toolwire serve` on itself."""
    ancestor_files = os.environ.get(_ANCESTOR_FILES_VARIABLE, "").splitlines()
    this_file = str(path.resolve())
    if this_file in ancestor_files:
        raise UsageError(f"{path} lists a command that serves {path} itself, so that entry is skipped.")
    return "\n".join([*ancestor_files, this_file])


def _add_ancestor_files(entry: Any, ancestor_files: str) -> Any:
    if not isinstance(entry, Mapping) or not isinstance(env := entry.get("env") or {}, Mapping):
        return entry
    return {**entry, "env": {**env, _ANCESTOR_FILES_VARIABLE: ancestor_files}}


def _import_api(
    tools: ToolRegistry, name: str, config: ServerConfig | None, directory: Path, import_options: dict[str, Any]
) -> ImportedTools | None:
    """Import the OpenAPI service of `config`, or return None if it is disabled."""
    if config is None:
        return None
    spec: str | Path = config.openapi
    if "://" not in config.openapi:
        spec = directory / Path(config.openapi).expanduser()

    prefix = f"{name}_"
    is_selected = partial(import_options["only"], prefix=prefix)
    import_options = import_options | {"only": lambda tool: config.allows(tool.name) and is_selected(tool)}
    return import_openapi(
        tools, spec, base_url=config.url or None, headers=config.get_api_headers(), prefix=prefix, **import_options
    )
