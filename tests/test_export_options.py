"""`provider_options=`, `examples=`, `cache=True`, output schemas and a choice of several tools."""

import json
from random import Random

import pytest
from jsonschema import Draft202012Validator
from pydantic import TypeAdapter

from tests import corpus
from tests.providers.traffic import find_values
from tests.schema.helpers import DISTINCT_MODES, from_openapi, generate_value
from tests.schema.provider_rules import get_declarations, get_input_schema
from tests.search.shop import NATIVE_PROVIDERS, PORTABLE_PROVIDERS, create_shop_registry, dispatch_call
from toolwire import Approve, DefinitionError, ExportError, Stream, Tool, ToolRegistry, UnknownTool, testing

CUSTOM_TOOL_OPTIONS = {"openai": {"type": "custom"}, "openai-responses": {"type": "custom", "format": {"type": "text"}}}


def create_registry(function, **options):
    tools = ToolRegistry()
    tools.register(function, **options)
    return tools


def sql(statement: str) -> str:
    """Run SQL."""
    return f"Ran {statement}"


@pytest.mark.parametrize("provider", PORTABLE_PROVIDERS + NATIVE_PROVIDERS)
def test_provider_options_apply_only_to_their_provider(provider):
    tools = create_registry(sql, provider_options={provider: {"extra": [1]}})
    [plain] = get_declarations(create_registry(sql).export(provider))
    assert get_declarations(tools.export(provider)) == [plain | {"extra": [1]}]
    assert [other for other in PORTABLE_PROVIDERS + NATIVE_PROVIDERS if find_values(tools.export(other), "extra")] == [
        provider
    ]


def test_provider_options_invalid_values_raise_descriptive_errors():
    with pytest.raises(DefinitionError, match="antropic"):
        create_registry(sql, provider_options={"antropic": {"extra": 1}})
    with pytest.raises(DefinitionError, match="one str parameter"):
        create_registry(lambda a, b: 0, name="two", provider_options=CUSTOM_TOOL_OPTIONS)
    tools = create_registry(sql, provider_options={"anthropic": {"type": "bash_20250124"}})
    tools.register(sql, name="bash")
    with pytest.raises(ExportError, match="'bash'"):
        tools.export("anthropic")


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("kind", "name"),
    [("bash_20250124", "bash"), ("text_editor_20250728", "str_replace_based_edit_tool"), ("memory_20250818", "memory")],
)
def test_provider_options_builtin_type_routes_calls_to_function(kind, name, strict):
    tools = create_registry(
        lambda command: command.upper(), name="mine", provider_options={"anthropic": {"type": kind}}
    )
    assert tools.export("anthropic", strict=strict) == [{"type": kind, "name": name}]
    assert tools.tool_choice("anthropic", tools["mine"])["name"] == name
    result = dispatch_call(tools, name, {"command": "view"}, "anthropic")
    assert (result.name, result.value) == ("mine", "VIEW")
    assert dispatch_call(tools, name, {"command": "view"}, "openai").status == "error"


def make_custom_response(provider, name="sql", text='SELECT "{"', stop=None):
    """Return a response with a custom call followed by a function call, and the custom call's block."""
    response = testing.response(provider, ("sql", {"statement": "second"}, "f1"), stop=stop)
    if provider == "openai":
        block = {"id": "c1", "type": "custom", "custom": {"name": name, "input": text}}
        response["choices"][0]["message"]["tool_calls"].insert(0, block)
    else:
        block = {"type": "custom_tool_call", "call_id": "c1", "name": name, "input": text}
        response["output"].insert(0, block)
    return response, block


def test_export_custom_tool_matches_sdk_types():
    from openai.types.chat import ChatCompletionCustomToolParam
    from openai.types.responses import CustomToolParam

    tools = create_registry(sql, provider_options=CUSTOM_TOOL_OPTIONS, examples=[{"statement": "SELECT 1"}])
    for provider, sdk_type in [("openai", ChatCompletionCustomToolParam), ("openai-responses", CustomToolParam)]:
        [declared] = tools.export(provider, strict=True)
        assert TypeAdapter(sdk_type).validate_python(declared) == declared
        assert find_values(declared, "description") == ['Run SQL.\nExample input: "SELECT 1"']
        assert tools.tool_choice(provider, tools["sql"])["type"] == "custom"


