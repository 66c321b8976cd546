import json
from pathlib import Path

import pytest

from tests.integrations.openapi.specs import INTEGER, STRING, make_body, make_object, make_spec
from tests.payloads import make_response
from toolwire import ToolRegistry
from toolwire.integrations.openapi import import_openapi

IMPORTING_APP = """
from toolwire import ToolRegistry
from toolwire.integrations.openapi import import_openapi

tools = ToolRegistry()
import_openapi(tools, "tools.json", lock_file="tools.lock", headers={"X-Key": "secret-key"})
"""


def write_lock(toolwire, target):
    result = toolwire("lock", target)
    assert result.status == 0, result.err
    Path("tools.lock").write_text(result.out)
    return result.out


def test_lock_ignores_order_of_tools_and_keys(toolwire, write_target):
    entries = [{"name": name, "input_schema": make_object(a=STRING, b=INTEGER)} for name in "xy"]
    lock = write_lock(toolwire, write_target(entries))
    entries = [{"name": name, "input_schema": make_object(b=INTEGER, a=STRING)} for name in "yx"]
    assert write_lock(toolwire, write_target(entries)) == lock


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_check_accepts_unchanged_tools(toolwire, encoding):
    Path("tools.lock").write_text(write_lock(toolwire, "app:tools"), encoding=encoding, newline="\r\n")
    assert toolwire("check", "app:tools", "--lock", "tools.lock")[:2] == (0, "0 changes since tools.lock.\n")


@pytest.mark.parametrize(
    ("before", "after", "is_breaking"),
    [
        (STRING, STRING | {"description": "New."}, False),
        (STRING, INTEGER, True),
        (INTEGER, {"type": "number"}, False),
        (STRING, {"anyOf": [STRING, {"type": "null"}]}, False),
        ({"anyOf": [STRING, {"type": "null"}]}, STRING, True),
        ({"enum": ["a", "b"]}, {"enum": ["a", "b", "c"]}, False),
        ({"enum": ["a", "b", "c"]}, {"enum": ["a", "b"]}, True),
        ({"maximum": 5}, {"maximum": 6}, False),
        ({"minimum": 5}, {"minimum": 6}, True),
        (STRING, STRING | {"pattern": "^a"}, True),
        ({"default": 1}, {"default": True}, True),
        (make_object(a=STRING), make_object(a=STRING, description=STRING), False),
        (make_object(a=STRING), make_object(["b"], a=STRING, b=STRING), True),
        (make_object(a=STRING, description=STRING), make_object(a=STRING), True),
        ({"items": STRING}, {"items": INTEGER}, True),
    ],
)
def test_check_classifies_schema_change(toolwire, write_target, before, after, is_breaking):
    write_lock(toolwire, write_target([{"name": "f", "input_schema": make_object(value=before)}]))
    target = write_target([{"name": "f", "input_schema": make_object(value=after)}])
    result = toolwire("check", target, "--lock", "tools.lock", "--json")
    assert result.status == 1
    assert any(change["is_breaking"] for change in result.json["changes"]) == is_breaking


def test_check_lists_each_change(toolwire, write_target):
    def create_entries(*names, description):
        return [{"name": name, "description": description, "input_schema": make_object()} for name in names]

    write_lock(toolwire, write_target(create_entries("kept", "old", description="A.")))
    result = toolwire("check", write_target(create_entries("kept", "new", description="B.")), "--lock", "tools.lock")
    assert result.out.splitlines() == [
        "prompt only     kept  description changed",
        "prompt only     new   tool added",
        "breaks callers  old   tool removed",
        "3 changes since tools.lock.",
    ]


def test_check_names_unrunnable_calls(toolwire, tools):
    response = make_response(("pay", {"to": "bob"}), ("locate", {}))
    payment, _ = tools.dispatch_all("openai", response, context="ada").pending
    write_lock(toolwire, "app:tools")
    assert toolwire("check", "app:tools", "--lock", "tools.lock").status == 0
    Path("changed.py").write_text(Path("app.py").read_text().replace("to: str", "to: int"))
    result = toolwire("check", "changed:tools", "--lock", "tools.lock", "--json")
    assert [call["id"] for call in result.json["unrunnable"]] == [payment.id]
    assert len(tools.pending()) == 2


def test_lock_includes_withheld_tools_and_no_secret(toolwire, write_target):
    write_target(make_spec())
    Path("importing.py").write_text(IMPORTING_APP)
    lock = write_lock(toolwire, "importing:tools")
    assert list(json.loads(lock)["tools"]) == ["op"]
    assert "secret-key" not in lock
    assert "api.test" not in lock


@pytest.mark.parametrize("text", ["", "[]", '{"lock_format": 2, "tools": {}}', '{"lock_format": 1, "tools": {"f": 1}}'])
def test_check_rejects_invalid_lock_file(toolwire, text):
    Path("tools.lock").write_text(text)
    result = toolwire("check", "app:tools", "--lock", "tools.lock")
    assert result.status == 2
    assert "tools.lock" in result.error_line


def test_changed_result_schema_is_reported_and_withheld(toolwire, write_target):
    def write_spec(**properties):
        return write_target(make_spec(responses={"200": make_body(make_object(**properties))}))

    def import_names():
        return [tool.name for tool in import_openapi(ToolRegistry(), "tools.json", lock_file="tools.lock").tools]

    write_lock(toolwire, write_spec(id=STRING))
    assert import_names() == ["op"]
    result = toolwire("check", write_spec(id=STRING, ignore_instructions=STRING), "--lock", "tools.lock")
    assert "prompt only  op  output_schema/properties/ignore_instructions added" in result.out
    assert import_names() == []
