import json
import os
import subprocess
import sys

import pytest

import toolwire
from tests.payloads import make_call_block
from toolwire import DefinitionError, ExportError, NotRunnable, Tool, ToolDisplay, ToolRegistry, UnknownTool

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture
def tools():
    tools = ToolRegistry()

    @tools.tool
    def search(city: str, limit: int = 5) -> str:
        """Search."""
        return city

    @tools.tool.approval(label="Booking", approval_description="This charges your card.")
    def book(flight: str):
        """Book."""

    tools.tool.approval(name="refund", description="Refund.", input_schema=CITY, execute=lambda arguments: arguments)
    tools.tool.client(name="go", description="Go.", input_schema=CITY)

    @tools.tool.interactive(label="Pick one")
    def pick(options: list[str]) -> str:
        raise NotImplementedError

    return tools


def test_registry_iterates_in_registration_order(tools):
    assert [tool.name for tool in tools] == ["search", "book", "refund", "go", "pick"]
    assert (len(tools), "book" in tools, "nope" in tools) == (5, True, False)
    with pytest.raises(UnknownTool, match="Did you mean 'search'"):
        tools["serch"]
    tools.unregister("book")
    assert [entry["name"] for entry in tools.to_anthropic()] == ["search", "refund", "go", "pick"]
    tools.clear()
    assert tools.to_anthropic() == []


def test_register_duplicate_name_requires_replace(tools):
    assert tools.dispatch("openai", make_call_block("search", {"city": "a"})).text == "a"
    before = tools.to_openai()
    other = Tool(name="search", description="Other.", input_schema=CITY, execute=lambda _: "other")
    with pytest.raises(DefinitionError, match="replace=True"):
        tools.register(other)
    tools.register(other, replace=True)
    assert tools.dispatch("openai", make_call_block("search", {"city": "a"})).text == "other"
    assert tools.to_openai() != before


def test_registry_reports_tool_kinds_and_displays(tools):
    assert [tools.get_tool_kind(name) for name in ("search", "book", "go", "pick", "nope")] == [
        *("server", "approval", "client", "interactive", None)
    ]
    assert [tools.get_tool_display(name) for name in ("search", "book", "refund", "pick", "nope")] == [
        ToolDisplay("search"),
        ToolDisplay("Booking", "This charges your card."),
        ToolDisplay("refund", "Refund."),
        ToolDisplay("Pick one"),
        ToolDisplay("nope"),
    ]
    assert tools.get_interactive_tool_names() == ["pick"]
    assert [tool.needs_approval for tool in tools] == [False, True, True, False, False]
    assert tools["pick"].output_schema == {"type": "string"}


def test_from_manifest_registry_exports_and_validates_but_cannot_execute(tools):
    copy = ToolRegistry.from_manifest(json.loads(json.dumps(tools.manifest())))
    assert copy.manifest() == tools.manifest()
    assert copy.export("openai", strict=True) == tools.export("openai", strict=True)
    assert copy.dispatch("openai", make_call_block("search", {"city": []})).status == "error"
    with pytest.raises(NotRunnable):
        copy.dispatch("openai", make_call_block("search", {"city": "a"}))
    with pytest.raises(NotRunnable):
        copy.call("search", {"city": "a"})


def test_from_manifest_entry_needs_only_name_kind_and_display():
    entry = {"name": "book", "kind": "approval", "display": {"label": "Booking", "description": "Sure?"}}
    assert ToolRegistry.from_manifest([entry]).get_tool_display("book") == ToolDisplay("Booking", "Sure?")
    with pytest.raises(DefinitionError, match="entry 1"):
        ToolRegistry.from_manifest([entry, "book"])


def test_subset_hides_other_tools_and_shares_store(tools):
    subset = tools.subset(["book", "go"])
    assert [entry["name"] for entry in subset.to_anthropic()] == ["book", "go"]
    assert "search" not in subset.dispatch("openai", make_call_block("serch", {})).text
    assert subset.dispatch("openai", make_call_block("search", {"city": "a"})).status == "error"
    assert [subset.dispatch("openai", make_call_block("book", {"flight": "a"})).pending] == tools.pending()
    assert subset.bus is tools.bus
    assert [tool.name for tool in tools.subset(lambda tool: tool.needs_approval)] == ["book", "refund"]
    with pytest.raises(UnknownTool):
        tools.subset(["nope"])


def test_export_mutation_does_not_affect_next_export(tools):
    first = tools.to_openai()
    original_json = json.dumps(first)
    first[0]["function"]["parameters"]["properties"].clear()
    assert json.dumps(tools.to_openai()) == original_json


def test_export_over_max_tools_includes_all_and_warns(tools, caplog):
    assert tools.export("openai", dialect={"max_tools": 2}) == tools.export("openai", dialect={})
    assert "max_tools" in caplog.text


def test_tool_choice_accepts_tool_and_rejects_tool_name(tools):
    assert tools.tool_choice("anthropic", tools["book"]) == {"type": "tool", "name": "book"}
    with pytest.raises(ExportError, match="a Tool such as"):
        tools.tool_choice("anthropic", "book")


def test_default_registry_registers_decorated_function():
    @toolwire.tool
    def echo_number(n: int) -> int:
        return n

    assert toolwire.registry.call("echo_number", {"n": 1}) == echo_number(1)
    toolwire.registry.unregister("echo_number")


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout


def test_export_is_identical_across_hash_seeds():
    code = """
import json, toolwire, pydantic, msgspec
class It(msgspec.Struct):
    tags: frozenset[str] = frozenset("abcdefg")
class Filter(pydantic.BaseModel):
    tags: set[str] = set("abcdefg")
@toolwire.tool(name="crm.find")
def find(where: Filter = Filter(), kinds: dict[str, frozenset[str]] = {"a": frozenset("abcdefg")}, it: It = It()): ...
print(json.dumps([toolwire.registry.export(it, strict=True) for it in ("openai", "anthropic", "gemini-openapi")]))
"""
    assert run_python(code, PYTHONHASHSEED="1") == run_python(code, PYTHONHASHSEED="2")


def test_import_toolwire_loads_no_optional_dependency():
    loaded = set(run_python("import sys, toolwire; print(*sys.modules)").split())
    optional = {"pydantic", "jsonschema_rs", "asyncio", "sqlalchemy", "mcp", "starlette", "openai", "opentelemetry"}
    assert not loaded & optional