@pytest.mark.parametrize("provider", CUSTOM_TOOL_OPTIONS)
def test_dispatch_custom_call_preserves_order_and_replays_original_block(provider):
    tools = create_registry(sql, provider_options=CUSTOM_TOOL_OPTIONS, kind="approval")
    response, block = make_custom_response(provider)
    turn = tools.dispatch_all(provider, response)
    assert turn.pending[0].arguments == {"statement": 'SELECT "{"'}
    for call in turn.pending:
        turn = tools.settle(call.id, Approve())
    assert [result.value for result in turn.results] == ['Ran SELECT "{"', "Ran second"]
    assert json.dumps(block, sort_keys=True) in json.dumps(turn.messages, sort_keys=True)
    if provider == "openai-responses":
        assert [item["type"] for item in turn.result_messages] == ["custom_tool_call_output", "function_call_output"]
    assert (
        create_registry(sql, provider_options=CUSTOM_TOOL_OPTIONS).dispatch(provider, block).value == 'Ran SELECT "{"'
    )


@pytest.mark.parametrize("provider", CUSTOM_TOOL_OPTIONS)
def test_dispatch_custom_call_truncated_or_undeclared_is_not_executed(provider):
    truncated = create_registry(sql, provider_options=CUSTOM_TOOL_OPTIONS).dispatch_all(
        provider, make_custom_response(provider, stop="cut_off")[0]
    )
    undeclared = create_registry(sql).dispatch_all(provider, make_custom_response(provider)[0])
    assert [result.call_id for result in truncated.results + undeclared.results] == ["f1", "f1"]


@pytest.mark.parametrize(("finish_reason", "values"), [("tool_calls", ["Ran a", "Ran DELETE"]), (None, ["Ran a"])])
def test_dispatch_streamed_custom_call_requires_finish_reason(finish_reason, values):
    fragments = [
        {"index": 0, "id": "f1", "type": "function", "function": {"name": "sql", "arguments": '{"statement": "a"}'}},
        {"index": 1, "id": "c1", "type": "custom", "custom": {"name": "sql", "input": "DEL"}},
        {"index": 1, "custom": {"input": "ETE"}},
    ]
    stream = Stream("openai")
    stream.feed({"choices": [{"delta": {"tool_calls": fragments}, "finish_reason": finish_reason}]})
    turn = create_registry(sql, provider_options=CUSTOM_TOOL_OPTIONS).dispatch_all("openai", stream)
    assert [result.value for result in turn.results] == values


def get_exported_examples(declaration):
    lines = declaration.get("description", "").split("\n")
    prefix = "Example input: "
    description_examples = [json.loads(line.removeprefix(prefix)) for line in lines if line.startswith(prefix)]
    return declaration.get("input_examples", description_examples)


def check_example_round_trip(schema, example, provider, strict):
    """Return whether `example` is exported. If it is, assert that it matches the exported schema and round-trips."""
    tools = create_registry(lambda given: given, name="f", input_schema=schema, examples=[example])
    [declaration] = get_declarations(tools.export(provider, strict=strict))
    if not get_exported_examples(declaration):
        assert any("examples[0]" in finding.message for finding in tools.check(provider, strict=strict))
        return False
    [sent] = get_exported_examples(declaration)
    exported = get_input_schema(declaration) or {}
    Draft202012Validator(from_openapi(exported) if provider == "gemini-openapi" else exported).validate(sent)
    result = dispatch_call(tools, "f", sent)
    assert (result.status, result.repairs) == ("ok", ())
    assert remove_nulls(result.value) == remove_nulls(example)
    return True


def remove_nulls(value):
    """Strict mode represents an omitted value as null."""
    if isinstance(value, list):
        return [remove_nulls(item) for item in value]
    if isinstance(value, dict):
        return {key: remove_nulls(item) for key, item in value.items() if item is not None}
    return value


