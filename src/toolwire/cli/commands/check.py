"""`check`: report how each provider's export changes each tool."""

import re
import textwrap
from argparse import Namespace
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass

from pydantic_core import to_json

from toolwire import Finding
from toolwire._utils.json_pointer import unescape_token
from toolwire._utils.text import escape_unprintable
from toolwire.cli.commands.inspect import export_with_findings
from toolwire.cli.commands.lint import build_lint_report, print_lint_report
from toolwire.cli.target import Target
from toolwire.cli.terminal import (
    format_size,
    get_display_width,
    get_terminal_width,
    pluralize,
    print_error,
    print_json,
    print_table,
    print_text,
    truncate_to_width,
)
from toolwire.providers import PROVIDERS
lazy from toolwire.cli.commands.lock import check_lock

# The mark and the heading of each kind of finding.
_MARKS = {"rewritten": "R", "local": "L", "not_strict": "N", "read": "M"}
_HEADINGS = {"rewritten": "rewritten", "local": "local only", "not_strict": "not strict", "read": "malformed"}
_CELL_WIDTH = 4
_ROWS_PER_HEADING = 50
_MAX_DISPLAYED_TOOLS = 30
_MAX_DISPLAYED_FINDINGS = 40
_MOST_COMMON_COUNT = 8
_POINTER_STEP = re.compile(r"/(?:properties|\$defs)/(?P<name>[^/]*)|/(?:any|one|all)Of/\d+|/(?P<keyword>[^/]*)")


@dataclass
class _ProviderReport:
    provider: str
    bytes: int
    error: str | None
    findings: list[Finding]


def check_tools(options: Namespace) -> int:
    if options.lock is not None:
        return check_lock(options)
    target = Target(options)
    reports = []
    for provider in _select_providers(options):
        exported, findings, limit_error = export_with_findings(target.tools, provider, options)
        reports.append(_ProviderReport(provider, len(to_json(exported)), limit_error, findings))
    lint_report = build_lint_report(target.tools)
    failing_findings = _find_failing_findings(reports, options.fail_on or [])
    errors = [report.error for report in reports if report.error]
    failed = bool(target.exit_code or failing_findings or errors)
    names = [tool.name for tool in target.tools]

    if options.json:
        skipped = [entry._asdict() for entry in target.skipped]
        providers = [asdict(report) for report in reports]
        print_json(
            {"ok": not failed, "tools": names, "skipped": skipped, "providers": providers, **asdict(lint_report)}
        )
        return int(failed)

    _print_grid(names, reports, options.all)
    _print_findings(names, reports, options.all or len(names) == 1)
    print_lint_report(lint_report, options.all)
    _print_totals(len(names), reports)
    for error in errors:
        print_error(error)
    if failing_findings:
        print_error(f"--fail-on matches {pluralize(len(failing_findings), 'finding')}.")
    return int(failed)


def _select_providers(options: Namespace) -> list[str]:
    if options.to:
        return list(dict.fromkeys(",".join(options.to).split(",")))
    if options.strict:
        return [name for name, provider in PROVIDERS.items() if provider.strict_dialect]
    return list(PROVIDERS)


def _find_failing_findings(reports: list[_ProviderReport], kinds: list[str]) -> set[Finding]:
    findings = {finding for report in reports for finding in report.findings}
    return {finding for finding in findings if finding.kind in kinds or "any" in kinds}


def _print_grid(names: list[str], reports: list[_ProviderReport], show_all: bool) -> None:
    kinds: dict[tuple[str, str], set[str]] = defaultdict(set)
    for report in reports:
        for finding in report.findings:
            kinds[finding.tool, report.provider].add(finding.kind)
    displayed = names
    if len(names) > _MAX_DISPLAYED_TOOLS and not show_all:
        changed = {name for name, _ in kinds}
        displayed = [name for name in names if name in changed]
    if displayed:
        print_table(_build_grid_rows(displayed, [report.provider for report in reports], kinds))
        legend = [f"{mark} {_HEADINGS[kind]}" for kind, mark in _MARKS.items()]
        print_text("\n" + "   ".join([". unchanged", *legend]))
    if len(displayed) < len(names):
        print_text(f"Unchanged everywhere, and not shown: {pluralize(len(names) - len(displayed), 'tool')}.")


