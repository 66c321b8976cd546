"""Normalization of older drafts, malformed schemas, and schemas that exceed a limit."""

import copy
from itertools import product
from typing import Annotated

import pytest
from pydantic import Field

from tests.schema.helpers import (
    MODES,
    build_object,
    build_tool_schema,
    create_echo_registry,
    dispatch_arguments,
    export_schema,
)
from tests.schema.lowering.test_compiler import INTEGER, STRING, create_typed_registry
from tests.schema.provider_rules import find_violations
from toolwire import ToolRegistry
from toolwire.errors import DefinitionError, InvalidArguments
from toolwire.schema.keywords import HINTS, RULES

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def assert_schema_semantics(schema, valid, invalid):
    before = copy.deepcopy(schema)
    tools = create_echo_registry(schema, repair=False)
    assert [dispatch_arguments(tools, {"x": value}).status for value in (valid, invalid)] == ["ok", "error"]
    assert_exports(tools)
    assert ToolRegistry.from_manifest(tools.manifest()).export("mcp") == tools.export("mcp")
    assert schema == before
    return [finding for finding in tools.check("mcp") if finding.kind == "read"]


def assert_exports(tools):
    for provider, strict in MODES:
        assert find_violations(provider, tools.export(provider, strict=strict)) == [], (provider, strict)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (build_tool_schema({"type": "number", "minimum": 0, "exclusiveMinimum": True}) | DRAFT_4, 1, 0),
        (build_tool_schema({"type": "number", "maximum": 0, "exclusiveMaximum": False}) | DRAFT_4, 0, 1),
        (build_tool_schema({"$ref": "#n"}) | DRAFT_4 | {"definitions": {"N": INTEGER | {"id": "#n"}}}, 1, "a"),
        (build_tool_schema({"type": "array", "items": [STRING], "additionalItems": False}) | DRAFT_7, ["a"], ["a", 1]),
        (
            build_tool_schema({"$ref": "#/definitions/N", "maximum": 0}) | DRAFT_7 | {"definitions": {"N": INTEGER}},
            1,
            "a",
        ),
        (build_tool_schema({"$ref": "#/$defs/N", "maximum": 0}) | {"$defs": {"N": INTEGER}}, 0, 1),
        (
            build_tool_schema({"type": "object", "dependencies": {"a": ["b"], "c": {"required": ["a"]}}}),
            {"b": 1},
            {"c": 1},
        ),
        (build_tool_schema(STRING | {"nullable": True, "enum": ["a"]}), None, "b"),
        (
            build_tool_schema({"allOf": [{"$ref": "#/components/N"}], "nullable": True})
            | {"components": {"N": INTEGER}},
            None,
            "a",
        ),
        (build_tool_schema({"$ref": "#/$defs/a~1b%20c"}) | {"$defs": {"a/b c": INTEGER}}, 1, "a"),
        (
            build_tool_schema({"$ref": "#/definitions/N"}) | {"$defs": {"N": STRING}, "definitions": {"N": INTEGER}},
            1,
            "a",
        ),
        (build_object(x={"$ref": "#/properties/y/items"}, y={"type": "array", "items": INTEGER}), 1, "a"),
        (build_object(x={"$ref": "#"}), {"x": {}}, {"x": 1}),
        (build_tool_schema({"$id": "Tree", "type": "array", "items": {"$ref": "Tree"}}), [[]], [1]),
        (
            build_tool_schema({"$id": "List", "type": "array", "items": {"$ref": "#/$defs/N"}})
            | {"$defs": {"N": INTEGER}},
            [1],
            [""],
        ),
        (
            build_tool_schema({"type": "object", "patternProperties": {"^n": INTEGER}, "additionalProperties": False}),
            {"n": 1},
            {"a": 1},
        ),
        (
            build_tool_schema(
                {"allOf": [build_object(a=INTEGER), build_object(b=STRING)], "unevaluatedProperties": False}
            ),
            {"a": 1},
            {"c": 1},
        ),
        (build_tool_schema({"type": "array", "contains": INTEGER, "minContains": 2}), [1, 2], [1, "a"]),
        (build_tool_schema(build_object(a=True, b=False)), {"a": 1}, {"b": 1}),
    ],
)
def test_normalize_preserves_semantics_of_each_draft(schema, valid, invalid):
    assert assert_schema_semantics(schema, valid, invalid) == []


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (build_tool_schema({"type": "float"}) | {"type": "dict"}, 1.5, "a"),
        (build_tool_schema({"type": "STRING", "minLength": "2"}), "ab", "a"),
        ({"properties": {"x": INTEGER}}, 1, "a"),
        ({"x": INTEGER, "title": STRING, "$filter": STRING}, 1, "a"),
        ({"type": "object", "properties": build_tool_schema(INTEGER)}, 1, "a"),
        (build_tool_schema({"type": "integer", "minimum": 0, "exclusiveMinimum": True}), 1, 0),
        (build_tool_schema(build_object(a=INTEGER | {"required": True})), {"a": 1}, {}),
        (build_tool_schema({"type": "object", "properties": [], "required": None, "description": 5}), {}, 1),
        (build_tool_schema({"$defs": {"N": INTEGER}, "items": {"$ref": "#/$defs/N"}}), [1], ["a"]),
        (build_object(x={"$ref": "#/$defs/N"}, y={"$defs": {"N": INTEGER}}, z={"$defs": {"N": dict(INTEGER)}}), 1, "a"),
        (build_tool_schema({"$ref": "#/definitions/N/items"}) | {"$defs": {"N": {"items": INTEGER}}}, 1, "a"),
        (build_tool_schema({"$ref": "#/components/schemas/N"}) | {"$defs": {"N": INTEGER}}, 1, "a"),
        (build_tool_schema({"type": "array", "enum": ["a", "b"]}), ["a"], ["c"]),
        (build_tool_schema({"type": "integer", "enum": ["1", "any"]}), "any", 2),
        (build_tool_schema(STRING | {"pattern": r"^[\w-.]+{x}\Z"}), "a-b.c{x}", "a b{x}"),
    ],
)
def test_normalize_unambiguous_malformed_schema_has_finding(schema, valid, invalid):
    assert assert_schema_semantics(schema, valid, invalid)


