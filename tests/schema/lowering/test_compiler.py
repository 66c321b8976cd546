"""The lowered schema for each provider, and the arguments that the function receives for it."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from typing import Annotated, Any, Literal

import pytest
from pydantic import AnyUrl, BaseModel, Field

from tests.schema.helpers import (
    MODES,
    build_object,
    build_tool_schema,
    create_echo_registry,
    dispatch_arguments,
    export_declaration,
    export_schema,
)
from tests.schema.provider_rules import find_violations, get_declarations, iter_nodes
from toolwire import Tool, ToolRegistry
from toolwire.errors import ExportError

STRING, INTEGER = {"type": "string"}, {"type": "integer"}


class Node(BaseModel):
    label: str
    kids: list[Node]


class Location(BaseModel):
    city: str


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    lives: int = 1


def create_typed_registry(annotation, default=..., **options):
    """Return a registry with one tool that returns its argument `x`, of type `annotation`."""

    def echo_argument(x):
        """Echo."""
        return x

    echo_argument.__annotations__ = {"x": annotation}
    echo_argument.__defaults__ = () if default is ... else (default,)
    tools = ToolRegistry(**options)
    tools.register(echo_argument, name="f")
    return tools


def export_argument_schema(tools, provider, **options):
    return export_schema(tools, provider, **options)["properties"]["x"]


def get_strict_fallbacks(tools, provider):
    return [finding for finding in tools.check(provider, strict=True) if finding.kind == "not_strict"]


def create_registry_of_size(count, schema):
    tools = ToolRegistry()
    for index in range(count):
        tools.register(Tool(name=f"t{index}", description="", input_schema=schema, execute=lambda given: given))
    return tools


def test_recursive_schema_keeps_references_if_dialect_supports_them():
    tools = create_typed_registry(Node)
    assert export_declaration(tools, "openai", strict=True)["strict"]
    assert "Node" in export_schema(tools, "openai", strict=True)["$defs"]
    assert "recursive" in get_strict_fallbacks(tools, "anthropic")[0].message
    for provider in ("ollama", "gemini-openapi"):
        assert any("recursive" in finding.message for finding in tools.check(provider))
    inner = json.dumps({"label": "b", "kids": []})
    result = dispatch_arguments(create_typed_registry(Node, repair=False), {"x": {"label": "a", "kids": [inner]}})
    assert result.value == Node(label="a", kids=[Node(label="b", kids=[])])


def test_definition_referenced_twice_is_not_recursive():
    tools = create_typed_registry(tuple[Location, list[Location]])
    assert not get_strict_fallbacks(tools, "anthropic")
    assert json.dumps(export_schema(tools, "gemini-openapi")["properties"]["x"]["items"]).count('{"city"') == 2


def test_gemini_export_makes_required_cycles_optional():
    term = {"anyOf": [INTEGER, {"$ref": "#/$defs/Sum"}]}
    tools = create_echo_registry(build_tool_schema(term) | {"$defs": {"Sum": build_object(["left"], left=term)}})
    assert find_violations("gemini", tools.export("gemini")) == []
    assert dispatch_arguments(tools, {"x": {}}).status == "error"


@pytest.mark.parametrize(("provider", "strict"), MODES)
def test_illegal_names_get_unique_reversible_wire_names(provider, strict):
    names = ["crm.find", "crm_find", "crm/find", "7up", "検索", *(f"{'a' * 40}{mid}{'a' * 39}" for mid in "xy")]
    tools = ToolRegistry(repair=False)
    for name in names:
        schema = build_object(["page[size]"], **{"page[size]": INTEGER})
        tools.register(Tool(name=name, description="", input_schema=schema, execute=lambda given, n=name: [n, given]))
    assert find_violations(provider, tools.export(provider, strict=strict)) == []
    for name in names:
        subset = tools.subset([name])
        (key,) = export_schema(subset, provider, strict=strict)["properties"]
        assert dispatch_arguments(tools, {key: 5}, export_declaration(subset, provider)["name"]).value == [
            name,
            {"page[size]": 5},
        ]


def test_wire_name_avoids_collisions_and_is_not_restored_in_free_form_data():
    (wire_name,) = export_schema(create_echo_registry(build_object(**{"$top": INTEGER})), "anthropic")["properties"]
    tools = create_echo_registry(build_object(**{"$top": INTEGER}, data={"type": "object"}))
    assert dispatch_arguments(tools, {wire_name: 1, "data": {wire_name: 2}}).value == {
        "$top": 1,
        "data": {wire_name: 2},
    }
    assert dispatch_arguments(tools, {wire_name: "many"}).status == "error"

    tools = create_echo_registry(build_object(**{"$top": INTEGER, wire_name: STRING}))
    other, same = export_schema(tools, "anthropic")["properties"]
    assert dispatch_arguments(tools, {other: 1, same: "a"}).value == {"$top": 1, wire_name: "a"}


def test_root_union_is_merged_and_enforced_locally():
    tools = create_echo_registry(
        build_object(a=INTEGER, b=INTEGER) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
    )
    assert list(export_schema(tools, "anthropic")["properties"]) == ["a", "b"]
    assert 'anyOf: [{"required":["a"]},{"required":["b"]}]' in export_schema(tools, "anthropic")["description"]
    assert "anyOf" in export_schema(tools, "mcp")
    assert 'missing "a", or "b"' in dispatch_arguments(tools, {}).text
    assert dispatch_arguments(tools, {"a": None, "b": 2}).value == {"b": 2}


def test_root_union_drops_nulls_of_other_branches():
    tools = create_echo_registry({"anyOf": [build_object(["a"], a=INTEGER), build_object(["b"], b=STRING)]})
    assert export_declaration(tools, "openai", strict=True)["strict"]
    assert "at least one of: {a} | {b}" in export_schema(tools, "openai", strict=True)["description"]
    assert dispatch_arguments(tools, {"a": None, "b": "x"}).value == {"b": "x"}


def test_tuple_export_has_items_and_length_bounds():
    tools = create_typed_registry(tuple[int, int])
    for strict in (False, True):
        assert export_argument_schema(tools, "openai", strict=strict) == {
            "type": "array",
            "items": INTEGER,
            "minItems": 2,
            "maxItems": 2,
        }
    assert dispatch_arguments(tools, {"x": [1, 2]}).value == (1, 2)


def test_gemini_export_lowers_integer_enum_to_strings():
    tools = create_typed_registry(Literal[1, 2], repair=False)
    assert export_argument_schema(tools, "gemini-openapi") == {"type": "STRING", "enum": ["1", "2"]}
    result = dispatch_arguments(tools, {"x": "2"})
    assert (result.value, list(result.repairs)) == (2, [])


@pytest.mark.parametrize(
    ("annotation", "provider", "phrase", "invalid"),
    [
        (Annotated[int, Field(gt=0)], "gemini-openapi", "exclusiveMinimum: 0", 0),
        (Annotated[int, Field(le=5)], "anthropic", "maximum: 5", 6),
        (Annotated[int, Field(le=5)], "ollama", "maximum: 5", 6),
        (Annotated[str, Field(max_length=2)], "gemini-interactions", "maxLength: 2", "abc"),
        (AnyUrl, "openai", "format: uri", "not a URL"),
    ],
)
def test_unsupported_keyword_is_described_and_enforced(annotation, provider, phrase, invalid):
    tools = create_typed_registry(annotation)
    assert phrase in export_argument_schema(tools, provider, strict=True)["description"]
    assert {f.path for f in tools.check(provider, strict=True) if f.kind == "local"} == {"#/properties/x"}
    assert dispatch_arguments(tools, {"x": invalid}).status == "error"


def test_lookaround_is_described_and_enforced():
    tools = create_echo_registry(
        build_tool_schema({"type": "string", "pattern": "^(?!tmp).+$", "description": "A path."})
    )
    for provider in ("openai", "anthropic", "bedrock"):
        assert export_argument_schema(tools, provider, strict=True) == STRING | {
            "description": "A path. (pattern: ^(?!tmp).+$)"
        }
    assert [dispatch_arguments(tools, {"x": path}).status for path in ("tmp/a", "a")] == ["error", "ok"]


@pytest.mark.parametrize(("pattern", "is_sent"), [("^a$|^b$", False), ("^$|^a$", False), (r"^[^$]\$?(a|b)$", True)])
def test_pattern_with_inner_anchor_is_moved_to_description(pattern, is_sent):
    sent = export_argument_schema(create_echo_registry(build_tool_schema(STRING | {"pattern": pattern})), "openai")
    assert sent == STRING | ({"pattern": pattern} if is_sent else {"description": f"(pattern: {pattern})"})


def test_unsupported_keyword_removal_does_not_narrow_schema():
    letters, digits = (STRING | {"pattern": pattern} for pattern in (r"^\p{L}+$", r"^\p{N}+$"))
    schema = build_object(
        x={"oneOf": [letters, {"$ref": "#/$defs/D"}]}, y={"not": {"$ref": "#/$defs/D"}}, z={"not": letters}
    )
    for node in iter_nodes(export_schema(create_echo_registry(schema | {"$defs": {"D": digits}}), "openai")):
        assert node.keys().isdisjoint({"oneOf", "not"})


def test_discriminated_union_with_default_tags_is_strict():
    tools = create_typed_registry(Annotated[Cat | Dog, Field(discriminator="kind")])
    assert len(export_argument_schema(tools, "openai", strict=True)["anyOf"]) == 2
    assert dispatch_arguments(tools, {"x": {"kind": "dog", "lives": None}}).value == Dog()


@pytest.mark.parametrize(
    ("count", "schema", "strict_count", "limit"),
    [
        (21, build_tool_schema(STRING), 20, "max_strict_tools"),
        (5, build_object(**dict.fromkeys("abcde", STRING)), 4, "max_optional_parameters"),
        (17, build_tool_schema({"type": ["string", "integer"]}), 16, "max_union_parameters"),
    ],
)
@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
def test_claude_strict_budgets_apply_per_request(provider, count, schema, strict_count, limit):
    tools = create_registry_of_size(count, schema)
    flags = [bool(tool.get("strict")) for tool in get_declarations(tools.export(provider, strict=True))]
    assert flags == [True] * strict_count + [False]
    ((name, message),) = [(finding.tool, finding.message) for finding in get_strict_fallbacks(tools, provider)]
    assert name == f"t{strict_count}" and limit in message
    assert all(tool["strict"] for tool in get_declarations(tools.export(provider, strict=True, dialect={limit: None})))


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
@pytest.mark.parametrize(
    ("limit", "size", "member", "required"),
    [("max_optional_parameters", 13, STRING, False), ("max_union_parameters", 16, {"type": ["string", "null"]}, True)],
)
def test_single_tool_at_request_budget_is_not_strict(provider, limit, size, member, required):
    def build_schema(count):
        names = [f"p{index}" for index in range(count)]
        return build_object(names if required else (), **dict.fromkeys(names, member))

    assert limit in get_strict_fallbacks(create_echo_registry(build_schema(size)), provider)[0].message
    assert export_declaration(create_echo_registry(build_schema(size)), provider, strict=True, dialect={limit: None})[
        "strict"
    ]
    assert not get_strict_fallbacks(create_echo_registry(build_schema(size - 1)), provider)
    assert not get_strict_fallbacks(create_registry_of_size(2, build_schema(size // 2)), provider)


@pytest.mark.parametrize("strict", [False, True])
def test_export_over_max_tools_keeps_all_tools_with_one_finding(strict):
    tools = create_registry_of_size(130, build_tool_schema(STRING))
    assert len(tools.export("openai", strict=strict)) == 130
    (finding,) = tools.check("openai", strict=strict)
    assert (finding.tool, finding.kind) == ("t128", "over_limit")
    assert all(phrase in finding.message for phrase in ("130", "128", "max_tools"))
    assert not tools.check("openai", strict=strict, dialect={"max_tools": None})
    assert not create_registry_of_size(128, build_tool_schema(STRING)).check("openai", strict=strict)


def test_free_form_object_export_allows_additional_properties():
    sent = export_schema(create_echo_registry(build_tool_schema({"type": "object"})), "openai")["properties"]["x"]
    assert sent == {"type": "object", "properties": {}, "additionalProperties": True}
    assert export_schema(create_echo_registry({"type": "object"}), "openai") == {"type": "object", "properties": {}}


def test_ollama_export_moves_nested_schemas_to_description():
    schema = build_object(
        b=build_object(["w"], w=INTEGER | {"description": "Width."}), o={"anyOf": [INTEGER, {"type": "null"}]}
    )
    b, o = export_schema(create_echo_registry(schema), "ollama")["properties"].values()
    assert '"w":{"type":"integer","description":"Width."}' in b["description"]
    assert o == {"type": ["integer", "null"]}


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_strict_export_lowers_map_to_pairs_and_free_form_object_to_text(provider):
    tools = create_typed_registry(dict[str, str], repair=False)
    assert list(export_argument_schema(tools, provider, strict=True)["items"]["properties"]) == ["key", "value"]
    pair = {"key": "a", "value": "1"}
    assert [dispatch_arguments(tools, {"x": pairs}).value for pairs in ([], [pair])] == [{}, {"a": "1"}]
    assert 'the key "a" is given twice' in dispatch_arguments(tools, {"x": [pair, pair]}).text

    tools = create_typed_registry(dict[str, Any], repair=False)
    assert export_argument_schema(tools, provider, strict=True)["type"] == "string"
    assert dispatch_arguments(tools, {"x": '{"a": [null]}'}).value == {"a": [None]}


def test_gemini_export_lowers_free_form_root_to_text():
    tools = create_echo_registry({"type": "object", "additionalProperties": INTEGER})
    (key,) = export_schema(tools, "gemini-openapi")["properties"]
    assert dispatch_arguments(tools, {key: '{"a": 1}'}).value == {"a": 1}
    assert export_schema(create_echo_registry({"type": "object"}), "gemini-openapi") is None


def test_strict_null_is_restored_to_omitted_property():
    tools = create_typed_registry(int, 10, repair=False)
    assert export_argument_schema(tools, "openai", strict=True) == {
        "type": ["integer", "null"],
        "description": "(default: 10)",
    }
    assert dispatch_arguments(tools, {"x": None}).value == 10
    assert dispatch_arguments(create_echo_registry(build_object(x=INTEGER | {"default": 10})), {"x": None}).value == {}
    assert dispatch_arguments(create_typed_registry(int), {"x": None}).status == "error"
    assert not get_strict_fallbacks(create_typed_registry(int | None, None), "openai")


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (build_object(x={"type": ["integer", "null"], "default": 5}), "differs from null"),
        (build_object(x={"type": ["integer", "null"]}), "differs from null"),
        (build_tool_schema({}), "untyped"),
        (build_tool_schema({"type": ["object", "string"]}), "ambiguous with the allowed string"),
        (
            build_tool_schema({"type": ["object", "array"], "additionalProperties": STRING, "items": STRING}),
            "ambiguous with the allowed array",
        ),
        (
            build_tool_schema({"anyOf": [build_object(a=INTEGER), build_object(["a"], a={"type": "null"})]}),
            "another alternative",
        ),
        (build_tool_schema(STRING) | {"additionalProperties": True}, "the root allows additional"),
        (build_tool_schema({"enum": list(range(1001))}), "1001 enum values"),
    ],
)
def test_strict_export_without_equivalent_form_falls_back(schema, reason):
    tools = create_echo_registry(schema)
    assert reason in get_strict_fallbacks(tools, "openai")[0].message
    assert tools.export("openai", strict=True) == tools.export("openai")


def test_restore_does_not_change_valid_value():
    assert dispatch_arguments(create_typed_registry(dict[str, Any] | str), {"x": '{"a": 1}'}).value == '{"a": 1}'
    assert dispatch_arguments(create_typed_registry(int | None, 5), {"x": None}).value is None


def test_strict_export_declares_conditional_properties():
    schema = build_object(["a"], a=STRING) | {
        "if": {"properties": {"a": {"const": "x"}}},
        "then": build_object(["b"], b=INTEGER),
    }
    tools = create_echo_registry(schema)
    assert list(export_schema(tools, "anthropic", strict=True)["properties"]) == ["a", "b"]
    assert "b: missing" in dispatch_arguments(tools, {"a": "x"}).text
    assert get_strict_fallbacks(tools, "openai")  # Unless `a` is "x", null is a valid `b`.

    closed = create_echo_registry(schema | {"unevaluatedProperties": False})
    assert not get_strict_fallbacks(closed, "openai")
    assert dispatch_arguments(closed, {"a": "y", "b": None}).value == {"a": "y"}


@pytest.mark.parametrize(("provider", "strict"), MODES)
def test_export_preserves_order_and_descriptions_and_drops_titles(provider, strict):
    names = ["title", "type", "properties", "default", "a"]
    schema = build_object(
        names, **{name: STRING | {"title": name.title(), "description": f"The {name}."} for name in names}
    )
    schema |= {"title": "fArguments", "$schema": "http://json-schema.org/draft-07/schema#"}
    sent = export_schema(create_echo_registry(schema), provider, strict=strict)
    assert [(name, sub["description"]) for name, sub in sent["properties"].items()] == [(n, f"The {n}.") for n in names]
    assert all(node.keys().isdisjoint({"title", "$schema"}) for node in iter_nodes(sent))


def test_export_does_not_treat_data_as_keywords():
    data = {"$ref": "#/nowhere", "title": "T", "type": "dict", "nullable": True}
    schema = build_tool_schema({"default": data, "enum": [data], "examples": [data]})
    assert export_schema(create_echo_registry(schema), "anthropic") == schema


def test_dialect_overrides_are_applied_and_validated():
    tools = create_typed_registry(list[Location])
    assert "$ref" not in json.dumps(tools.export("openai", dialect={"inline_refs": True}))
    assert "$ref" in json.dumps(tools.export("openai"))
    for overrides, message in [({"inline": True}, "inline_refs"), ({"max_tools": "9"}, "must be int")]:
        with pytest.raises(ExportError, match=message):
            tools.export("openai", dialect=overrides)


def test_strict_export_without_strict_mode_has_finding():
    tools = create_typed_registry(int)
    assert tools.export("gemini", strict=True) == tools.export("gemini")
    assert "no strict mode" in get_strict_fallbacks(tools, "gemini")[0].message


def test_export_is_independent_of_hash_seed():
    code = (
        "import json; from random import Random; from tests.schema import helpers, test_restore\n"
        "for seed in range(40):\n"
        "    tools = helpers.create_echo_registry(test_restore.generate_tool_schema(Random(seed)), 'a.b/c')\n"
        "    print(json.dumps([tools.export(name, strict=strict) for name, strict in helpers.MODES]))"
    )
    root = os.path.join(os.path.dirname(__file__), "..", "..", "..")
    environments = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    first, second = (subprocess.check_output([sys.executable, "-c", code], env=env, cwd=root) for env in environments)
    assert first == second


def test_plain_export_and_valid_call_do_not_import_unused_modules():
    code = (
        "import sys, toolwire\n"
        "toolwire.tool(name='f', description='', input_schema={'type': 'object'}, execute=len)\n"
        "toolwire.registry.export('anthropic'), toolwire.registry.call('f', {})\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "toolwire.schema.lowering.standard" in loaded
    unused = ["lowering.strict", "lowering.ollama", "lowering.budgets", "restore", "errors", "patterns"]
    for name in (f"toolwire.schema.{name}" for name in unused):
        assert find_spec(name) and name not in loaded


@pytest.mark.parametrize(("member_count", "is_strict"), [(100, True), (600, False)])
def test_union_past_comparison_budget_is_not_strict(member_count, is_strict):
    members = [build_object(["kind"], kind={"const": f"k{index}"}) for index in range(member_count)]
    tools = create_echo_registry(build_tool_schema({"anyOf": members}))
    assert ("too many branches" not in str(get_strict_fallbacks(tools, "openai"))) == is_strict
    assert export_schema(tools, "gemini-openapi")["required"] == ["x"]
    assert dispatch_arguments(tools, {"x": {"kind": "k99"}}).value == {"x": {"kind": "k99"}}
