"""Compile tools to the declarations that one provider accepts."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from toolwire.errors import ExportError
from toolwire.schema.keywords import Json, omit_keywords
from toolwire.schema.lowering.declaration import Declaration, Finding, FindingKind
from toolwire.schema.lowering.dialects import Dialect, with_overrides
from toolwire.schema.names import to_wire_name
from toolwire.schema.schema import Schema
lazy from toolwire.schema.lowering.base import Lowering, NotStrict
lazy from toolwire.schema.lowering.budgets import count_request_cost, find_exceeded_limit, find_exceeded_tool_limit
lazy from toolwire.schema.lowering.ollama import OllamaLowering
lazy from toolwire.schema.lowering.standard import StandardLowering
lazy from toolwire.schema.lowering.strict import StrictLowering

type _Note = tuple[str, FindingKind, str]
"""A `Finding` without its tool name: (path, kind, message)."""

TOO_MANY_TOOLS = (
    "{count} tools are exported, but {provider} takes at most {limit} in a request. "
    'Export a subset, or pass dialect={{"max_tools": None}} if your server takes more.'
)


class Target(Protocol):
    """The provider attributes that the compiler uses."""

    name: str
    dialect: Dialect
    strict_dialect: Dialect | None


class ToolSpec(NamedTuple):
    """The tool attributes that the compiler uses."""

    name: str
    description: str
    schema: Schema
    title: str | None = None
    output_schema: Schema | None = None
    annotations: dict[str, Any] | None = None


class _Lowered(NamedTuple):
    parameters: Json | None
    notes: list[_Note]
    strict_cost: Counter[str] | None = None
    """The contribution to the per-request limits, or None if the schema is not strict."""


def get_exported_name(name: str, dialect: Dialect) -> str:
    """Return `name`, or its wire name if `dialect` rejects it."""
    if re.fullmatch(dialect.tool_names, name):
        return name
    return to_wire_name(name)


def compile_tools(
    specs: Sequence[ToolSpec], target: Target, *, strict: bool = False, overrides: Mapping[str, Any] | None = None
) -> tuple[list[Declaration], list[Finding]]:
    """Return a declaration for each of `specs`, and the findings. They share data with a cache; do not mutate them."""
    request = _Request(target, strict, overrides)
    declarations = []
    findings = []
    for index, spec in enumerate(specs):
        notes: list[_Note] = [(path, "read", message) for path, message in spec.schema.warnings]
        if index == request.dialect.max_tools:
            message = TOO_MANY_TOOLS.format(count=len(specs), provider=target.name, limit=index)
            notes.append(("#", "over_limit", message))
        declarations.append(request.compile_tool(spec, notes))
        findings += [Finding(spec.name, *note) for note in notes]
    return declarations, findings


class _Request:
    """The state shared by the tools of one export: their names, and the budget for strict mode."""

    def __init__(self, target: Target, strict: bool, overrides: Mapping[str, Any] | None) -> None:
        self.dialect = with_overrides(target.dialect, overrides)
        self._strict_dialect = target.strict_dialect and with_overrides(target.strict_dialect, overrides)
        self._strict = strict
        self._names_by_exported_name: dict[str, str] = {}
        self._used_budget = Counter[str]()

    def compile_tool(self, spec: ToolSpec, notes: list[_Note]) -> Declaration:
        name = self._reserve_name(spec.name, notes)
        strict_form = self._try_strict_lowering(spec.schema, notes) if self._strict else None
        lowered = strict_form or _lower_cached(spec.schema, self.dialect)
        is_strict = lowered.strict_cost is not None
        notes += lowered.notes

        description = spec.description
        parameters = lowered.parameters
        if self.dialect.shallow and parameters and "description" in parameters:  # Ollama drops the root's description.
            description = "\n".join(filter(None, dict.fromkeys([description, parameters["description"]])))
            parameters = omit_keywords(parameters, "description")
        output = spec.output_schema.json if spec.output_schema else None
        source_json = None if lowered.notes else spec.schema.source_json
        return Declaration(name, description, parameters, is_strict, spec.title, output, spec.annotations, source_json)

    def _reserve_name(self, name: str, notes: list[_Note]) -> str:
        exported_name = get_exported_name(name, self.dialect)
        if exported_name != name:
            message = f"the provider refuses the tool's name, so it is sent as {exported_name!r}"
            notes.append(("#", "rewritten", message))
        first = self._names_by_exported_name.setdefault(exported_name, name)
        if first != name:
            raise ExportError(
                f"The tools {first!r} and {name!r} have the same exported name, {exported_name!r}. Rename one."
            )
        return exported_name

    def _try_strict_lowering(self, schema: Schema, notes: list[_Note]) -> _Lowered | None:
        """Return the strict form and add its cost to the budget, or append the reason to `notes` and return None."""
        if self._strict_dialect is None:
            notes.append(_make_not_strict_note("#", "this provider has no strict mode for a tool"))
            return None
        lowered = _lower_cached(schema, self._strict_dialect)
        if lowered.strict_cost is None:
            notes += lowered.notes
            return None
        excess = find_exceeded_limit(self._used_budget + lowered.strict_cost, self._strict_dialect)
        if excess:
            notes.append(_make_not_strict_note("#", excess))
            return None
        self._used_budget.update(lowered.strict_cost)
        return lowered


def _make_not_strict_note(path: str, reason: str) -> _Note:
    return path, "not_strict", f"sent without strict mode: {reason}"


def _lower_cached(schema: Schema, dialect: Dialect) -> _Lowered:
    lowered: _Lowered | None = schema.lowered.get(dialect)
    if lowered is None:
        lower = _lower_strictly if dialect.strict else _run_lowering
        lowered = schema.lowered[dialect] = lower(schema, dialect)
    return lowered


def _lower_strictly(schema: Schema, dialect: Dialect) -> _Lowered:
    try:
        parameters, notes, _ = _run_lowering(schema, dialect)
    except NotStrict as reason:
        return _Lowered(None, [_make_not_strict_note(*reason.args)])
    except RecursionError:  # The depths of the siblings' recursive definitions accumulate.
        return _Lowered(None, [_make_not_strict_note("#", "its unions are nested too deeply to check for ambiguity")])
    assert parameters is not None  # A strict root is always an object.
    cost = count_request_cost(parameters, dialect)
    excess = find_exceeded_tool_limit(parameters, cost, dialect)
    if excess:
        return _Lowered(None, [_make_not_strict_note("#", excess)])
    return _Lowered(parameters, notes, cost)


def _run_lowering(schema: Schema, dialect: Dialect) -> _Lowered:
    lowering: Lowering
    if dialect.strict or dialect.openapi:
        lowering = StrictLowering(schema, dialect)
    elif dialect.shallow:
        lowering = OllamaLowering(schema, dialect)
    else:
        lowering = StandardLowering(schema, dialect)
    parameters = lowering.run()
    return _Lowered(parameters, list(dict.fromkeys(lowering.findings)))
