"""`convert_history`, checked by `history_rules` and by the SDKs' request types."""

import copy
import itertools
import json

import pytest

from tests.corpus import needs_corpus
from tests.providers.clients import make_user_message
from tests.providers.helpers import PDF, PNG, dispatch_returning, parametrize_provider
from tests.providers.history.sdk_types import assert_loads_in_sdk
from tests.providers.history_rules import assert_valid_history
from tests.providers.recordings import APIS, load_payload, load_recordings, make_echo_registry
from tests.providers.traffic import (
    SDK_OBJECT_PROVIDERS,
    STREAMING_PROVIDERS,
    find_values,
    make_provider_response,
    make_registry,
    to_sdk_object,
)
from toolwire import Approve, ProviderError, ToolRegistry, convert_history, parse, testing

PAIRS = list(itertools.permutations(STREAMING_PROVIDERS, 2))
TOOLS = make_registry()[0]


def convert(messages, source, target, **options):
    before = copy.deepcopy(messages)
    converted = convert_history(messages, source=source, target=target, **options)
    assert messages == before
    if target != "openai-functions":
        assert_valid_history(target, converted.messages)
    assert_loads_in_sdk(target, converted.messages)
    return converted


def list_calls(provider, history):
    if provider in ("openai-responses", "gemini-interactions"):
        responses = [[item] for item in history if item.get("type") == "function_call"]
    else:
        responses = [message for message in history if message["role"] in ("assistant", "model")]
    return [(call.name, call.arguments or {}) for response in responses for call in parse(provider, response)]


def list_results(provider, history):
    """Return the text of each result, with JSON in a canonical form."""
    texts = []
    for message in history:
        blocks = message.get("parts") or message.get("content")
        for block in [message, *(blocks if isinstance(blocks, list) else [])]:
            if block.get("role") == "tool" or block.get("type") == "tool_result":
                value = block["content"]
            elif block.get("type") in ("function_call_output", "function_result"):
                value = block.get("output", block.get("result"))
            elif "toolResult" in block and message["role"] == "user":
                value = block["toolResult"]["content"]
            elif body := block.get("functionResponse") or block.get("function_response"):
                response = body["response"]
                value = (
                    json.dumps(response)
                    if set(response) not in ({"output"}, {"error"})
                    else next(iter(response.values()))
                )
                value = value if isinstance(value, str) else json.dumps(value)
            else:
                continue
            if isinstance(value, list):
                value = "\n".join(
                    json.dumps(part["json"]) if "json" in part else part.get("text", "") for part in value
                )
            texts.append(to_canonical_text(value))
    return texts


def to_canonical_text(text):
    try:
        return json.dumps(json.loads(text))
    except ValueError:
        return text


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_convert_history_equals_native_turn_and_omits_reasoning(source, target):
    def make_history(provider, **options):
        calls = [("x", "note", {"a": 1}), ("y", "note", {"a": "many"}), ("z", "ping", {})]
        turn = TOOLS.dispatch_all(provider, make_provider_response(provider, *calls, text="On it.", **options))
        return [make_user_message(provider), *turn.messages]

    converted = convert(make_history(source, thinking="Private."), source, target)
    expected = make_history(target)
    assert list_calls(target, converted.messages) == list_calls(target, expected)
    assert list_results(target, converted.messages) == list_results(target, expected)
    assert "Hi" in find_values(converted.messages[0], "content", "text")
    assert "On it." in str(converted.messages)
    assert "Private." not in str(converted.messages)
    assert [omission.index for omission in converted.omitted] == ([1, 1] if source == "gemini" else [1])
    assert source != "gemini" or list(converted.omitted[1].value) == ["thoughtSignature"]
    if not {source, target} & {"openai", "openai-responses", "ollama"}:
        flags = ("is_error", "status", "error")
        assert find_values(converted.messages, *flags) == find_values(expected, *flags)