def build_nested(depth, wrap, schema=INTEGER):
    for _ in range(depth):
        schema = wrap(schema)
    return schema


def build_exponential_schema(levels, keyword="anyOf", last=INTEGER):
    def build_level(level):
        both = [{"$ref": f"#/$defs/d{level + 1}"}] * 2
        return build_object(a=both[0], b=both[1]) if keyword == "properties" else {keyword: both}

    return build_tool_schema({"$ref": "#/$defs/d0"}) | {
        "$defs": {f"d{n}": build_level(n) for n in range(levels)} | {f"d{levels}": last}
    }


def build_cyclic_dict():
    schema = build_object()
    schema["properties"]["x"] = schema
    return schema


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (build_tool_schema({"type": "text"}), "#/properties/x/type"),
        (build_tool_schema("string"), "#/properties/x: expected a schema"),
        (build_tool_schema({"minimum": "low"}), "#/properties/x/minimum"),
        (build_tool_schema({"pattern": "("}), "#/properties/x/pattern"),
        (build_tool_schema({"default": object()}), "#/properties/x/default"),
        (build_tool_schema({"anyOf": []}), "#/properties/x/anyOf"),
        (build_tool_schema({"dependentRequired": {"a": 1}}), "#/properties/x/dependentRequired/a"),
        ({"anyOf": [build_object(a=STRING) | {"dependencies": {"a": [{}]}}]}, "#/anyOf/0/dependentRequired/a"),
        (build_tool_schema({"$ref": "#/$defs/Gone"}), "cannot be resolved"),
        (
            build_object(x={"$ref": "#/$defs/N"}, y={"$defs": {"N": INTEGER}}, z={"$defs": {"N": STRING}}),
            "named 'N' differ",
        ),
        (build_tool_schema({"$ref": "other.json"}), "never fetched"),
        (build_tool_schema({"anyOf": [{"$ref": "#/properties/x"}]}), "form a cycle"),
        (STRING, "must be an object"),
        ({"anyOf": [STRING, INTEGER]}, "must be an object"),
        ({"repository": "...", "tag": "latest"}, "not a JSON Schema"),
        (build_exponential_schema(25, "properties"), "max_schema_nodes"),
        (build_exponential_schema(25, last=build_object(again={"$ref": "#/$defs/d0"})), "max_schema_nodes"),
        (build_nested(40, lambda inner: build_object(a=inner, b=inner)), "max_schema_nodes"),
        (build_nested(5000, build_tool_schema), "levels deep"),
        (build_cyclic_dict(), "contains itself"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_normalize_invalid_schema_raises_definition_error(schema, message):
    with pytest.raises(DefinitionError) as error_info:
        create_echo_registry(schema)
    assert message in str(error_info.value)


def test_normalized_schema_always_compiles():
    """The validator is compiled on the first call, so definition must already reject what would not compile."""
    keywords = [*RULES, *HINTS, "title", "$comment", "$id", "$anchor", "dependencies", "readOnly", "contentSchema"]
    keywords += ["$aliases", "$origin", "$timedPattern"]
    values = [None, True, -1, 0, 2.0, 1.5, 10**30, "", "a", "(", "#", "\ud800", [], ["a", "a"], [1], [{}], {}]
    values += [{"a": 1}, {"a": ["b", "b"]}, {"a": {}}, {"(": {}}, {"\ud800": {}}]
    accepted_count = 0
    for keyword, value in product(keywords, values):
        try:
            tools = create_echo_registry(build_tool_schema({keyword: value}))
        except DefinitionError:
            continue
        accepted_count += 1
        assert isinstance(dispatch_arguments(tools, {"x": {"a": [1]}}).error, InvalidArguments | None), (keyword, value)
    assert accepted_count > 300


def build_fully_connected_schema(count):
    links = {f"p{index}": {"$ref": f"#/$defs/d{index}"} for index in range(count)}
    return build_object(**links) | {"$defs": {f"d{index}": build_object(**links) for index in range(count)}}


@pytest.mark.parametrize(
    "schema",
    [
        build_nested(63, build_tool_schema),
        build_tool_schema(build_nested(62, lambda inner: {"type": "object", "additionalProperties": inner})),
        build_tool_schema(build_nested(62, lambda inner: {"not": inner})),
        build_tool_schema(build_nested(31, lambda inner: {"anyOf": [build_object(a=inner), STRING]})),
        build_nested(
            30, lambda inner: build_object(a=inner, b=STRING) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
        ),
        {"allOf": [{"anyOf": [build_object(**{f"{side}{index}": INTEGER}) for side in "ab"]} for index in range(30)]},
        build_tool_schema(
            build_nested(60, lambda inner: {"type": "array", "prefixItems": [inner, STRING], "items": False})
        ),
        build_fully_connected_schema(25),
        build_object(a={"type": "object", "allOf": [{}], "dependentSchemas": {"b": {"$ref": "#"}}}),
        build_object(a=STRING) | {"contains": {"$ref": "#"}},
        build_tool_schema({"$ref": "#", "const": [1]}),  # Nothing is valid, but the loop must still be legal on Gemini.
    ],
)
def test_extreme_schema_within_limits_exports_and_validates(schema):
    tools = create_echo_registry(schema)
    assert_exports(tools)
    assert dispatch_arguments(tools, {"x": {"x": "5"}}).text


def test_generated_schema_drops_non_json_default():
    tools = create_typed_registry(
        Annotated[float, Field(json_schema_extra={"example": 1, "required": True})], float("inf")
    )
    assert_exports(tools)
    assert "default" not in export_schema(tools, "anthropic")["properties"]["x"]
    assert dispatch_arguments(tools, {"x": "1.5"}).value == 1.5
