"""`list`, `search`, `export` and `--version`."""

from argparse import Namespace
from typing import Any
lazy from importlib import metadata

from toolwire import Finding, Tool, ToolRegistry
from toolwire._utils.text import escape_unprintable
from toolwire.cli.target import Target, parse_json
from toolwire.cli.terminal import (
    UsageError,
    get_display_width,
    get_terminal_width,
    pluralize,
    print_error,
    print_json,
    print_table,
    print_text,
    truncate_to_width,
)
from toolwire.export import get_exported_tools
from toolwire.providers import get_provider
from toolwire.tools.manifest import to_manifest_entry


def show_version(options: Namespace) -> None:
    print_text(f"toolwire {metadata.version('toolwire')}")


def list_tools(options: Namespace) -> int:
    target = Target(options)
    if options.json:
        print_json(target.tools.manifest())
    elif len(target.tools):
        _print_tool_table(list(target.tools))
    else:
        print_text("No tools.")
    return target.exit_code


def search_tools(options: Namespace) -> int:
    if options.limit < 1:
        raise UsageError(f"--limit must be positive, got {options.limit}.")
    target = Target(options)
    matches = target.tools.search(" ".join(options.query), limit=options.limit)
    if options.json:
        print_json([to_manifest_entry(tool) for tool in matches])
    elif matches:
        _print_tool_table(matches)
    if not matches:
        print_error("No tool fits. Try other words, or see them all with toolwire list.")
        return 1
    return target.exit_code


def _print_tool_table(tools: list[Tool]) -> None:
    """Print a table of `tools`, truncating each description to the terminal width."""
    name_width = max(len("Tool"), *(get_display_width(escape_unprintable(tool.name)) for tool in tools))
    kind_width = max(len(tool.kind) for tool in tools)
    padding = 4
    available_width = max(get_terminal_width() - name_width - kind_width - padding, len("Description"))

    rows = [("Tool", "Kind", "Description")]
    for tool in tools:
        description = " ".join(tool.description.split())
        rows.append((tool.name, tool.kind, truncate_to_width(description, available_width)))
    print_table(rows)


def export_tools(options: Namespace) -> int:
    target = Target(options)
    exported, findings, limit_error = export_with_findings(target.tools, options.to, options)
    print_json(exported)
    if limit_error:
        print_error(limit_error)
    not_strict = {finding.tool for finding in findings if finding.kind == "not_strict"}
    if not_strict:
        tools = pluralize(len(not_strict), "tool")
        print_error(f"{tools} exported without strict mode. See why with toolwire check --strict.")
    return target.exit_code


def export_with_findings(
    tools: ToolRegistry, provider: str, options: Namespace
) -> tuple[list[Any], list[Finding], str | None]:
    """Return the export, its schema findings, and an error message if it exceeds `provider`'s tool limit."""
    dialect = parse_json(options.dialect or "{}", "--dialect")
    if not isinstance(dialect, dict):
        raise UsageError("--dialect must be a JSON object.")

    findings = []
    limit_error = None
    for finding in tools.check(provider, strict=options.strict, dialect=dialect):
        if finding.kind == "over_limit":
            limit_error = _format_limit_error(tools, provider, first_past_limit=finding.tool)
        else:
            findings.append(finding)

    exported = tools.export(provider, strict=options.strict, dialect={**dialect, "max_tools": None})
    return exported, findings, limit_error


def _format_limit_error(tools: ToolRegistry, provider: str, first_past_limit: str) -> str:
    exported_names = [tool.name for tool in get_exported_tools(tools.toolset, get_provider(provider))]
    limit = exported_names.index(first_past_limit)
    return (
        f"{provider} takes at most {limit} tools in a request, not {len(exported_names)}. "
        "Keep fewer with --only, pass --defer, or lift the limit with --dialect '{\"max_tools\": null}'."
    )
