"""Untrusted patterns keep their semantics, and expensive ones are evaluated with limits."""

import re
from random import Random

import pytest

from tests.schema.helpers import (
    build_object,
    build_tool_schema,
    create_echo_registry,
    dispatch_arguments,
    export_schema,
)
from tests.schema.lowering.test_compiler import INTEGER, STRING
from toolwire import DefinitionError

TIMEOUT_MESSAGE = "takes too long"
BACKTRACKING = r"^(a|aa)+(?!c)\1b"


def build_pattern_schema(pattern):
    return STRING | {"pattern": pattern}


@pytest.mark.parametrize(
    "pattern",
    [
        *(r"(?=.*[A-Z])(?=.*\d)", r"(?=.*[(|])(?=.+\d).{3,}$", r"(?=.*A|1)", r"(?=.*1)A", r"(?=.*A)(?=.*1).*"),
        *(r"(?=.*\d)(?=.*[a-z])\w+", r"(\w)\1", r"^(?:(?=.*1).)+a", r"(?<!a)A", r"A.{0,300}1", r"\bA"),
    ],
)
def test_expensive_pattern_matches_like_python_re(pattern):
    schema = build_object(x=build_pattern_schema(pattern), y={"patternProperties": {pattern: INTEGER}})
    tools, random = create_echo_registry(schema), Random(0)
    for text in ("".join(random.choices("aA1(\n", k=random.randint(0, 7))) + "a" for _ in range(100)):
        matches = bool(re.search(pattern, text))
        assert (dispatch_arguments(tools, {"x": text}).status == "ok") == matches, text
        assert (dispatch_arguments(tools, {"y": {text: True}}).status == "error") == matches, text


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"(?=.*[A-Z])(?=.*\d).{8,}", "a" * 500_000 + "\nPassw0rd"),
        (r"^(?!\s*$).+", "a" * 500_000),
        (r"^(?=.*\d)(?=.*[a-z])\w+$", "a" * 1_000_000 + "1"),
        (r"^[\s\S]{1,5000}$", "a" * 5000),
        (r"^((?!secret).)*$", "a" * 16_000),
        (r"^(a+)+$", "a" * 500_000),
        (r"\bword\b", "a " * 250_000 + "word"),
        (r"^data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/]+={0,2}$", "data:image/png;base64," + "A" * 2_000_000),
    ],
    ids=lambda value: value[:30],
)
def test_common_pattern_accepts_long_string(pattern, text):
    assert (
        dispatch_arguments(create_echo_registry(build_tool_schema(build_pattern_schema(pattern))), {"x": text}).status
        == "ok"
    )


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (build_pattern_schema(r"(?=.*\d)(?=.*[a-z])\w+"), "a" * 500_000),
        (build_pattern_schema(r"^(?:(?=.*a).)*$"), "a" * 500_000),
        (build_pattern_schema(r"^(?:(?=(?:(?=.*a).)*).)*$"), "a" * 5000),
        (build_pattern_schema(r"[ab]*a[ab]{3000}c"), "ab" * 250_000),
        (build_pattern_schema(BACKTRACKING), "a" * 100),
        ({"not": build_pattern_schema(BACKTRACKING)}, "a" * 100),
        ({"patternProperties": {BACKTRACKING: INTEGER}}, {"a" * 100: 1}),
        ({"items": {"not": build_pattern_schema(r"(?=.*\d)\w")}}, ["a" * 4000] * 2000),
    ],
    ids=lambda value: str(value)[:40],
)
def test_redos_pattern_rejects_call(schema, value):
    tools = create_echo_registry(build_tool_schema(schema))
    assert TIMEOUT_MESSAGE in dispatch_arguments(tools, {"x": value}).text
    assert TIMEOUT_MESSAGE not in dispatch_arguments(tools, {"x": "a"}).text


def test_redos_key_pattern_on_property_names_raises_definition_error():
    with pytest.raises(DefinitionError, match=TIMEOUT_MESSAGE):
        create_echo_registry(build_object(**{"a" * 100: INTEGER}) | {"patternProperties": {BACKTRACKING: INTEGER}})


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("rule", "invalid"),
    [
        *((build_pattern_schema(pattern), "?") for pattern in ("a", "^a", "a$", "^(?!b)a$", r"^a\$", "^a]$")),
        (INTEGER | {"maximum": 2**63 - 1}, 2**63),
        (INTEGER | {"minimum": -(2**63)}, -(2**64)),
    ],
)
def test_keyword_unsupported_by_llama_cpp_is_described_and_enforced(rule, invalid, strict):
    tools = create_echo_registry(build_tool_schema(rule))
    sent = export_schema(tools, "openai", strict=strict)["properties"]["x"]
    (keyword,) = rule.keys() - {"type"}
    assert keyword not in sent and keyword in sent["description"]
    assert any(f"`{keyword}`" in finding.message for finding in tools.check("openai", strict=strict))
    assert dispatch_arguments(tools, {"x": invalid}).status == "error"


@pytest.mark.parametrize("pattern", [r"^\d{3}-[a-z\]]+$", "^(?:a|b){1,}$", "^$"])
def test_anchored_pattern_is_exported(pattern):
    assert export_schema(create_echo_registry(build_tool_schema(build_pattern_schema(pattern))), "openai")[
        "properties"
    ]["x"] == build_pattern_schema(pattern)


def test_allowed_patterns_none_exports_unanchored_pattern():
    sent = export_schema(
        create_echo_registry(build_tool_schema(build_pattern_schema("a"))), "openai", dialect={"allowed_patterns": None}
    )
    assert sent["properties"]["x"] == build_pattern_schema("a")