def _build_grid_rows(
    names: list[str], providers: list[str], kinds: dict[tuple[str, str], set[str]]
) -> list[tuple[str, str]]:
    headings = ["|".ljust(_CELL_WIDTH) * column + provider for column, provider in enumerate(providers)]
    available_width = get_terminal_width() - max(map(len, headings)) - 2
    rows = []
    for index, name in enumerate(names):
        if index % _ROWS_PER_HEADING == 0:
            if index:
                rows.append(("", ""))
            rows += [("", heading) for heading in headings]
        cells = [_format_marks(kinds[name, provider]).ljust(_CELL_WIDTH) for provider in providers]
        rows.append((_truncate_middle(name, available_width), "".join(cells).rstrip()))
    return rows


def _format_marks(kinds: set[str]) -> str:
    return "".join(mark for kind, mark in _MARKS.items() if kind in kinds) or "."


def _truncate_middle(name: str, width: int) -> str:
    """Truncate the middle of `name`, since long names often share a prefix."""
    if get_display_width(escape_unprintable(name)) <= width:
        return name
    tail = name[-(width // 2) :]
    return truncate_to_width(name, width - get_display_width(escape_unprintable(tail))) + tail


def _print_findings(names: list[str], reports: list[_ProviderReport], show_all: bool) -> None:
    providers_by_finding: dict[Finding, list[str]] = defaultdict(list)
    for report in reports:
        for finding in dict.fromkeys(report.findings):
            providers_by_finding[finding].append(report.provider)
    if len(providers_by_finding) > _MAX_DISPLAYED_FINDINGS and not show_all:
        _print_most_common(list(providers_by_finding))
        return

    # For each tool, the schema paths of each mark and message.
    paths_by_tool: dict[str, dict[tuple[str, str], list[str]]] = {name: {} for name in names}
    for finding, providers in providers_by_finding.items():
        message = finding.message
        if len(providers) < len(reports):
            message += f" [{', '.join(providers)}]"
        messages = paths_by_tool.setdefault(finding.tool, {})
        messages.setdefault((_MARKS[finding.kind], message), []).append(_format_pointer(finding.path))

    for name, messages in paths_by_tool.items():
        if messages:
            print_text("\n" + escape_unprintable(name))
        for (mark, message), paths in messages.items():
            path_list = ", ".join(dict.fromkeys(filter(None, paths)))
            if path_list:
                message = f"{path_list}: {message}"
            _print_wrapped(f"  {mark}  ", message)


def _print_most_common(findings: list[Finding]) -> None:
    print_text(f"\nThe commonest of {len(findings):,} findings (for more, pass --all or --only NAME):")
    counts = Counter((finding.kind, finding.message) for finding in findings)
    for (kind, message), count in counts.most_common(_MOST_COMMON_COUNT):
        _print_wrapped(f"{count:>6} {_MARKS[kind]}  ", message)


def _format_pointer(pointer: str) -> str:
    """Return `legs[].day` for `#/properties/legs/items/properties/day`, and nothing for the root."""
    path = ""
    for step in _POINTER_STEP.finditer(pointer):
        token = step["name"] or step["keyword"]
        if step["keyword"] == "items":
            path += "[]"
        elif token:
            path += f".{token}"
    return unescape_token(path.removeprefix("."))


def _print_wrapped(prefix: str, text: str) -> None:
    wrapper = textwrap.TextWrapper(get_terminal_width(), prefix, " " * len(prefix), break_on_hyphens=False)
    print_text(wrapper.fill(escape_unprintable(text)))


def _print_totals(tool_count: int, reports: list[_ProviderReport]) -> None:
    present = {finding.kind for report in reports for finding in report.findings}
    kinds = [kind for kind in _MARKS if kind in present]
    rows = [[pluralize(tool_count, "tool"), "size", "unchanged", *(_HEADINGS[kind] for kind in kinds)]]
    for report in reports:
        counts = [tool_count - len({finding.tool for finding in report.findings})]
        for kind in kinds:
            counts.append(len({finding.tool for finding in report.findings if finding.kind == kind}))
        rows.append([report.provider, format_size(report.bytes), *(f"{count:,}" for count in counts)])
    print_text()
    print_table(rows, right_aligned=range(1, len(rows[0])))