@needs_corpus
@pytest.mark.parametrize("api", APIS)
def test_convert_history_recorded_histories_keep_calls_and_results_there_and_back(api):
    source, records = load_recordings(api, "wire", "wire_odd")
    turns = [make_echo_registry(record).dispatch_all(source, load_payload(source, record)) for record in records]
    histories = [turn.messages for turn in turns if turn.results]
    histories += [record["next_request"] for record in records if "next_request" in (record["confirmed_by"] or [])]
    for messages, target in itertools.product(histories, [*STREAMING_PROVIDERS, "openai-functions"]):
        history = [make_user_message(source), *messages]
        has_document = "document" in find_values(messages, "type")  # Some targets move it to a user message.
        if target == source:
            continue
        there = convert(history, source, target).messages
        back = convert(there, target, source).messages
        # Without `tools`, a native search becomes a function call, and a namespace becomes a part of the name.
        if "tool_search_call" in str(history) or find_values(history, "namespace"):
            assert set(list_results(source, history)) <= set(list_results(source, back))
        else:
            assert list_calls(source, back) == list_calls(source, history)
            assert has_document or sorted(list_results(source, back)) == sorted(list_results(source, history))


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_convert_history_carries_result_files_or_lists_them(source, target):
    turn = dispatch_returning(source, ["Chart", PNG, PDF], make_provider_response(source, ("x", "get", {})))
    converted = convert([make_user_message(source), *turn.messages], source, target)
    text = str(converted.messages)
    assert PNG.base64 in text or str(PNG.data) in text
    if target == "ollama":
        assert [omission.value.data for omission in converted.omitted] == [PDF.data]
        assert "left out" in text
    elif source != "ollama":
        assert PDF.base64 in text or str(PDF.data) in text
        assert converted.omitted == []


@parametrize_provider
def test_convert_history_carries_system_text_and_user_files_there_and_back(provider):
    image = {"type": "image_url", "image_url": {"url": PNG.data_url}}
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "What is this?"}, image]},
        {"role": "assistant", "content": "A chart."},
    ]
    there = convert(history, "openai", provider)
    assert (there.system is None) == (provider in ("openai", "openai-responses", "ollama"))
    back = convert(there.messages, provider, "openai", system=there.system)
    assert (back.messages, there.omitted, back.omitted) == (history, [], [])


@parametrize_provider
def test_convert_history_link_is_carried_or_listed_and_file_id_is_listed(provider):
    url = "https://example.com/a.png"
    uploaded = {"type": "image", "source": {"type": "file", "file_id": "file_1"}}
    content = [{"type": "image", "source": {"type": "url", "url": url}}, uploaded]
    converted = convert([{"role": "user", "content": content}], "anthropic", provider)
    assert url in str(converted.messages)
    expected = {"anthropic": [], "bedrock": [url, uploaded], "ollama": [url, uploaded]}.get(provider, [uploaded])
    assert [omission.value for omission in converted.omitted] == expected


@pytest.mark.parametrize("provider", SDK_OBJECT_PROVIDERS)
def test_convert_history_accepts_sdk_objects(provider):
    response = make_provider_response(provider, ("x", "note", {"a": 1}), text="On it.")
    sdk_response = to_sdk_object(provider, response)
    assistant_messages = {
        "openai": lambda: [sdk_response.choices[0].message],
        "openai-responses": lambda: sdk_response.output,
        "anthropic": lambda: [{"role": "assistant", "content": sdk_response.content}],
        "gemini": lambda: [sdk_response.candidates[0].content],
        "gemini-interactions": lambda: sdk_response.steps,
        "ollama": lambda: [sdk_response.message],
    }[provider]()
    results = TOOLS.dispatch_all(provider, sdk_response).result_messages
    converted = convert([make_user_message(provider), *assistant_messages, *results], provider, "bedrock")
    assert list_calls("bedrock", converted.messages) == [("note", {"a": 1})]
    assert (converted.messages[1]["content"][0], converted.omitted) == ({"text": "On it."}, [])
    assert "not known" not in str(converted.messages)


def test_convert_history_same_format_keeps_reasoning_and_lists_orphans():
    turn = TOOLS.dispatch_all("gemini", make_provider_response("gemini", ("x", "ping", {}), thinking="Hm."))
    history = [make_user_message("gemini"), *turn.messages]
    orphan = {"functionResponse": {"id": "gone", "name": "ping", "response": {}}}
    messages = [*history, {"role": "user", "parts": [orphan]}]
    converted = convert_history(messages, source="gemini", target="gemini-openapi", system="Be brief.")
    assert [omission.value for omission in converted.omitted] == [orphan]
    assert (converted.messages, converted.system) == (history, "Be brief.")


@pytest.mark.parametrize(("target", "key"), [("gemini", "thoughtSignature"), ("gemini-interactions", "signature")])
def test_convert_history_signs_first_call_of_each_turn_for_gemini(target, key):
    turn = TOOLS.dispatch_all("openai", testing.response("openai", ("ping", {}), ("ping", {})))
    converted = convert([make_user_message("openai"), *turn.messages, *turn.messages], "openai", target)
    assert find_values(converted.messages, key) == ["skip_thought_signature_validator"] * 2


def make_deferred_registry():
    tools = ToolRegistry(defer_loading=True)
    schema = {"type": "object", "properties": {"unit name": {"type": "string"}}, "required": ["unit name"]}
    tools.tool(name="weather/get", description="Get the forecast.", input_schema=schema, execute=lambda _: "Sunny")
    return tools


