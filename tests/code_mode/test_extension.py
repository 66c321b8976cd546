import json
from dataclasses import dataclass
from datetime import date
from typing import Literal, NamedTuple, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field

from tests.code_mode.helpers import run_code
from toolwire import DefinitionError, Tool, ToolCall, ToolRegistry


class Invoice(TypedDict):
    id: str
    status: Literal["open", "paid"]
    note: NotRequired[str | None]


class Folder(BaseModel):
    created_on: date = Field(serialization_alias="created-on")
    children: list[Folder]


@dataclass
class Page:
    totals: dict[str, float]


class Point(NamedTuple):
    x: int


def get_description(tools):
    return next(tool["description"] for tool in tools.to_anthropic() if tool["name"] == "run_code")


def create_function(annotation):
    def get_data() -> annotation: ...

    return get_data


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (list[Invoice], "list[{id: str, status: 'open'|'paid', note?: str|None}]"),
        (Folder, '{"created-on": str, children: list[...]}'),
        (Page | None, "{totals: dict[str, float]}|None"),
        (dict, "dict"),
        (None, "None"),
    ],
)
def test_description_has_type_of_return_annotation(annotation, expected):
    tools = ToolRegistry(code_mode=True)
    tools.register(create_function(annotation))

    assert get_description(tools).endswith(f"\nget_data -> {expected}")


@pytest.mark.parametrize("annotation", [Point, "Undefined", object, complex.__class__])
def test_description_omits_unknown_type(annotation):
    tools = ToolRegistry(code_mode=True)
    tools.register(create_function(annotation))

    assert get_description(tools) == get_description(ToolRegistry(code_mode=True))


def test_description_has_type_after_format_result():
    def count_rows(rows) -> int:
        return len(rows)

    tools = ToolRegistry(code_mode=True)
    tools.register(create_function(list[Invoice]), name="annotated", format_result=count_rows)
    tools.register(create_function(list[Invoice]), name="unannotated", format_result=lambda rows: len(rows))

    assert get_description(tools).endswith(":\nannotated -> int")


def test_description_limits_size_of_output_schema():
    row = {"type": "object", "properties": {f"field_{index}": {"type": "string"} for index in range(30)}}
    tools = ToolRegistry(code_mode=True)
    tools.register(Tool(name="deep", output_schema={"type": "object", "properties": dict.fromkeys("abc", row)}))
    tools.register(Tool(name="wide", output_schema={"properties": {f"f{index}": row for index in range(500)}}))

    deep_line, wide_line = get_description(tools).splitlines()[-2:]

    assert deep_line == "deep -> {a: dict, b: dict, c: dict}"
    assert len(wide_line) < 850
    assert wide_line.endswith(", ...")


@pytest.mark.parametrize("provider", ["openai", "openai-responses", "anthropic", "gemini", "bedrock", "ollama", "mcp"])
@pytest.mark.parametrize("strict", [False, True])
def test_export_has_run_code_beside_the_tools(tools, provider, strict):
    text = json.dumps(tools.export(provider, strict=strict and provider not in ("ollama", "mcp")))

    assert all(f'"name": "{name}"' in text for name in ("send", "pay", "run_code"))


def test_deferred_tool_is_callable_and_has_its_type_only_in_search(tools):
    tools.register(lambda: None, name="first_deferred", defer_loading=True)
    description = get_description(tools)

    @tools.tool(name="billing.get-invoice", defer_loading=True)
    def get_invoice() -> Page:
        """Get an invoice."""
        return Page({"net": 1.5})

    search = tools.dispatch_calls([ToolCall("1", "search_tools", {"query": "invoice"})]).results[0]

    expected = "Get an invoice.\nIn run_code: billing_get_invoice -> {totals: dict[str, float]}"
    assert get_description(tools) == description
    assert search.value["tools"][0]["description"] == expected
    assert expected in [tool["description"] for tool in tools.to_anthropic() if tool.get("defer_loading")]
    assert run_code(tools, "await billing_get_invoice()").value == {"totals": {"net": 1.5}}
    assert "Use search_tools" in run_code(tools, "await xyzzy()").text


def test_tool_whose_name_is_no_free_identifier_gets_one():
    identifiers = {"a-b": "a_b_", "a_b": "a_b", "import": "import_", "sum": "sum_", "2fa": "tool_2fa", "open": "open"}
    tools = ToolRegistry(code_mode=True)
    for name in identifiers:
        tools.register(Tool(name=name, input_schema={"type": "object"}, execute=lambda _, name=name: name))

    calls = ", ".join(f"await {identifier}()" for identifier in identifiers.values())

    assert run_code(tools, f"[{calls}]").value == list(identifiers)
    assert "a_b_ (for a-b), import_ (for import), sum_ (for sum)" in get_description(tools)


def test_subset_confines_program_and_description(tools, sent):
    subset = tools.subset(["pay"])

    assert "no tool or variable named send" in run_code(subset, "await send(to='a')").text
    assert "send" not in get_description(subset)
    assert "send" in get_description(tools)
    assert sent == []


def test_run_code_is_reserved_only_in_code_mode(tools):
    ToolRegistry().register(lambda: None, name="run_code")
    with pytest.raises(DefinitionError, match="reserved"):
        tools.register(lambda: None, name="run_code")
