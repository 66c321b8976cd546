"""Registering a custom wire format."""

import pytest
from pydantic import BaseModel

from tests.providers.traffic import consume_stream, find_values, make_registry
from toolwire import ProviderError, register_provider, testing
from toolwire.providers import Chat, ParsedResponse, Provider, function_fields, tool_call, unregister_provider


class Acme(Provider):
    def declare_one(self, tool):
        return function_fields(tool, "schema")

    def is_call(self, block):
        return "invoke" in block

    def to_call(self, block):
        return tool_call(block.get("ref"), block["invoke"], block.get("with"))

    def read(self, response):
        if not isinstance(response, dict) or "actions" not in response:
            return None
        return ParsedResponse(response["actions"], self.calls_in(response["actions"]), "", self.ending(response["end"]))

    def replay(self, content, calls, stop):
        return [{"actions": content}]

    def write_block(self, result):
        return {"ref": result.call.id, "out": result.text}


class Narrow(Chat):
    dialect = Chat.dialect._replace(inline_refs=True)


@pytest.fixture(autouse=True)
def register_custom_providers():
    register_provider(Acme("acme"))
    register_provider(Narrow("narrow"))
    yield
    unregister_provider("acme")
    unregister_provider("narrow")


def test_register_provider_custom_format_exports_and_dispatches():
    tools, ran = make_registry()
    actions = [{"ref": "r", "invoke": "note", "with": {"a": 1}}]
    assert [declared["name"] for declared in tools.export("acme")] == ["note", "ping"]
    turn = tools.dispatch_all("acme", {"actions": actions, "end": "stop"})
    assert turn.messages == [{"actions": actions}, {"ref": "r", "out": '{"a":1}'}]
    assert (tools.dispatch_all("acme", {"actions": actions, "end": "length"}).stop, ran) == ("cut_off", [(1, "ALL")])


def test_register_provider_subclass_overrides_dialect_and_inherits_streaming():
    tools, _ = make_registry()

    class Location(BaseModel):
        city: str

    @tools.tool
    def travel(start: Location, end: Location): ...

    assert find_values(tools.export("openai"), "$ref")
    assert not find_values(tools.export("narrow"), "$ref")
    stream, _ = consume_stream("narrow", testing.stream("narrow", ("ping", {})))
    assert tools.dispatch_all("narrow", stream).results[0].value == "pong"


def test_register_provider_duplicate_name_or_class_raises():
    with pytest.raises(ProviderError, match="already registered"):
        register_provider(Acme("openai"))
    with pytest.raises(ProviderError, match="instance"):
        register_provider(Acme)
