"""Skipping the traversals for canonical values changes no outcome."""

import json
from random import Random
from typing import Any, Literal

import pytest
from pydantic import BaseModel

from tests.schema.helpers import (
    build_object,
    build_tool_schema,
    create_echo_registry,
    dispatch_arguments,
    generate_value,
)
from tests.schema.lowering.test_compiler import INTEGER, create_typed_registry
from tests.schema.test_normalize import build_nested
from tests.schema.test_restore import generate_tool_schema
from toolwire import Limits
from toolwire.schema import Schema

NUMBER = {"type": "number"}
EDGE_VALUES = [1.0, -0.0, 2.5, True, None, "1", 2**53 - 1, 2**53, 2.0**53, 1e22, 10**400, -(10**400), [1.0], {"a": 1.0}]
EDGE_VALUES += [float("nan"), float("inf"), [float("nan")], build_nested(70, lambda inner: [inner], 1)]
EDGE_SCHEMAS = [
    *({"type": name} for name in ("integer", "number", "array", "object", ["integer", "number"], ["integer", "null"])),
    {},
    {"enum": [1, 2.5, [1]]},
    {"const": 1},
    NUMBER | {"enum": [1]},
    NUMBER | {"minimum": -1e300, "maximum": 1e300},
    NUMBER | {"multipleOf": 0.5},
    {"type": "array", "uniqueItems": True, "prefixItems": [INTEGER]},
    {"type": "array", "prefixItems": [NUMBER], "items": False},
    {"anyOf": [INTEGER, NUMBER]},
    {"oneOf": [INTEGER, NUMBER]},
    {"not": INTEGER},
    {"if": INTEGER, "then": False},
    {"anyOf": [build_object(a=INTEGER), {"type": "object", "additionalProperties": NUMBER}]},
    {"anyOf": [build_object(a=INTEGER), {"additionalProperties": NUMBER}]},
    {"type": "array", "items": {"$ref": "#/properties/x"}},
]


class Line(BaseModel):
    quantity: int
    price: float
    size: Literal[1, 2] | None = None


def replace_leaves(value, random):
    if isinstance(value, dict):
        return {key: replace_leaves(member, random) for key, member in value.items()}
    if isinstance(value, list):
        return [replace_leaves(member, random) for member in value]
    if type(value) is int and random.random() < 0.3:
        return float(value)
    return random.choice(EDGE_VALUES) if random.random() < 0.15 else value


def assert_same_outcomes(create_registry, values):
    """Dispatch each of `values` with the derived schema, and again with one that accepts nothing."""

    def collect_outcomes():
        tools = create_registry()
        results = [dispatch_arguments(tools, value) for value in values]
        return [
            repr((result.status, result.text, result.value, result.arguments, result.repairs)) for result in results
        ]

    actual = collect_outcomes()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Schema, "is_canonical", lambda self, value: False)
        assert actual == collect_outcomes()


def test_canonical_schema_changes_no_outcome_for_generated_schemas():
    canonical_count = 0
    for seed in range(150):
        random = Random(seed)
        schema = generate_tool_schema(random)
        values = [replace_leaves(generate_value(schema, schema, random), random) for _ in range(12)]
        assert_same_outcomes(lambda schema=schema: create_echo_registry(schema), values)
        canonical_count += sum(map(Schema(schema).is_canonical, json.loads(json.dumps(values))))
    assert 300 < canonical_count < 1500


@pytest.mark.parametrize("schema", EDGE_SCHEMAS, ids=str)
def test_canonical_schema_changes_no_outcome_for_edge_values(schema):
    values = [{key: value} for key in ("x", "undeclared") for value in EDGE_VALUES]
    assert_same_outcomes(lambda: create_echo_registry(build_object(x=schema)), values)


@pytest.mark.parametrize("annotation", [int, float, Any, int | float, dict[str, Any], list[int], Line, Line | None])
def test_canonical_schema_changes_no_outcome_for_typed_tools(annotation):
    lines = [{"quantity": 1, "price": 3.0, key: value} for key in Line.model_fields for value in EDGE_VALUES]
    assert_same_outcomes(lambda: create_typed_registry(annotation), [{"x": value} for value in EDGE_VALUES + lines])


def test_is_canonical_accepts_whole_float_only_as_number():
    is_canonical = Schema(Line.model_json_schema(), generated=True).is_canonical
    assert is_canonical({"quantity": 3, "price": 3.0})
    assert not is_canonical({"quantity": 3.0, "price": 3.0})


def test_max_depth_below_default_rejects_canonical_value():
    schema = build_nested(3, build_tool_schema)
    value = build_nested(3, lambda inner: {"x": inner}, 1)
    assert Schema(schema).is_canonical(value)
    assert dispatch_arguments(create_echo_registry(schema, limits=Limits(max_depth=3)), value).status == "ok"
    assert "deeper than" in dispatch_arguments(create_echo_registry(schema, limits=Limits(max_depth=2)), value).text
