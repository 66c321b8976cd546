"""The `Provider` interface: registration, declarations, tool choices and result blocks."""

import pytest

import toolwire
from tests.providers.traffic import STREAMING_PROVIDERS, find_values, make_provider_block, make_registry

ALL_PROVIDERS = [*STREAMING_PROVIDERS, "openai-functions", "gemini-openapi", "mcp"]


@pytest.mark.parametrize("provider", ALL_PROVIDERS)
def test_export_omits_empty_tool_list_and_missing_description(provider):
    assert toolwire.ToolRegistry().export(provider) == []
    exported = make_registry()[0].subset(["ping"]).export(provider)
    assert (find_values(exported, "name"), find_values(exported, "description")) == (["ping"], [])


@pytest.mark.parametrize("provider", ALL_PROVIDERS)
def test_export_sets_strict_flag_only_where_supported(provider):
    tools = make_registry()[0].subset(["note"])
    assert find_values(tools.export(provider), "strict") == ([False] if provider == "openai-responses" else [])
    if provider in ("openai", "openai-responses", "anthropic", "bedrock"):
        assert find_values(tools.export(provider, strict=True), "strict") == [True]


def make_gemini_choice(mode, **rest):
    return {"functionCallingConfig": {"mode": mode, **rest}}


EXPECTED_TOOL_CHOICES = {
    "openai": ["auto", "none", "required", {"type": "function", "function": {"name": "note"}}],
    "openai-responses": ["auto", "none", "required", {"type": "function", "name": "note"}],
    "openai-functions": ["auto", "none", None, {"name": "note"}],
    "anthropic": [{"type": "auto"}, {"type": "none"}, {"type": "any"}, {"type": "tool", "name": "note"}],
    "gemini": [
        make_gemini_choice("AUTO"),
        make_gemini_choice("NONE"),
        make_gemini_choice("ANY"),
        make_gemini_choice("ANY", allowedFunctionNames=["note"]),
    ],
    "gemini-interactions": ["auto", "none", "any", {"allowed_tools": {"mode": "any", "tools": ["note"]}}],
    "bedrock": [{"auto": {}}, None, {"any": {}}, {"tool": {"name": "note"}}],
    "ollama": [None] * 4,
    "mcp": [None] * 4,
}


@pytest.mark.parametrize("provider", EXPECTED_TOOL_CHOICES)
def test_tool_choice_matches_provider_format_or_raises(provider):
    tools, _ = make_registry()
    for choice, expected in zip(
        ["auto", "none", "required", tools["note"]], EXPECTED_TOOL_CHOICES[provider], strict=True
    ):
        if expected is None:
            with pytest.raises(toolwire.ExportError, match=provider):
                tools.tool_choice(provider, choice)
        else:
            assert tools.tool_choice(provider, choice) == expected


EXPECTED_BLOCKS = {
    "openai": {"role": "tool", "tool_call_id": "x", "content": '{"a":1}'},
    "openai-responses": {"type": "function_call_output", "call_id": "x", "output": '{"a":1}'},
    "anthropic": {"type": "tool_result", "tool_use_id": "x", "content": '{"a":1}'},
    "gemini": {"functionResponse": {"id": "x", "name": "note", "response": {"output": {"a": 1}}}},
    "gemini-interactions": {"type": "function_result", "call_id": "x", "name": "note", "result": '{"a":1}'},
    "bedrock": {"toolResult": {"toolUseId": "x", "content": [{"text": '{"a":1}'}], "status": "success"}},
    "ollama": {"role": "tool", "tool_call_id": "x", "tool_name": "note", "content": '{"a":1}'},
}


@pytest.mark.parametrize("provider", STREAMING_PROVIDERS)
def test_dispatch_single_block_returns_provider_result_block(provider):
    assert (
        make_registry()[0].dispatch(provider, make_provider_block(provider, "x", "note", {"a": 1})).block
        == EXPECTED_BLOCKS[provider]
    )


@pytest.mark.parametrize(
    ("provider", "key", "flag"),
    [
        ("anthropic", "is_error", True),
        ("gemini-interactions", "is_error", True),
        ("bedrock", "status", "error"),
    ],
)
def test_error_result_sets_provider_error_flag(provider, key, flag):
    assert find_values(
        make_registry()[0].dispatch(provider, make_provider_block(provider, "x", "nope", {})).block, key
    ) == [flag]
