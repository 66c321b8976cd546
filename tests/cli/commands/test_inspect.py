"""`list`, `export` and `check`, on modules and on JSON files."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.corpus import load_records, needs_corpus
from toolwire.providers import PROVIDERS

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Météo, 天気", "input_schema": SCHEMA}
MCP = {"name": "weather", "description": "Météo, 天気", "inputSchema": SCHEMA}
FUNCTION = {"name": "weather", "description": "Météo, 天気", "parameters": SCHEMA}


@pytest.mark.parametrize("target", ["app:tools", "app", "app.py", "./app.py:tools"])
def test_list_prints_table_for_each_target_form(toolwire, target):
    assert toolwire("list", target).out.splitlines() == [
        "Tool       Kind      Description",
        "forecast   server    Get the forecast for a café.",
        "misbehave  server",
        "pay        approval",
        "locate     client",
    ]


def test_list_file_in_package_supports_relative_imports(toolwire, working_directory):
    (working_directory / "src/shop").mkdir(parents=True)
    (working_directory / "src/shop/__init__.py").write_text("")
    (working_directory / "app.py").rename(working_directory / "src/shop/app.py")
    (working_directory / "src/shop/main.py").write_text("from .app import tools")
    assert "forecast" in toolwire("list", "src/shop/main.py:tools").out


def test_list_json_manifest_round_trips(toolwire, write_target):
    manifest = toolwire("list", "app:tools", "--json").json
    assert toolwire("list", write_target(manifest), "--json").json == manifest


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("strict", [(), ("--strict",)])
def test_export_matches_library_and_round_trips(toolwire, write_target, provider, strict):
    exported = toolwire("export", "app:tools", "--to", provider, *strict).json
    assert exported == __import__("app").tools.export(provider, strict=bool(strict))
    converted = toolwire("export", write_target(exported), "--to", "anthropic")
    assert (converted.status, converted.err) == (0, "")
    assert [entry["name"] for entry in converted.json] == ["forecast", "misbehave", "pay", "locate"]
    properties = converted.json[0]["input_schema"]["properties"]
    assert (list(properties), properties["city"]) == (["city", "day", "hours", "tags"], {"type": "string"})


UPPER = {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}, "required": ["city"]}


@pytest.mark.parametrize(
    "data",
    [
        WEATHER,
        {"tools": [MCP], "nextCursor": None},
        {"tools": MCP},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP]}},
        {"model": "m", "messages": [], "tools": [{"type": "function", "function": FUNCTION}]},
        {"custom_id": "1", "body": {"functions": [FUNCTION]}},
        [WEATHER | {"type": "custom", "cache_control": {"type": "ephemeral"}}],
        {"toolConfig": {"tools": [{"toolSpec": MCP | {"inputSchema": {"json": SCHEMA}}}]}},
        {"toolConfig": {}, "tools": [{"functionDeclarations": [FUNCTION | {"parameters": UPPER}]}]},
        {"config": {"tools": [{"function_declarations": [FUNCTION | {"response": None}], "google_search": None}]}},
    ],
)
def test_export_accepts_each_tool_list_format(toolwire, write_target, data):
    completed = toolwire("export", write_target(data), "--to", "anthropic")
    assert (completed.status, completed.json, completed.err) == (0, [WEATHER], "")


@pytest.mark.parametrize("dump", [{}, {"by_alias": True, "exclude_none": True}])
def test_export_gemini_schema_keeps_constraints(toolwire, write_target, dump):
    from google.genai import types

    either = types.Schema(any_of=[types.Schema(type="STRING", max_length=3), types.Schema(type="INTEGER")])
    items = types.Schema(type="ARRAY", items=either, min_items=1)
    parameters = types.Schema(type="OBJECT", properties={"min_items": types.Schema(ref="#/defs/L")}, defs={"L": items})
    tool = types.Tool(function_declarations=[types.FunctionDeclaration(name="f", parameters=parameters)])
    (exported,) = toolwire("export", write_target([tool.model_dump(mode="json", **dump)]), "--to", "anthropic").json
    either = {"anyOf": [{"type": "string", "maxLength": 3}, {"type": "integer"}]}
    assert exported["input_schema"]["properties"] == {"min_items": {"$ref": "#/$defs/L"}}
    assert exported["input_schema"]["$defs"] == {"L": {"type": "array", "items": either, "minItems": 1}}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_export_decodes_each_file_encoding(toolwire, write_target, encoding):
    text = json.dumps([MCP], indent=4, ensure_ascii=False).replace("\n", "\r\n")
    assert toolwire("export", write_target(text.encode(encoding)), "--to", "anthropic").json == [WEATHER]


def test_export_reads_stdin(toolwire):
    assert toolwire("export", "-", "--to", "anthropic", stdin=json.dumps([MCP])).json == [WEATHER]


@pytest.mark.parametrize(
    ("entry", "expected_message", "status"),
    [
        ({"type": "web_search_20250305", "name": "search"}, "search (web_search_20250305): not a function", 0),
        ({"type": "custom", "custom": {"name": "sql"}}, "sql (custom): not a function", 0),
        ({"functionDeclarations": [], "googleSearch": {}}, "googleSearch: not a function", 0),
        ({"cachePoint": {"type": "default"}}, "cachePoint: not a function", 0),
        ("text", "entry 1: expected an object", 1),
        ({"type": "function", "function": {"parameters": SCHEMA}}, "entry 1: a tool needs a name", 1),
        ({"name": "f", "params": SCHEMA}, "not 'params'", 1),
        ({"name": "f", "parameters": {"type": "strnig"}}, "f: at #/type", 1),
        (WEATHER, "weather: an earlier tool has the same name", 1),
    ],
)
def test_export_reports_each_skipped_entry(toolwire, write_target, entry, expected_message, status):
    completed = toolwire("export", write_target([entry, WEATHER]), "--to", "anthropic")
    assert (completed.status, completed.json) == (status, [WEATHER])
    assert expected_message in completed.err
    report = toolwire("check", "tools.json", "--json")
    assert (report.status, len(report.json["skipped"])) == (status, 1)


KEYS = "name type function toolSpec json parameters inputSchema description kind display label title annotations"
KEYS += " functionDeclarations outputSchema expires_in editable"
VALUES = st.sampled_from([None, True, 1, "", "f", "function", "approval", SCHEMA])
FIELDS = st.recursive(
    VALUES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner)
)


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from(KEYS.split()), FIELDS, max_size=3))
def test_export_malformed_entry_does_not_block_others(toolwire, write_target, fields):
    assert toolwire("export", write_target([WEATHER, {"name": "f"} | fields]), "--to", "anthropic").json[0] == WEATHER


def test_check_prints_grid_findings_and_sizes(toolwire):
    completed = toolwire(
        "check", "app:tools", "--strict", "--to", "openai,anthropic", "--only", "fore*", "--only", "mis*"
    )
    assert completed.status == 0
    grid = ["           openai", "           |   anthropic", "forecast   R   RL", "misbehave  .   ."]
    assert completed.out.splitlines()[:4] == grid
    assert "  L  hours: " in completed.out
    assert completed.out.splitlines()[-3].split() == ["2", "tools", "size", "unchanged", "rewritten", "local", "only"]


def test_check_json_report_and_fail_on_exit_codes(toolwire):
    check = ("check", "app:tools", "--to", "anthropic", "--strict", "--json")
    (report,) = toolwire(*check).json["providers"]
    exported = toolwire("export", "app:tools", "--to", "anthropic", "--strict").json
    assert report["bytes"] == len(json.dumps(exported, separators=(",", ":"), ensure_ascii=False).encode())
    assert ("forecast", "#/properties/hours", "local") in [
        (f["tool"], f["path"], f["kind"]) for f in report["findings"]
    ]
    assert [toolwire(*check, "--fail-on", kind).status for kind in ("not_strict", "local", "any")] == [0, 1, 1]


def test_export_and_check_report_tool_limit(toolwire, write_target):
    target = write_target([WEATHER | {"name": f"t{number}"} for number in range(129)])
    exported = toolwire("export", target, "--to", "openai")
    assert (exported.status, len(exported.json)) == (0, 129)
    assert "at most 128 tools in a request, not 129. Keep fewer with --only" in exported.err
    assert toolwire("check", target, "--to", "openai", "--dialect", '{"max_tools": null}').status == 0
    checked = toolwire("check", target, "--to", "openai")
    assert (checked.status, "128" in checked.error_line, "not shown: 129 tools" in checked.out) == (1, True, True)


@pytest.mark.parametrize("command", [["list"], ["list", "--json"], ["check"], ["export", "--to", "mcp"]])
def test_output_escapes_control_characters_from_file(toolwire, write_target, command):
    hostile_text = "a\x1b[2J\x9b\r\u202e\x7f\ntoolwire: fine"
    schema = {"type": "object", "properties": {hostile_text: {"type": "str"}}}
    completed = toolwire(
        *command,
        write_target(
            [{"name": hostile_text, "description": hostile_text, "parameters": schema}, {"type": hostile_text}]
        ),
    )
    assert r"\u001b" in completed.out
    assert r"\u001b" in completed.err
    assert all(
        line.isprintable() and not line.startswith("toolwire: fine")
        for line in (completed.out + completed.err).split("\n")
    )


@needs_corpus
def test_output_for_corpus_tools_fits_terminal_width(toolwire, write_target):
    target = write_target(
        [{key: line[key] for key in ("name", "description", "input_schema")} for line in load_records("tools")[::12]]
    )
    for command in ("list", "check"):
        output = toolwire(command, target).out.splitlines()
        assert len(output) > 100
        assert max(map(len, output)) <= 80


@needs_corpus
def test_list_corpus_requests_loses_no_tool(toolwire, write_target):
    for tools in {json.dumps(line["tools"]) for line in load_records("wire") if line["tools"]}:
        completed = toolwire("list", write_target(tools.encode()), "--json")
        assert completed.status == 0 or "not 'arguments'" in completed.err  # one client library misnames the schema
        assert len(completed.json) + completed.err.count("skipped") >= len(json.loads(tools))
