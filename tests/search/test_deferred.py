"""`search_tools`, `call_tool`, and the providers' native tool search."""

import gc
import json
from decimal import Decimal

import pytest

from tests.schema.provider_rules import find_violations, get_declarations
from tests.search.shop import (
    NATIVE_PROVIDERS,
    PORTABLE_PROVIDERS,
    create_shop_registry,
    dispatch_call,
    make_search_response,
)
from toolwire import Approve, ExportError, Tool, ToolError, ToolRegistry, repair_history, testing


def get_exported_names(export):
    return [declaration["name"] for declaration in get_declarations(export)]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("provider", PORTABLE_PROVIDERS + NATIVE_PROVIDERS)
def test_portable_search_finds_and_calls_deferred_tool(provider, strict):
    tools = create_shop_registry(native_search=provider in PORTABLE_PROVIDERS)
    export = tools.export(provider, strict=strict)
    assert get_exported_names(export) == ["clock", "search_tools", "call_tool"]
    assert not list(find_violations(provider, export))

    search_result = dispatch_call(tools, "search_tools", {"query": "weather"}, provider)
    assert search_result.data["tools"][0]["input_schema"] == tools["get_forecast"].input_schema
    assert "days" in json.dumps(search_result.block)
    arguments = json.dumps({"city": "Oslo"}) if strict else {"city": "Oslo"}
    result = dispatch_call(tools, "call_tool", {"name": "get_forecast", "arguments": arguments}, provider)
    assert (result.name, result.value, result.repairs) == ("get_forecast", {"city": "Oslo", "days": 1}, ())
    assert tools.export(provider, strict=strict) == export


def test_anthropic_search_exports_deferred_tools_and_returns_references():
    tools = create_shop_registry()
    export = tools.export("anthropic", cache=True)
    flags = [(tool.get("defer_loading"), "cache_control" in tool) for tool in export]
    assert get_exported_names(export)[:3] == ["clock", "search_tools", "get_forecast"]
    assert flags == [(None, False), (None, True), (True, False), (True, False)]
    block = dispatch_call(tools, "search_tools", {"query": "money"}, "anthropic").block
    assert block["content"] == [{"type": "tool_reference", "tool_name": export[3]["name"]}]
    assert "No tool fits" in dispatch_call(tools, "search_tools", {"query": "quasar"}, "anthropic").block["content"]


def test_anthropic_export_over_deferred_limit_uses_portable_tools():
    tools = ToolRegistry(defer_loading=True)
    tool = Tool(name="job")
    for number in range(10_001):
        tools.register(tool.replace(name=f"job{number}", input_schema=tool.input))
    assert get_exported_names(tools.export("anthropic")) == ["search_tools", "call_tool"]


def test_responses_tool_search_call_returns_definitions():
    tools = create_shop_registry()
    [_, search] = tools.export("openai-responses")
    assert search.keys() == {"type", "execution", "description", "parameters"}
    assert (search["type"], search["execution"]) == ("tool_search", "client")

    response = make_search_response("openai-responses", "weather", ("clock", {}))
    turn = tools.dispatch_all("openai-responses", response)
    assert turn.messages[0] == response["output"][0]
    output, clock_output = turn.result_messages
    assert (output["type"], output["call_id"], output["execution"]) == ("tool_search_output", "s1", "client")
    assert [(tool["name"], tool["defer_loading"]) for tool in output["tools"]] == [("get_forecast", True)]
    assert (clock_output["output"], turn.stop) == ("noon", "tools")
    assert repair_history("openai-responses", turn.messages) == turn.messages
    assert repair_history("openai-responses", turn.messages[:1])[1] == output | {"tools": []}


@pytest.mark.parametrize("query", ["quasar", None])
def test_responses_empty_or_invalid_search_returns_empty_output(query):
    turn = create_shop_registry().dispatch_all("openai-responses", make_search_response("openai-responses", query))
    assert turn.result_messages[0]["tools"] == []


