"""Convert pending calls to elicitation forms, and a form's response to decisions. Nothing here performs I/O."""

import json
from collections import defaultdict
from dataclasses import dataclass
from itertools import batched
from typing import Any

from mcp import types
from mcp_types.version import is_version_at_least

from toolwire._utils.ids import hash_parts
from toolwire._utils.json_parser import parse_json
from toolwire.calls import PendingCall
from toolwire.errors import InvalidArguments
from toolwire.integrations.approval_prompt import format_approval_prompt
from toolwire.pending.decisions import Answer, Approve, Decision, Deny

_MAX_BATCH_SIZE = 50
_FIELD_KEYWORDS = ("type", "title", "description", "default", "enum", "enumNames", "oneOf")
_LIMIT_KEYWORDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
_FIELD_FORMATS = ("email", "uri", "date", "date-time")
_REMEMBER_FIELD = {
    "type": "string",
    "title": "Also approve later calls in this program or conversation",
    "description": "arguments: those with the same arguments. tool: every call of this tool.",
    "enum": ["no", "arguments", "tool"],
    "default": "no",
}


@dataclass
class Form:
    """One elicitation: a question, or the approval of `calls` to one tool."""

    calls: tuple[PendingCall, ...]
    has_multi_select: bool
    """Whether the client's protocol revision has array fields."""

    @property
    def key(self) -> str:
        """A digest of the ids of `calls`, so that a response applies only to what was displayed."""
        return hash_parts(*(call.id for call in self.calls))

    def build_params(self, problem: str | None = None) -> dict[str, Any]:
        """Return the parameters of `elicitation/create`. `problem` is why the previous answer was rejected."""
        prompts = [format_approval_prompt(call) for call in self.calls]
        if len(prompts) > 1:
            prompts = [f"Call {number} of {len(prompts)}: {prompt}" for number, prompt in enumerate(prompts, 1)]
        if self.calls[0].reason == "input":
            schemas, required = self._get_answer_schemas()
            fields = {name: self._build_field(schema) or _build_json_field(schema) for name, schema in schemas.items()}
        else:
            fields, required = self._build_approval_fields(), ["approved"]
        prompts += [f"The answer was rejected: {problem!r}"] if problem else []
        schema = {"type": "object", "properties": fields, "required": required}
        return {"mode": "form", "message": "\n\n".join(prompts), "requestedSchema": schema}

    def parse_response(self, response: types.ElicitResult) -> list[tuple[list[str], Decision]]:
        """Return each decision with the ids that it settles. Raises `InvalidArguments` for a malformed field."""
        ids, content = [call.id for call in self.calls], response.content or {}
        if response.action == "accept" and self.calls[0].reason == "input":
            return [(ids, Answer(self._parse_answer(content)))]
        if response.action != "accept" or content.get("approved") is not True:
            return [(ids, Deny())]

        ids_by_number = {str(number): id for number, id in enumerate(ids, 1)}
        excluded = content.get("excluded") or []
        if not isinstance(excluded, list) or not ids_by_number.keys() >= set(excluded):
            raise InvalidArguments(f"excluded must be a list of call numbers from 1 to {len(ids)}")
        denied_ids = [ids_by_number[number] for number in excluded]
        remember: Any = content.get("remember")
        if remember not in ("tool", "arguments") or not all(call.rememberable for call in self.calls):
            remember = None
        return [(denied_ids, Deny()), ([id for id in ids if id not in denied_ids], Approve(remember=remember))]

    def _build_approval_fields(self) -> dict[str, Any]:
        call_count = len(self.calls)
        title = "Run this call" if call_count == 1 else f"Run these {call_count} calls"
        fields: dict[str, Any] = {"approved": {"type": "boolean", "title": title}}
        if call_count > 1 and self.has_multi_select:
            numbers = {"type": "string", "enum": [str(number) for number in range(1, call_count + 1)]}
            fields["excluded"] = {"type": "array", "title": "Except these calls", "items": numbers}
        if all(call.rememberable for call in self.calls):
            fields["remember"] = _REMEMBER_FIELD
        return fields

    @property
    def _answer_schema(self) -> dict[str, Any]:
        return self.calls[0].answer_schema or {}

    @property
    def _has_field_per_property(self) -> bool:
        return self._answer_schema.get("type") == "object" and "properties" in self._answer_schema

    def _get_answer_schemas(self) -> tuple[dict[str, Any], list[str]]:
        """Return the JSON Schema for each field of a question, and the names of the required fields."""
        schema = self._answer_schema
        if not self._has_field_per_property:
            return {"answer": schema}, ["answer"]
        fields = {name: self._simplify_schema(property) for name, property in schema["properties"].items()}
        return fields, schema.get("required", [])

    def _simplify_schema(self, schema: Any) -> dict[str, Any]:
        """Return a property's `schema` without its null alternative and null default, and with its `$ref` inlined."""
        if not isinstance(schema, dict):
            return {}
        simplified = {keyword: value for keyword, value in schema.items() if value is not None}
        alternatives = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
        if len(alternatives) == 1 and isinstance(alternatives[0], dict):
            simplified |= alternatives[0]
        definition = self._answer_schema.get("$defs", {}).get(simplified.get("$ref", "").removeprefix("#/$defs/"))
        return definition | simplified if isinstance(definition, dict) else simplified

    def _build_field(self, schema: dict[str, Any]) -> dict[str, Any] | None:
        """Return the form field for `schema`, or None if MCP has none. `settle` enforces the omitted keywords."""
        field = {keyword: schema[keyword] for keyword in _FIELD_KEYWORDS + _LIMIT_KEYWORDS if keyword in schema}
        if schema.get("format") in _FIELD_FORMATS:
            field["format"] = schema["format"]
        if schema.get("type") == "array" and self.has_multi_select:
            items = self._simplify_schema(schema.get("items"))
            choices = items.get("enum") or [self._simplify_schema(each).get("const") for each in items.get("anyOf", ())]
            is_multi_select = choices and all(isinstance(choice, str) for choice in choices)
            return field | {"items": {"type": "string", "enum": choices}} if is_multi_select else None
        is_primitive = schema.get("type") in ("number", "integer", "boolean") and "enum" not in schema
        return field if is_primitive or schema.get("type") == "string" else None

    def _parse_answer(self, content: dict[str, Any]) -> Any:
        values = {}
        for name, schema in self._get_answer_schemas()[0].items():
            if (value := content.get(name)) is not None:
                is_json = isinstance(value, str) and self._build_field(schema) is None
                try:
                    values[name] = parse_json(value, exact=True) if is_json else value
                except ValueError as error:
                    raise InvalidArguments(f"{name} is not valid JSON") from error
        return values if self._has_field_per_property else values.get("answer")


def create_forms(calls: list[PendingCall], protocol_version: str) -> list[Form]:
    """Return a form for each question in `calls`, and for each batch of approvals of one tool."""
    groups: defaultdict[str, list[PendingCall]] = defaultdict(list)
    for call in calls:
        groups[call.name if call.reason == "approval" else call.id].append(call)
    has_multi_select = is_version_at_least(protocol_version, "2025-11-25")
    batches = (batch for group in groups.values() for batch in batched(group, _MAX_BATCH_SIZE, strict=False))
    return [Form(batch, has_multi_select) for batch in batches]


def _build_json_field(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "string", "description": f"JSON that matches {json.dumps(schema, ensure_ascii=False)}"}
