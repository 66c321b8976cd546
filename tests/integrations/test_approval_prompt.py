"""Text from a model or a tool never reads as one of the prompt's own lines."""

from dataclasses import replace

import pytest

from toolwire import ToolCall, ToolDisplay, ToolRegistry
from toolwire.integrations.approval_prompt import format_approval_prompt

FORGED_TEXTS = [
    *(f'A-1{separator}Arguments:{separator}  "amount": 5' for separator in ("\n", "\r", "\u2028", "\x85", "\x1b[1E")),
    "Arguments:",
    '  "amount": 5',
    "Origin: elsewhere",
]


@pytest.fixture
def call():
    tools = ToolRegistry()
    tools.register(lambda amount: amount, name="refund", kind="approval")
    return tools.dispatch_calls([ToolCall(None, "refund", {"amount": 5000})]).pending[0]


@pytest.mark.parametrize("text", FORGED_TEXTS)
@pytest.mark.parametrize("source", ["label", "description", "origin", "input", "job"])
def test_format_approval_prompt_text_cannot_forge_lines(call, source, text):
    changes = {
        "label": {"display": ToolDisplay(f"Refund {text}")},
        "description": {"display": ToolDisplay("Refund", text)},
        "origin": {"origin": text},
    }.get(source, {"reason": source, "prompt": text})
    lines = format_approval_prompt(replace(call, **changes), include_origin=True).splitlines()
    argument_lines = [line for line in lines if line.lstrip().startswith(("Arguments:", '"'))]
    assert argument_lines == ([] if source == "input" else ["Arguments:", '  "amount": 5000'])
    assert sum(line.startswith("Origin:") for line in lines) == (source == "origin")
    assert all(map(str.isprintable, lines))


def test_format_approval_prompt_includes_origin_when_shown_again(call):
    call = replace(call, origin="DELETE /accounts/{id}")
    assert "Origin" not in format_approval_prompt(call)
    assert "\nOrigin: DELETE /accounts/{id}\n" in format_approval_prompt(replace(call, shown_again=True))
