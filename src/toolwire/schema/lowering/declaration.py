"""The output types of the compiler."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

FindingKind = Literal["read", "rewritten", "local", "not_strict", "over_limit"]


@dataclass(frozen=True, slots=True)
class Finding:
    """A diagnostic about the export of a tool.

    `kind` is "read" for a malformed schema with an unambiguous interpretation, "rewritten" for a form that is lowered
    and restored, "local" for a rule that only toolwire enforces, "not_strict" for a fallback from strict mode, and
    "over_limit" for the first tool beyond the provider's limit per request.
    """

    tool: str
    path: str
    kind: FindingKind
    message: str

    def __str__(self) -> str:
        return f"{self.tool} at {self.path}: {self.message}"


class Declaration(NamedTuple):
    """A tool definition that one provider accepts, before it is wrapped in the wire format."""

    name: str
    description: str
    parameters: dict[str, Any] | None
    """None if the tool has no arguments and the dialect requires the schema to be omitted."""

    strict: bool = False
    title: str | None = None
    output_schema: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None
    source_json: bytes | None = None
    """`Schema.source_json`, if lowering changed nothing."""
    options: Mapping[str, Any] = frozendict()
    """Provider-specific fields, which override the generated ones."""

    @property
    def sent_name(self) -> str:
        name: str = self.options.get("name", self.name)
        return name
