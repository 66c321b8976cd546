"""The validation errors that a model receives."""

import pytest

from tests.schema.helpers import build_object, build_tool_schema, create_echo_registry, dispatch_arguments
from tests.schema.lowering.test_compiler import INTEGER, STRING
from tests.schema.test_coerce import COLOR, COUNTS, INTEGERS, NUMBER, PET
from tests.schema.test_normalize import build_nested
from toolwire.errors import InvalidArguments


def get_problems(schema, value):
    with pytest.raises(InvalidArguments) as error_info:
        create_echo_registry(build_tool_schema(schema)).call("f", {"x": value})
    return [str(problem) for problem in error_info.value.problems]


def test_unknown_argument_error_suggests_property_name():
    tools = create_echo_registry(
        build_object(dry_run={"type": "boolean"}, force={"type": "boolean"}) | {"additionalProperties": False}
    )
    assert 'dryrun: unknown name; did you mean "dry_run"?' in dispatch_arguments(tools, {"dryrun": True}).text
    assert 'did you mean "force"?' in dispatch_arguments(tools, {"froce": None}).text
    assert 'expected one of "dry_run", "force"' in dispatch_arguments(tools, {"z" * 1_000_000: 1}).text


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("filePath", "file_path"),
        ("path_file", "file_path"),
        ("path", "file_path"),
        ("max_result", "max_results"),
        ("maximum_results", "max_results"),
        ("queries", "query"),
        ("params.query", "query"),
        ("xs", "x"),
        ("color", None),
        ("max_size", None),
        ("", None),
    ],
)
def test_unknown_argument_error_suggests_only_similar_name(written, expected):
    names = dict.fromkeys(["x", "query", "file_path", "max_results", "max_depth"], STRING)
    text = dispatch_arguments(
        create_echo_registry(build_object(**names) | {"additionalProperties": False}), {written: "a"}
    ).text
    assert (f'did you mean "{expected}"?' if expected else "expected one of") in text


@pytest.mark.parametrize(
    ("schema", "value", "expected"),
    [
        (INTEGER | {"maximum": 5}, "lots", ['x: expected integer, got "lots"']),
        (INTEGER | {"maximum": 5}, 6, ["x: expected at most 5, got 6"]),
        (COLOR, "blue", ['x: expected one of "red", "green", got "blue"']),
        (STRING | {"format": "date"}, "today", ['x: expected format date (YYYY-MM-DD), got "today"']),
        (
            INTEGERS | {"maxItems": 1},
            [1, None],
            ["x: expected at most 1 items, got 2", "x[1]: expected integer, got null"],
        ),
        (COUNTS, {"a\nb": "c\u2028"}, ['x["a\\nb"]: expected integer, got "c\\u2028"']),
        (
            COUNTS | {"propertyNames": {"maxLength": 1}},
            {"ab": 1},
            ['x.ab: bad key: expected at most 1 characters, got "ab"'],
        ),
        (PET, {"kind": "dog", "lives": 9}, ["x.name: missing; expected string"]),
        (build_object(["query"], query=STRING), {"qurey": "a"}, ['x.query: missing; did you mean it by "qurey"?']),
        (PET, {"kind": "cow"}, ['x.kind: expected one of "cat", "dog", got "cow"']),
        (PET, {}, ['x.kind: missing; expected one of "cat", "dog"']),
        ({"anyOf": [build_object(a=INTEGER), {"type": "null"}]}, {"a": []}, ["x.a: expected integer, got []"]),
        ({"oneOf": [INTEGER, NUMBER]}, 1, ["x: fits more than one alternative, and must fit exactly one"]),
        ({"dependentRequired": {"a": ["b"]}}, {"a": 1}, ['x.b: missing; needed with "a"']),
        ({"contains": INTEGER}, [], ['x: expected at least 1 items matching {"type":"integer"}']),
        ({"allOf": [{"pattern": "a"}, {"pattern": "b"}]}, "a", ['x: expected a match for "b", got "a"']),
    ],
)
def test_validation_error_has_path_expected_and_actual(schema, value, expected):
    assert get_problems(schema, value) == expected


def test_validation_error_for_large_invalid_value_is_truncated():
    result = dispatch_arguments(
        create_echo_registry(build_tool_schema(INTEGERS)), {"x": ["wrong " * 100] * 1000 + ["no"] * 500_000}
    )
    assert result.text.endswith("and more") and len(result.text) < 1000


def test_recursive_union_traversal_is_not_exponential():
    link = {"$ref": "#/$defs/N"}
    schema = build_tool_schema(link) | {
        "$defs": {"N": {"anyOf": [INTEGER, *(build_object([key], n=link, **{key: INTEGER}) for key in "abc")]}}
    }
    deep = {
        leaf: build_nested(50, lambda inner: {"n": inner, "a": 1, "b": 1, "c": 1}, leaf) for leaf in (5, "5", "five")
    }
    assert dispatch_arguments(create_echo_registry(schema), {"x": deep["5"]}).value == {"x": deep[5]}
    assert 'got "five"' in dispatch_arguments(create_echo_registry(schema), {"x": deep["five"]}).text
