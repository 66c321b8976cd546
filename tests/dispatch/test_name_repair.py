import pytest

from tests.dispatch.sample_tools import TOOLS
from tests.payloads import make_response
from tests.providers import traffic
from toolwire import testing


def test_unknown_tool_name_suggests_closest_match_and_other_calls_run():
    turn = TOOLS.dispatch_all("openai", make_response(("Typed", {}), ("zzz\n" * 10_000, {}), ("ping", {})))
    assert [result.status for result in turn.results] == ["error", "error", "ok"]
    assert "Did you mean 'typed'?" in turn.results[0].text
    assert "\n" not in turn.results[1].text
    assert len(turn.results[1].text) < 200


@pytest.mark.parametrize(
    "name",
    [
        *[" note\n", '"note"', "note()", "note</arg_value>", "<tool_call>note", "[TOOL_CALLS]note", "<function=note>"],
        *["functions.note", "functions.note:0", "default_api:note", "assistant<|channel|>commentary to=functions.note"],
        *["note<|constrain|>json", "note<|channel|>commentaryjson"],
    ],
)
def test_tool_name_with_chat_template_tokens_is_repaired(name):
    assert (
        traffic.make_registry()[0].dispatch_all("openai", testing.response("openai", (name, {}))).results[0].status
        == "ok"
    )


@pytest.mark.parametrize(
    "name",
    [
        "crm.note",
        "note.delete",
        "note ping",
        "note(a=1)",
        "note<|call|>ping",
        "no<|x|>te",
        "note to json",
        "final note",
        "note<json>",
        "note:2",
        "!note",
        "note\u2717",
    ],
)
def test_ambiguous_tool_name_is_unknown(name):
    tools, ran = traffic.make_registry()
    assert "no tool named" in tools.dispatch_all("openai", testing.response("openai", (name, {}))).results[0].text
    assert ran == []