def make_search_history(tools, provider):
    """Return the history of a model that finds the deferred tool and calls it, as `provider` exports them."""
    response = testing.response(provider, ("search_tools", {"query": "forecast"}, "s"))
    if provider == "openai-responses":
        search = {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"query": "forecast"}}
        response["output"] = [search]
    search_turn = tools.dispatch_all(provider, response)
    (definition,) = search_turn.results[0].value["tools"]
    (parameter,) = (definition.get("input_schema") or definition["parameters"])["properties"]
    call = (definition["name"], {parameter: "C"})
    if "call_tool" in json.dumps(tools.export(provider)):
        call = ("call_tool", {"name": call[0], "arguments": call[1]})
    turn = tools.dispatch_all(provider, testing.response(provider, (*call, "c")))
    assert turn.results[0].value == "Sunny"
    return [make_user_message(provider), *search_turn.messages, *turn.messages]


@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_convert_history_with_tools_gives_loaded_tools_the_targets_form(source, target):
    tools = make_deferred_registry()
    converted = convert(make_search_history(tools, source), source, target, tools=tools)
    expected = make_search_history(tools, target)
    assert list_calls(target, converted.messages) == list_calls(target, expected)
    for key in ("tool_name", "tools", "result", "response"):
        assert find_values(converted.messages, key) == find_values(expected, key)
    assert list_results(target, converted.messages) == list_results(target, expected)


def test_convert_history_with_tools_maps_custom_and_built_in_tools():
    tools = ToolRegistry()
    options = {"openai": {"type": "custom"}, "openai-responses": {"type": "custom"}, "anthropic": {"name": "query"}}

    @tools.tool(provider_options=options)
    def run_sql(statement: str) -> str:
        """Run SQL."""
        return "1"

    turn = tools.dispatch_all("anthropic", testing.response("anthropic", ("query", {"statement": "SELECT 1"}, "c")))
    history = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}, *turn.messages]
    for target in ("openai", "openai-responses"):
        there = convert_history(history, source="anthropic", target=target, tools=tools).messages
        assert_loads_in_sdk(target, there)
        assert (find_values(there, "input"), find_values(there, "name")) == (["SELECT 1"], ["run_sql"])
        assert convert(there, target, "anthropic", tools=tools).messages == history


@parametrize_provider
def test_convert_history_pending_turn_resumes_on_another_provider(provider):
    tools = ToolRegistry()
    tools.tool.approval(name="pay", description="Pay.", input_schema={"type": "object"}, execute=lambda _: "Paid")
    turn = tools.dispatch_all("anthropic", testing.response("anthropic", ("pay", {})))
    history = convert([make_user_message("anthropic")], "anthropic", provider).messages
    settled = tools.settle(turn.pending[0].id, Approve())
    history += convert_history(settled.messages, source=settled.provider, target=provider, partial=True).messages
    assert_valid_history(provider, history)
    assert (len(history), list_results(provider, history)) == (3, ["Paid"])


def test_convert_history_bedrock_roles_alternate_from_a_user_message():
    turn = TOOLS.dispatch_all("openai", testing.response("openai", ("ping", {})))
    user = make_user_message("openai")
    history = [{"role": "assistant", "content": "Hello."}, user, user, *turn.messages, user]
    roles = [message["role"] for message in convert(history, "openai", "bedrock").messages]
    assert roles == ["user", "assistant", "user", "assistant", "user"]


def test_convert_history_lists_server_calls_and_orphaned_results():
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    orphan = {"type": "function_call_output", "call_id": "gone", "output": "5"}
    history = [orphan, make_user_message("openai"), search, {"role": "assistant", "content": "Done."}]
    converted = convert(history, "openai-responses", "anthropic")
    assert [(omission.index, omission.value) for omission in converted.omitted] == [(0, orphan), (2, search)]


def test_convert_history_wrong_source_raises_provider_error():
    turn = TOOLS.dispatch_all("anthropic", testing.response("anthropic", ("ping", {})))
    with pytest.raises(ProviderError, match="source='anthropic'"):
        convert_history(turn.messages, source="openai", target="gemini")
    with pytest.raises(ProviderError, match="mcp"):
        convert_history(turn.messages, source="anthropic", target="mcp")


def test_convert_history_joins_gemini_chunks_and_separates_other_messages():
    chunks = [{"role": "model", "parts": [{"text": text}]} for text in ("Hel", "lo")]
    assert convert(chunks, "gemini", "openai").messages == [{"role": "assistant", "content": "Hello"}]
    messages = [{"role": "assistant", "content": text} for text in ("One", "Two")]
    assert convert(messages, "anthropic", "openai").messages == [{"role": "assistant", "content": "One\n\nTwo"}]


CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}
CITATIONS = [{"title": "Source"}]


