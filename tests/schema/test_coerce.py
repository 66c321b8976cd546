"""Coercion of invalid values, and conversion of whole floats."""

import datetime
import json
from typing import Annotated

import pytest
from pydantic import Field

from tests.schema.helpers import build_object, build_tool_schema, create_echo_registry, dispatch_arguments
from tests.schema.lowering.test_compiler import INTEGER, STRING, create_typed_registry
from tests.schema.test_normalize import build_nested

NUMBER, COLOR = {"type": "number"}, {"enum": ["red", "green"]}
INTEGERS = {"type": "array", "items": INTEGER}
COUNTS = {"type": "object", "additionalProperties": INTEGER}
PET = {
    "oneOf": [
        build_object(["kind", "lives"], kind={"const": "cat"}, lives=INTEGER),
        build_object(["kind", "name"], kind={"const": "dog"}, name=STRING),
    ]
}


@pytest.mark.parametrize(
    ("schema", "sent", "expected", "paths"),
    [
        (INTEGER, "5", 5, ["x"]),
        (INTEGER, "9007199254740993", 9007199254740993, ["x"]),
        (INTEGER, "9007199254740993.0", 9007199254740993, ["x"]),
        (NUMBER, "-2.5e-1", -0.25, ["x"]),
        ({"type": "boolean"}, "False", False, ["x"]),
        ({"type": ["integer", "null"]}, "null", None, ["x"]),
        ({"type": ["integer", "null"]}, "None", None, ["x"]),
        (STRING, 2**64 + 1, "18446744073709551617", ["x"]),
        ({"enum": ["1", "2"]}, 2, "2", ["x"]),
        ({"type": "array", "items": STRING}, "['a', 7]", ["a", "7"], ["x", "x[1]"]),
        ({"type": "object"}, "{'a': None}", {"a": None}, ["x"]),
        ({"enum": ["USD", "EUR"]}, "usd", "USD", ["x"]),
        ({"enum": ["POST"]}, "post", "POST", ["x"]),
        ({"enum": ["JavaScript"]}, "javascript", "JavaScript", ["x"]),
        ({"type": "array"}, "((1,), (), (2, (3, 4)))", [[1], [], [2, [3, 4]]], ["x"]),
        ({"type": "string", "format": "date-time"}, "2030-01-02T10:00-05:00", "2030-01-02T10:00:00-05:00", ["x"]),
        (COLOR, "Red", "red", ["x"]),
        (COLOR, "RED", "red", ["x"]),
        (COLOR, '"red"', "red", ["x"]),
        ({"anyOf": [{"const": "all"}, INTEGER]}, "5", 5, ["x"]),
        (INTEGERS, "[1,2]", [1, 2], ["x"]),
        (INTEGERS, '[1,"2"]', [1, 2], ["x", "x[1]"]),
        (COUNTS, [{"key": "a", "value": "5"}], {"a": 5}, ["x.a"]),
        (PET, {"kind": "Cat", "lives": "9"}, {"kind": "cat", "lives": 9}, ["x.kind", "x.lives"]),
        (
            {"allOf": [build_object(a=NUMBER), build_object(a=INTEGER, b=STRING)]},
            {"a": "1", "b": None},
            {"a": 1},
            ["x.a"],
        ),
        ({"prefixItems": [STRING, INTEGER]}, ["1", "1"], ["1", 1], ["x[1]"]),
    ],
)
def test_unambiguous_value_is_coerced_and_recorded(schema, sent, expected, paths):
    result = dispatch_arguments(create_echo_registry(build_tool_schema(schema)), {"x": sent})
    assert repr(result.value) == repr({"x": expected})
    assert [note.split(":")[0] for note in result.repairs] == paths
    assert (
        dispatch_arguments(create_echo_registry(build_tool_schema(schema), repair=False), {"x": sent}).status == "error"
    )


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        *((INTEGER, sent) for sent in (True, 5.5, "5.5", "true", "", "007", "1_000", "5 apples", "9" * 5000)),
        *((INTEGER, sent) for sent in ("1.0000000000000000001", "1e30", 9007199254740993.0)),
        *((NUMBER, sent) for sent in ("NaN", "Infinity", "1e999")),
        ({"type": "boolean"}, 1),
        ({"type": "boolean"}, "1"),
        *((STRING, sent) for sent in (5.5, 5.0, True)),
        ({"anyOf": [STRING, INTEGER | {"maximum": 3}]}, 5),
        ({"enum": ["1", "2"]}, "1.0"),
        *(({"enum": ["m", "h", "1m", "MB"]}, sent) for sent in ("M", " H", "1M", "Mb")),
        *(
            ({"enum": ["mPa", "Mbps", "mbar", "nm", "Gbit"]}, sent)
            for sent in ("MPa", "MBps", "mbps", "Mbar", "NM", "GBIT")
        ),
        *(
            ({"enum": ["mW_output", "kB/second", "mb_per_second", "git branch -d"]}, sent)
            for sent in ("MW_output", "kb/second", "MB_per_second", "Mb_per_second", "git branch -D")
        ),
        ({"enum": ["none", None]}, "None"),
        ({"type": ["string", "boolean"]}, 1),
        *((INTEGERS, sent) for sent in ("(5)", "[1, 2)", "(1, 2]", "[(5)]", "(5]")),
        *(({"type": "string", "format": "time"}, sent) for sent in ("10:00-12:00", "10:30.5Z")),
        ({"type": "object"}, '{"a": 1, "a": 2}'),
        ({"type": "object"}, r"{a: 'x\/y'}"),
        (INTEGER, "1.0000000000000000001e0"),
        (INTEGERS, "[1, 2,"),
        ({"enum": ["ab", "AB"]}, "Ab"),
        ({"anyOf": [STRING | {"maxLength": 2}, INTEGER]}, "123"),
        ({"anyOf": [build_object(a=INTEGER, b=STRING), build_object(a=STRING, b=INTEGER)]}, {"a": "1", "b": "2"}),
        (INTEGERS, "[1,2"),
        ({"type": "object"}, '{"a": NaN}'),
        ({"type": "object"}, '{"a": 1e999}'),
        ({"type": "object"}, json.dumps(build_nested(70, lambda inner: {"a": inner}, 1))),
    ],
    ids=lambda value: str(value)[:30],
)
def test_ambiguous_or_invalid_value_is_rejected(schema, sent):
    assert dispatch_arguments(create_echo_registry(build_tool_schema(schema)), {"x": sent}).status == "error"