def test_responses_tool_search_call_without_native_search_is_not_dispatched():
    turn = create_shop_registry(native_search=False).dispatch_all(
        "openai-responses", make_search_response("openai-responses", "weather")
    )
    assert (turn.results, len(turn.messages), turn.stop) == ([], 1, "tools")


def test_interactions_search_returns_definitions_in_function_result():
    tools = create_shop_registry()
    [_, search] = tools.export("gemini-interactions")
    assert (search["type"], search["execution"], search["name"]) == ("tool_search", "client", "search_tools")
    [loaded] = dispatch_call(tools, "search_tools", {"query": "weather"}, "gemini-interactions").block["result"]
    assert (loaded["type"], loaded["name"], loaded["parameters"]["required"]) == ("function", "get_forecast", ["city"])


@pytest.mark.parametrize("provider", NATIVE_PROVIDERS)
def test_native_search_result_in_stored_turn_is_identical_after_reload(provider, tmp_path):
    store = f"sqlite:///{tmp_path}/calls.db"
    refund = ("billing/refund", {"order": "A1", "amount": 5})
    first_turn = create_shop_registry(store=store).dispatch_all(
        provider, make_search_response(provider, "weather", refund)
    )
    settled_turn = create_shop_registry(store=store).settle(first_turn.pending[0].id, Approve())
    assert settled_turn.results[0].block == first_turn.results[0].block
    assert settled_turn.results[1].value == "Refunded 5 on A1."


def test_call_tool_applies_guards_and_approval_of_target_tool():
    tools = create_shop_registry()
    guarded = []

    @tools.guard
    def limit_amount(run):
        guarded.append(run.tool.name)
        if run.input["amount"] > 100:
            raise ToolError("Too much.")

    def request_refund(amount):
        return dispatch_call(
            tools, "call_tool", {"name": "billing/refund", "arguments": {"order": "A1", "amount": amount}}
        )

    assert request_refund(500).text == "Too much."
    pending_call = request_refund(5).pending
    assert (pending_call.name, pending_call.display.label, pending_call.arguments) == (
        "billing/refund",
        "Refund",
        {"order": "A1", "amount": 5},
    )
    assert tools.settle(pending_call.id, Approve()).results[0].value == "Refunded 5 on A1."
    assert set(guarded) == {"billing/refund"}


def test_call_tool_preserves_decimal_precision():
    tools = create_shop_registry()

    @tools.tool
    def pay(amount: Decimal):
        return amount

    result = dispatch_call(tools, "call_tool", '{"arguments": {"amount": 12345678901234567.89}, "name": "pay"}')
    assert result.value == Decimal("12345678901234567.89")


@pytest.mark.parametrize("call", [("get_forecast", {}), ("call_tool", {"name": "get_forecast"})])
def test_deferred_tool_invalid_call_error_includes_schema(call):
    result = dispatch_call(create_shop_registry(), *call)
    assert (result.name, result.status, result.arguments) == ("get_forecast", "error", {})
    assert '"days"' in result.text


@pytest.mark.parametrize(
    "arguments", [{}, {"name": 5}, {"name": "call_tool"}, {"name": "clock", "arguments": [1]}, "{"]
)
def test_call_tool_invalid_envelope_returns_error(arguments):
    assert dispatch_call(create_shop_registry(), "call_tool", arguments).status == "error"


@pytest.mark.parametrize("provider", [*PORTABLE_PROVIDERS, *NATIVE_PROVIDERS])
def test_export_new_deferred_tool_does_not_change_loaded_declarations(provider):
    tools = create_shop_registry()
    before = tools.export(provider)
    tools.register(Tool(name="send_invoice", tags=["accounting"]))
    assert [
        declaration for declaration in tools.export(provider) if declaration.get("name") != "send_invoice"
    ] == before