@pytest.mark.parametrize(
    ("source", "message", "expected"),
    [
        ("anthropic", {"content": [{"type": "text", "text": "A", **CACHE_MARKER}]}, CACHE_MARKER),
        ("anthropic", {"content": [{"type": "text", "text": "A", "citations": CITATIONS}]}, {"citations": CITATIONS}),
        ("anthropic", {"content": [{"type": "text", "text": "A", "future_field": 1}]}, {"future_field": 1}),
        ("openai", {"content": "A", "name": "ana"}, {"name": "ana"}),
        ("openai", {"content": "A", "annotations": CITATIONS}, {"annotations": CITATIONS}),
        ("openai-responses", {"content": "A", "phase": "commentary"}, {"phase": "commentary"}),
        ("gemini", {"parts": [{"text": "A"}, {"text": "", "thought_signature": b"s"}]}, {"thought_signature": b"s"}),
        (
            "bedrock",
            {"content": [{"citationsContent": {"content": [{"text": "A"}], "citations": CITATIONS}}]},
            {"citations": CITATIONS},
        ),
    ],
)
def test_convert_history_lists_fields_dropped_from_carried_blocks(source, message, expected):
    history = [make_user_message(source), {"role": "model" if source == "gemini" else "assistant", **message}]
    converted = convert(history, source, "ollama")
    assert converted.messages[1]["content"] == "A"
    assert [(omission.index, omission.value) for omission in converted.omitted] == [(1, expected)]
    assert convert_history(history, source=source, target=source).omitted == []


@pytest.mark.parametrize(
    ("arguments", "target", "is_listed"),
    [
        ('{"a": 1.10}', "anthropic", False),
        ('{"a": 1.00000000000000000001}', "openai-responses", False),
        ('{"a": 1.00000000000000000001}', "anthropic", True),
        ('{"a": 1e999}', "gemini", True),
        ('{"a": "cut', "openai-responses", True),
    ],
)
def test_convert_history_lists_arguments_that_lose_text_or_digits(arguments, target, is_listed):
    call = {"id": "c", "type": "function", "function": {"name": "note", "arguments": arguments}}
    converted = convert([make_user_message("openai"), {"role": "assistant", "tool_calls": [call]}], "openai", target)
    assert [omission.value for omission in converted.omitted] == [{"arguments": arguments}] * is_listed


@pytest.mark.parametrize(
    ("source", "system", "expected"),
    [
        ("anthropic", [{"type": "text", "text": "Be brief.", **CACHE_MARKER}], [CACHE_MARKER]),
        (
            "bedrock",
            [{"text": "Be brief."}, {"cachePoint": {"type": "default"}}],
            [{"cachePoint": {"type": "default"}}],
        ),
        ("gemini", {"parts": [{"text": "Be brief."}]}, []),
    ],
)
def test_convert_history_carries_system_blocks(source, system, expected):
    converted = convert([make_user_message(source)], source, "openai", system=system)
    assert converted.messages[0] == {"role": "system", "content": "Be brief."}
    assert [omission.value for omission in converted.omitted] == expected


def test_convert_history_same_format_does_not_list_kept_reasoning_field():
    history = [make_user_message("openai"), {"role": "assistant", "content": "A", "reasoning_content": "Hm."}]
    converted = convert_history(history, source="openai", target="openai")
    assert (converted.messages, converted.omitted) == (history, [])


@pytest.mark.parametrize(
    ("source", "caller"),
    [
        ("anthropic", {"type": "code_execution_20260120", "tool_id": "s"}),
        ("openai-responses", {"type": "program", "caller_id": "p"}),
    ],
)
def test_convert_history_truncates_and_lists_large_result_of_a_program(source, caller):
    tools = ToolRegistry()
    tools.register(lambda: list(range(50_000)), name="list_ids")
    response = testing.response(source, ("list_ids", {}))
    (response.get("content") or response["output"])[0]["caller"] = caller
    turn = tools.dispatch_all(source, response)
    converted = convert([make_user_message(source), *turn.messages], source, "openai")
    (text,) = list_results("openai", converted.messages)
    assert "more items truncated" in json.loads(text)[-1]
    assert len(converted.messages[-1]["content"]) <= 100_000
    assert [omission.value for omission in converted.omitted][:2] == [{"caller": caller}, turn.results[0].text]


@pytest.mark.parametrize("source", ["openai", "openai-functions", "ollama"])
def test_convert_history_lists_message_of_another_format(source):
    message = {"role": "user", "parts": [{"text": "Hi"}]}
    converted = convert_history([message, "Hello"], source=source, target="gemini")
    assert converted.messages == [{"role": "user", "parts": [{"text": "Hello"}]}]
    assert [(omission.index, omission.value) for omission in converted.omitted] == [(0, message)]
