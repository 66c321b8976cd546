"""Lowering and restoring round-trip on generated and corpus schemas, with python-jsonschema as the oracle."""

import json
from random import Random

import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from tests.corpus import needs_corpus
from tests.schema.corpus_tools import load_well_formed_tools
from tests.schema.helpers import (
    ANY,
    DISTINCT_MODES,
    FORMAT_CHECKER,
    ArgumentEncoder,
    build_object,
    create_echo_registry,
    dispatch_arguments,
    export_declaration,
    generate_value,
)
from tests.schema.provider_rules import find_violations, iter_nodes

NAMES = ["a", "b", "c", "type", "title", "$ref", "page[size]", "dry-run", "key", "value"]
LEAVES = [
    *({"type": kind} for kind in ("string", "string", "integer", "integer", "number", "boolean", "object")),
    {"type": "string", "pattern": "^(?!tmp)", "maxLength": 8},
    {"type": "string", "format": "email"},
    {"type": "integer", "exclusiveMinimum": 0, "default": 3},
    {"type": ["string", "null"], "default": None},
    {"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None},
    {"enum": ["a", "B", ""]},
    {"enum": [1, 2, 2.5]},
    {"enum": ["auto", 1, True]},
    {"const": {"a": 1}},
]
RARE_LEAVES = [{}, {"type": "array"}, {"type": ["integer", "null"]}, {"enum": ["1", 1, None]}]


def generate_object_schema(random, depth, references):
    names = random.sample(NAMES, random.randint(1, 3))
    node = {"type": "object", "properties": {name: generate_schema(random, depth + 1, references) for name in names}}
    node["required"] = [name for name in names if random.random() < 0.5]
    return node | random.choice([{}] * 5 + [{"additionalProperties": extra} for extra in (False, False, False, True)])


def generate_schema(random, depth, references):
    def generate_child():
        return generate_schema(random, depth + 1, references)

    def generate_tagged_object(tag):
        node = generate_object_schema(random, depth + 1, references)
        return node | {"properties": node["properties"] | {"tag": {"const": tag}}, "required": ["tag"]}

    factories = [
        lambda: generate_object_schema(random, depth, references),
        lambda: {"type": "array", "items": generate_child()},
        lambda: {"type": "array", "prefixItems": [generate_child(), {"type": "boolean"}], "minItems": 2, "maxItems": 2},
        lambda: {"type": "object", "additionalProperties": generate_child()},
        lambda: {random.choice(["anyOf", "oneOf"]): [generate_child(), generate_child()]},
        lambda: {"anyOf": [generate_object_schema(random, depth + 1, references) for _ in range(2)]},
        lambda: {"allOf": [build_object(["a"], a=generate_child()), build_object(b=generate_child())]},
        lambda: {"oneOf": [generate_tagged_object("cat"), generate_tagged_object("dog")]},
        lambda: {"$ref": random.choice(references), **random.choice([{}, {"description": "Used here."}])},
    ]
    if depth > 2 or random.random() < 0.4:
        return random.choice(RARE_LEAVES if random.random() < 0.05 else LEAVES)
    return random.choice(factories)()


def generate_tool_schema(random):
    references = ["#/$defs/A", "#/$defs/B"]
    definitions = {
        "A": generate_object_schema(random, 1, references[1:]),
        "B": generate_object_schema(random, 1, references[1:]),
    }
    root = generate_object_schema(random, 0, references)
    if random.random() < 0.15:
        root = {
            "type": "object",
            random.choice(["anyOf", "oneOf"]): [root, generate_object_schema(random, 0, references)],
        }
    return root | {"$defs": definitions}


def is_equivalent(actual, expected, null_by_default):
    """Compare two values, allowing null for an omitted property whose default is null."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        actual = {
            key: item
            for key, item in actual.items()
            if key in expected or not (item is None and key in null_by_default)
        }
        return actual.keys() == expected.keys() and all(
            is_equivalent(actual[key], expected[key], null_by_default) for key in actual
        )
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return all(is_equivalent(*pair, null_by_default) for pair in zip(actual, expected, strict=True))
    return actual == expected and isinstance(actual, bool) == isinstance(expected, bool)


def mutate_value(value, random):
    if isinstance(value, dict | list) and value and random.random() < 0.8:
        value = value.copy()
        key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = mutate_value(value[key], random)
        return value
    return random.choice([json.dumps(value), random.choice(ANY)])


def is_unambiguously_valid(value, schema, original):
    """Return whether `value` is valid, and not merely because a branch of a root union allows another's keys."""
    branches = [branch for branch in schema.get("anyOf", schema.get("oneOf", [])) if "properties" in branch]
    if branches and "properties" not in schema:
        closed = [{"additionalProperties": False} | branch for branch in branches]
        if not original.evolve(schema={"anyOf": closed}).is_valid(value):
            return False
    return original.is_valid(value)


def check_round_trips(schema, random, attempt_count):
    """Check lowering and restoring in each dialect, and return the number of values that round-tripped."""
    original = validator_for(schema, Draft202012Validator)(schema, format_checker=FORMAT_CHECKER)
    objects = [node for node in iter_nodes(schema) if isinstance(node, dict) and "properties" in node]
    properties = [item for node in objects for item in node["properties"].items()]
    null_by_default = {name for name, sub in properties if isinstance(sub, dict) and sub.get("default", 0) is None}
    generated = [generate_value(schema, schema, random) for _ in range(attempt_count)]
    values = [value for value in generated if is_unambiguously_valid(value, schema, original)]
    exact, lenient = create_echo_registry(schema, repair=False), create_echo_registry(schema)
    for provider, strict in DISTINCT_MODES:
        assert find_violations(provider, exact.export(provider, strict=strict)) == [], (provider, strict)
        encoder = ArgumentEncoder(export_declaration(exact, provider, strict=strict), provider)
        for value in values:
            encoded = encoder.encode(value)
            assert encoded is not None, ("cannot be encoded", provider, strict, value)
            result = dispatch_arguments(exact, encoded)
            assert result.status == "ok", (provider, strict, value, encoded, result.text)
            assert is_equivalent(result.value, value, null_by_default), (provider, strict, value, encoded, result.value)
            assert not result.repairs
        random_value = generate_value(encoder.root, encoder.root, random)
        for encoded in (random_value, mutate_value(random_value, random)):
            result = dispatch_arguments(lenient, encoded)
            assert original.is_valid(result.value) if result.status == "ok" else result.text, (encoded, result.value)
    return len(values)


@pytest.mark.parametrize("batch", range(4))
def test_restore_round_trips_generated_schemas(batch):
    seeds = [Random(batch * 1000 + index) for index in range(50)]
    assert sum(check_round_trips(generate_tool_schema(random), random, attempt_count=4) for random in seeds) > 100


@needs_corpus
def test_restore_round_trips_corpus_schemas():
    # The largest are left to the tests of legality; here they would take most of the time.
    tools = [tool for tool in load_well_formed_tools()[::6] if len(json.dumps(tool["input_schema"])) < 8000]
    tools = [tool for tool in tools if "'nullable'" not in str(tool)]  # The oracle does not support OpenAPI.
    assert sum(check_round_trips(tool["input_schema"], Random(0), attempt_count=2) for tool in tools) > len(tools)
