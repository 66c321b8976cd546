"""The provider-independent part of `check`: missing descriptions, near-duplicates and definition sizes."""

from dataclasses import dataclass

from pydantic_core import to_json

from toolwire import Tool, ToolRegistry
from toolwire._utils.text import escape_unprintable
from toolwire.cli.terminal import format_size, print_table, print_text
from toolwire.search.duplicates import find_duplicates

_LARGEST_COUNT = 5
_MAX_DISPLAYED_LINES = 10


@dataclass
class LintReport:
    undescribed: list[str]
    confusable: list[dict[str, str]]
    largest: dict[str, int]
    """By tool name, the size in bytes of the name, description and schema as compact JSON."""


def build_lint_report(tools: ToolRegistry) -> LintReport:
    undescribed = [tool.name for tool in tools if not tool.description.strip()]
    confusable = [pair._asdict() for pair in find_duplicates(tools)]
    sizes = {tool.name: _measure_definition(tool) for tool in tools}
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:_LARGEST_COUNT]
    return LintReport(undescribed, confusable, {name: sizes[name] for name in largest})


def print_lint_report(lint_report: LintReport, show_all: bool) -> None:
    _print_section("No description", lint_report.undescribed, show_all)
    pairs = [f"{pair['first']} and {pair['second']}: {pair['reason']}" for pair in lint_report.confusable]
    _print_section("Easy to confuse", pairs, show_all)
    if len(lint_report.largest) > 1:
        print_text("\nLargest definitions")
        print_table([("", format_size(size), name) for name, size in lint_report.largest.items()], right_aligned=[1])


def _measure_definition(tool: Tool) -> int:
    return len(to_json({"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}))


def _print_section(heading: str, lines: list[str], show_all: bool) -> None:
    if not lines:
        return
    displayed = lines if show_all else lines[:_MAX_DISPLAYED_LINES]
    print_text(f"\n{heading}")
    for line in displayed:
        print_text(f"  {escape_unprintable(line)}")
    if len(displayed) < len(lines):
        print_text(f"  and {len(lines) - len(displayed):,} more (pass --all to see them)")