def test_search_tools_errors_include_hints():
    tools = create_shop_registry()
    text = dispatch_call(tools, "search_tools", {"query": "quasar"}).text
    assert "Try synonyms" in text
    assert "weather, billing" in text
    assert "Use search_tools" in dispatch_call(tools, "quasar", {}).text


@pytest.mark.parametrize("provider", ["openai", *NATIVE_PROVIDERS])
def test_subset_search_does_not_leak_excluded_tools(provider):
    subset = create_shop_registry().subset(tags="weather")
    outputs = [subset.export(provider)]
    outputs += subset.dispatch_all(provider, make_search_response(provider, "billing money refund")).result_messages
    outputs.append(dispatch_call(subset, "call_tool", {"name": "refunds"}, provider).text.replace("refunds", ""))
    assert "billing" not in json.dumps(outputs)
    assert "refund" not in json.dumps(outputs)


def test_builtin_name_conflict_renames_builtin_tool():
    tools = create_shop_registry()
    tools.register(lambda: "mine", name="search_tools", defer_loading=False)
    assert get_exported_names(tools.export("openai")) == ["clock", "search_tools", "search_tools_", "call_tool"]
    assert dispatch_call(tools, "search_tools", {}, "anthropic").block["content"] == "mine"
    assert (
        tools.dispatch_all("openai-responses", make_search_response("openai-responses", "weather")).results[0].is_json
    )


@pytest.mark.parametrize("provider", ["openai", *NATIVE_PROVIDERS])
def test_search_tools_large_definitions_include_only_best_in_full(provider):
    tools = ToolRegistry(defer_loading=True)
    for number in range(5):
        tools.register(Tool(name=f"report{number}", description="Make a report. " * 1000))
    result = tools.dispatch_all(provider, make_search_response(provider, "report3")).results[0]
    assert result.data["tools"][0]["description"] == tools["report3"].description
    assert len(result.text) < 17_000


@pytest.mark.parametrize("provider", ["openai", *NATIVE_PROVIDERS])
def test_search_tools_returns_every_named_tool_in_full(provider):
    tools = ToolRegistry(defer_loading=True)
    for number in range(9):
        tools.register(Tool(name=f"report_{number}", description="Make a report. " * 400))
    names = [f"report_{number}" for number in range(8, 1, -1)]
    result = tools.dispatch_all(provider, make_search_response(provider, " ".join(names))).results[0]
    assert [(tool["name"], len(tool["description"])) for tool in result.data["tools"]] == [
        (name, 6000) for name in names
    ]


def test_search_tools_works_after_equal_subset_is_discarded():
    tools = create_shop_registry()
    for _ in range(2):
        result = dispatch_call(tools.subset(tags="weather"), "search_tools", {"query": "weather"})
        assert result.data["tools"][0]["name"] == "get_forecast"
        gc.collect()


def test_toolset_without_deferred_tools_has_no_search_tools():
    tools = create_shop_registry().subset(["clock"])
    assert get_exported_names(tools.export("anthropic")) == ["clock"]
    assert tools.dispatch_all("openai", testing.response("openai", ("search_tools", {}))).results[0].status == "error"


def test_call_tool_blank_arguments_are_treated_as_empty():
    assert dispatch_call(create_shop_registry(), "call_tool", {"name": "clock", "arguments": ""}).text == "noon"


def test_tool_choice_accepts_builtin_tools_exported_as_functions():
    tools = create_shop_registry(page_results=True)
    choice = tools.tool_choice("openai", ["search_tools", "read_result"])
    assert [tool["function"]["name"] for tool in choice["allowed_tools"]["tools"]] == ["search_tools", "read_result"]
    assert tools.tool_choice("anthropic", ["search_tools"], required=True) == {"type": "tool", "name": "search_tools"}
    for name in ("search_tools", "call_tool"):
        with pytest.raises(ExportError, match="as a function"):
            tools.tool_choice("openai-responses", [name])
