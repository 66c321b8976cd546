"""Resolve a command's target argument to a registry."""

import json
import os
import re
import sys
from argparse import Namespace
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

lazy import json5

from toolwire import DefinitionError, Tool, ToolRegistry
from toolwire.cli.module_loader import load_context, load_registry
from toolwire.cli.terminal import UsageError, print_error
from toolwire.integrations.tool_lists import find_servers, iter_tools
from toolwire.providers.tool_list_parser import SkippedEntry
lazy from toolwire.cli.server_file import import_server_file
lazy from toolwire.code_mode.extension import RUN_CODE, CodeMode
lazy from toolwire.integrations.openapi import import_openapi, read_spec

_YAML_SUFFIXES = (".yaml", ".yml")
_URL_PREFIXES = ("http://", "https://")


class Target:
    """The tools that a command works on.

    Args:
        options: The command line.
        tool_name: The only tool that the command needs. Servers that can't have it are not started.

    Attributes:
        tools: The registry.
        context: The value that `--context` names.
        skipped: The file's entries that were not imported. Each has been reported.
        is_executable: False for a list of tools, which has no implementations.
    """

    def __init__(self, options: Namespace, tool_name: str | None = None) -> None:
        self.skipped: list[SkippedEntry] = []
        self.is_executable = True
        self.tools = ToolRegistry()
        self._options = options
        self._name: str = options.target
        self._patterns: list[str] = options.only or []
        # Unlike a subset, `only` also applies to tools that a server adds later.
        self._import_options: dict[str, Any] = {"only": self._is_selected}
        if options.skip_approval:
            self._import_options["approval"] = False
        if options.timeout is not None:
            self._import_options["timeout"] = options.timeout

        if self._name.lower().startswith(_URL_PREFIXES):
            self._require_connect("is a URL")
            self._import_spec(self._name)
        elif _is_data_file(self._name):
            self._read_file(tool_name)
        else:
            self._reject_api_options()
            tools = load_registry(self._name)
            self.tools = tools.subset(self._is_selected) if self._patterns else tools
        self._check_patterns()

        if options.defer:
            self.tools.toolset.defer_loading = True
        if options.code and not self.tools.toolset.get_builtin(RUN_CODE):
            if self.tools.toolset.find(RUN_CODE):
                raise UsageError(f"--code adds the tool {RUN_CODE}, but {self._name} has one. Omit it with --only.")
            self.tools.toolset.extensions.append(CodeMode(self.tools.runner))
        if options.embed is not None:
            self.tools._search.set_embed(options.embed)
        self.context = load_context(options.context, options.resources) if options.context else None

    @property
    def exit_code(self) -> int:
        """1 if an entry was skipped because of an error, and otherwise 0."""
        return int(any(entry.is_error for entry in self.skipped))

    def _read_file(self, tool_name: str | None) -> None:
        try:
            if self._name.lower().endswith(_YAML_SUFFIXES):
                data = read_spec(self._name)
            else:
                data = _parse_target_json(*read_text(self._name))

            if isinstance(data, dict) and ("openapi" in data or "swagger" in data):
                if self._options.connect and not (self._options.base_url or data.get("servers") or data.get("host")):
                    print_error(f"{self._name} names no server for its API. Calls need --base-url.")
                # References to other files are relative to the path. A pipe can't be read again.
                self._import_spec(Path(self._name) if os.path.isfile(self._name) else data)
                return
            self._reject_api_options()
            if find_servers(data) is not None:
                self._require_connect("lists servers, whose commands would have to be run")
                self.skipped += import_server_file(self.tools, data, self._options, tool_name, self._import_options)
            else:
                self._read_tool_list(data)
        except DefinitionError as error:
            raise UsageError(f"{self._name}: {error}") from error

    def _read_tool_list(self, data: Any) -> None:
        self.is_executable = False
        for tool in filter(self._is_selected, iter_tools(data, self.tools.limits, self.skipped)):
            self.tools.register(tool)
        for entry in self.skipped:
            print_error(f"skipped {entry}")

    def _import_spec(self, spec: Any) -> None:
        options: dict[str, Any] = {"base_url": self._options.base_url, "headers": dict(self._options.headers or ())}
        imported = import_openapi(self.tools, spec, **options | self._import_options)
        self.skipped += self._options.resources.enter_context(imported).skipped

    def _is_selected(self, tool: Tool, prefix: str = "") -> bool:
        return not self._patterns or any(_matches_pattern(prefix + tool.name, pattern) for pattern in self._patterns)

    def _check_patterns(self) -> None:
        for pattern in self._patterns:
            if any(_matches_pattern(tool.name, pattern) for tool in self.tools):
                continue
            message = f"No tool matches {pattern!r}."
            if not self.exit_code:
                raise UsageError(message)
            print_error(message)  # The pattern may target a server that failed, which must not stop the others.

    def _require_connect(self, reason: str) -> None:
        if not self._options.connect:
            raise UsageError(f"{self._name} {reason}. If you trust it, pass --connect.")

    def _reject_api_options(self) -> None:
        if self._options.base_url or self._options.headers:
            raise UsageError(f"--base-url and --header are for an OpenAPI spec, and {self._name} is not one.")


def read_text(name: str) -> tuple[str, str]:
    """Return the text of the JSON file `name` ("-" for stdin), and its label for error messages."""
    try:
        if name == "-":
            name = "Standard input"
            data = sys.stdin.buffer.read()
        else:
            data = Path(name).read_bytes()
        return data.decode(json.detect_encoding(data)), name
    except OSError as error:
        raise UsageError(f"Can't read {name}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{name} is not UTF-8 or UTF-16 text (at byte {error.start}). Save it as UTF-8.") from error


def parse_json(text: str, source: str) -> Any:
    """Parse `text`, or raise a `UsageError` with the position of the syntax error in `source`."""
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        excerpt = repr(text[error.pos : error.pos + 20]) if error.pos < len(text) else "the end"
        problem = error.msg.removesuffix(" at")
        position = f"line {error.lineno}, column {error.colno}"
        raise UsageError(f"{source} is not valid JSON: {problem} at {position} ({excerpt}).") from error
    except RecursionError as error:
        raise UsageError(f"{source} is nested too deeply.") from error


def _parse_target_json(text: str, source: str) -> Any:
    """Only a file of MCP servers may have comments and trailing commas."""
    try:
        return parse_json(text, source)
    except UsageError:
        with suppress(ValueError, ImportError, RecursionError):
            if re.search(r'"(mcpServers|servers)"\s*:\s*\{', text):
                return json5.loads(text)
        raise


def _is_data_file(name: str) -> bool:
    if name == "-" or name.lower().endswith((".json", *_YAML_SUFFIXES)):
        return True
    return os.path.exists(name) and not os.path.isdir(name) and not name.endswith(".py")


def _matches_pattern(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)