def test_typed_tool_coerces_like_raw_schema():
    assert dispatch_arguments(create_typed_registry(list[int]), {"x": "[1,2]"}).value == [1, 2]
    assert dispatch_arguments(create_typed_registry(int), {"x": "9007199254740993"}).value == 9007199254740993
    assert [
        dispatch_arguments(create_typed_registry(kind), {"x": sent}).status
        for kind, sent in ((float, "NaN"), (int, 2.0**53))
    ] == ["error"] * 2


def test_typed_tool_uses_python_formats_and_patterns():
    word = Annotated[str, Field(pattern=r"^\w+$")]
    tools = create_typed_registry(tuple[int, datetime.datetime, datetime.timedelta, word])
    result = dispatch_arguments(tools, {"x": ["1", "2030-01-02T03:04:05", "-PT1.5S", "été"]})
    assert result.value == (1, datetime.datetime(2030, 1, 2, 3, 4, 5), datetime.timedelta(seconds=-1.5), "été")


def test_whole_float_is_converted_only_where_integer_is_required():
    union = {"anyOf": [build_object(["i"], i=STRING, n=INTEGER), build_object(["f"], f=STRING, n=NUMBER)]}
    schema = build_object(
        a=INTEGERS, b=NUMBER, c={"enum": [1, 2]}, d={"type": ["integer", "number"]}, e={}, u=union, v=union
    )
    sent = {"a": [5.0], "b": 5.0, "c": 2.0, "d": 5.0, "e": [5.0], "u": {"i": "", "n": 5.0}, "v": {"f": "", "n": 5.0}}
    assert repr(dispatch_arguments(create_echo_registry(schema), sent).value) == repr(
        sent | {"a": [5], "c": 2, "u": {"i": "", "n": 5}}
    )