@pytest.mark.parametrize(("provider", "strict"), DISTINCT_MODES)
def test_export_example_is_lowered_with_schema(provider, strict):
    properties = {
        "odd name!": {"type": "string"},
        "counts": {"type": "object", "additionalProperties": {"type": "integer"}},
        "anything": {},
        "level": {"enum": [1, 2]},
        "left_out": {"type": "boolean"},
        "nodes": {"type": "array", "items": {"$ref": "#/$defs/node"}},
    }
    node = {"type": "object", "properties": {"id": {"type": "integer"}, "next": {"$ref": "#/$defs/node"}}}
    schema = {"type": "object", "properties": properties, "$defs": {"node": node}}
    example = {"odd name!": "a", "counts": {"b": 1}, "anything": {"c": [1]}, "level": 2, "nodes": [{"next": {"id": 1}}]}
    assert check_example_round_trip(schema, example, provider, strict)


@corpus.needs_corpus
def test_export_corpus_examples_round_trip():
    random = Random(1)
    outcomes = []
    for spec in corpus.load_records("tools")[::12]:
        try:
            schema = Tool(name="f", input_schema=spec["input_schema"]).input_schema
            example = generate_value(schema, schema, random)
            outcomes += [check_example_round_trip(schema, example, *mode) for mode in DISTINCT_MODES]
        except DefinitionError:  # The schema or the generated example is invalid.
            continue
    assert sum(outcomes) > 0.98 * len(outcomes) > 500


def test_export_example_omitted_if_inexpressible_and_rejected_if_invalid():
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    assert not check_example_round_trip(schema, {"unlisted": 1}, "anthropic", strict=True)
    with pytest.raises(DefinitionError, match=r"examples\[0\]"):
        Tool(name="f", input_schema=schema, examples=[{"a": "one"}])


@pytest.mark.parametrize("provider", PORTABLE_PROVIDERS + NATIVE_PROVIDERS)
def test_export_cache_adds_marker_only_where_supported(provider):
    tools = create_registry(sql)
    expected = tools.export(provider)
    if provider == "anthropic":
        expected[-1]["cache_control"] = {"type": "ephemeral"}
    if provider == "bedrock":
        expected.append({"cachePoint": {"type": "default"}})
    assert tools.export(provider, cache=True) == expected
    assert not find_values(tools.export(provider), "cache_control", "cachePoint")
    assert ToolRegistry().export(provider, cache=True) == []


@pytest.mark.parametrize(("provider", "key"), [("openai-responses", "output_schema"), ("gemini", "responseJsonSchema")])
def test_export_output_schema_only_if_explicit_and_unformatted(provider, key):
    def count() -> list[int]: ...

    def export_output_schema(**options):
        return find_values(create_registry(count, **options).export(provider), key)

    assert export_output_schema(output_schema=list[int]) == [{"type": "array", "items": {"type": "integer"}}]
    assert (
        export_output_schema() == export_output_schema(kind="client") == export_output_schema(output_schema=str) == []
    )
    assert export_output_schema(output_schema=list[int], format_result=str) == []


@pytest.mark.parametrize(
    ("provider", "modes"),
    [
        ("openai", ["auto", "required"]),
        ("openai-responses", ["auto", "required"]),
        ("gemini", ["VALIDATED", "ANY"]),
        ("gemini-interactions", ["validated", "any"]),
    ],
)
def test_tool_choice_list_allows_only_listed_tools(provider, modes):
    tools = create_registry(sql)
    tools.register(sql, name="other")
    tools.register(sql, name="third")
    choices = [tools.tool_choice(provider, [tools["sql"], "third"], required=required) for required in (False, True)]
    assert find_values(choices, "mode") == modes
    assert [name in json.dumps(choices[0]) for name in ("sql", "other", "third")] == [True, False, True]


def test_tool_choice_unsupported_by_provider_raises():
    tools = create_shop_registry()
    for provider, choice, cause in [
        ("anthropic", ["clock"], "subset"),
        ("openai-functions", ["clock"], "subset"),
        ("openai", [], "at least one"),
        ("openai", tools["get_forecast"], "deferred"),
    ]:
        with pytest.raises(ExportError, match=cause):
            tools.tool_choice(provider, choice)
    with pytest.raises(UnknownTool):
        tools.tool_choice("openai", ["clok"])
