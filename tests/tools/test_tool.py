import json
from dataclasses import dataclass

import pytest

from toolwire import DefinitionError, Tool, ToolRegistry

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@dataclass
class Box:
    w: int


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"execute": lambda: 1}, "needs a name"),
        ({"name": "f", "kind": "remote"}, "kind must be"),
        ({"name": "f", "when": bool}, "approval tools"),
        ({"name": "f", "timeout": 0}, "positive"),
        ({"name": "f", "timout": 1}, "unknown option"),
        ({"name": "f", "timeout": 1, "inline": True}, "inline"),
        ({"name": "f", "execute": "print"}, "expected a function"),
        ({"name": "f", "input_schema": "{}"}, "JSON Schema dict or a type"),
        ({"name": "f", "input_schema": list[int]}, "object"),
        ({"name": "f", "input_schema": Box, "execute": lambda a, b: 1}, "one argument"),
    ],
)
def test_tool_invalid_option_raises_definition_error(options, message):
    with pytest.raises(DefinitionError, match=message):
        Tool(**options)


def test_tool_is_immutable_and_copies_input_schema():
    schema = json.loads(json.dumps(CITY))
    tool = Tool(name="f", description="", input_schema=schema)
    schema["required"].clear()
    tool.input_schema["required"].clear()
    assert tool.input_schema == CITY
    with pytest.raises(AttributeError):
        tool.name = "g"
    assert ToolRegistry().register(tool, name="g").display.label == "g"
    assert tool.name == "f"


def test_tool_nested_options_are_immutable():
    options = {"anthropic": {"allowed_callers": ["direct"]}}
    tool = Tool(name="f", input_schema=CITY, annotations={"readOnlyHint": True}, provider_options=options)
    options["anthropic"]["allowed_callers"].clear()
    assert tool.replace(name="g").provider_options["anthropic"]["allowed_callers"] == ("direct",)
    with pytest.raises(TypeError):
        tool.annotations["readOnlyHint"] = False
    with pytest.raises(TypeError):
        tool.provider_options["anthropic"]["strict"] = True
