"""`repair_history`, checked by `history_rules`, which shares no code with it."""

import copy
import json
import random
import re
from itertools import chain, pairwise

import pytest

from tests.corpus import needs_corpus
from tests.providers import history_rules
from tests.providers.clients import make_user_message
from tests.providers.helpers import PARTIAL_RESPONSES, dispatch_returning
from tests.providers.recordings import APIS, load_payload, load_recordings, make_echo_registry
from tests.providers.traffic import (
    STREAMING_PROVIDERS,
    find_values,
    make_provider_response,
    make_registry,
    to_sdk_object,
)
from toolwire import File, ProviderError, ToolRegistry, repair_history, testing

parametrize_provider = pytest.mark.parametrize("provider", STREAMING_PROVIDERS)
TOOLS = make_registry()[0]
SIGNATURE_KEYS = ("signature", "thoughtSignature", "encrypted_content", "reasoning_content", "thinking")


def make_turn_messages(provider, *ids, **options):
    """Return the assistant messages and the result messages of a turn with one call for each of `ids`."""
    calls = [(call_id, "note", {"a": index}) for index, call_id in enumerate(ids)]
    dispatched = TOOLS.dispatch_all(provider, make_provider_response(provider, *calls, **options))
    results = dispatched.result_messages
    return dispatched.messages[: len(dispatched.messages) - len(results)], results


def build_history(provider, turns, rng):
    history = [make_user_message(provider)]
    for messages in turns:
        history += copy.deepcopy(messages)
        if rng.random() < 0.4:
            history += [*make_turn_messages(provider, text="Done.")[0], make_user_message(provider, "More")]
    return history


def get_blocks(message):
    return next((message[key] for key in ("tool_calls", "parts", "content") if isinstance(message.get(key), list)), [])


def apply_corruption(provider, history, rng):
    """Apply one random corruption, as caused by trimming, a crash, a race or another vendor's ids."""

    def get_kinds(message):
        return {kind for kind, *_ in history_rules.parse_message(provider, message)}

    result_indexes = [index for index, message in enumerate(history) if "result" in get_kinds(message)]
    if not result_indexes:
        return history
    index = rng.choice(result_indexes)
    is_grouped = provider in ("anthropic", "bedrock", "gemini")
    match rng.choice(["trim", "crash", "lose", "lose a block", "lose a turn", "delay", "repeat", "rename"]):
        case "trim":
            return history[rng.randrange(len(history)) :]
        case "crash":
            return history[:index]
        case "lose":
            history[index] = make_user_message(provider, "Hello?")
        case "lose a block" if is_grouped and len(get_blocks(history[index])) > 1:
            get_blocks(history[index]).pop(rng.randrange(2))
        case "lose a turn" if index and "call" in get_kinds(history[index - 1]):
            history[index - 1 : index] = make_turn_messages(provider, text="Hm.")[0]
        case "delay" if provider == "bedrock":
            get_blocks(history[index]).insert(0, {"text": "Wait"})
        case "delay":
            history.insert(index, make_user_message(provider, "Wait"))
        case "repeat":
            history.insert(rng.randint(index, len(history)), copy.deepcopy(history[index]))
        case "rename":
            text = json.dumps(history)
            for _, call_id, _ in history_rules.parse_message(provider, history[index]):
                if call_id:
                    text = text.replace(json.dumps(call_id), json.dumps(rng.choice(["call_0", "a+b/=|" * 12])))
            return json.loads(text)
    return history


def has_alternating_roles(history):
    return all(first["role"] != second["role"] for first, second in pairwise(history))


def check_corrupted_history(provider, valid_history, rng):
    """Corrupt `valid_history`, verify its repair, and return whether the repair changed anything."""
    corrupted = copy.deepcopy(valid_history)
    for _ in range(rng.randint(1, 3)):
        corrupted = apply_corruption(provider, corrupted, rng)
    before = copy.deepcopy(corrupted)
    repaired = repair_history(provider, corrupted)
    assert corrupted == before
    history_rules.assert_valid_history(provider, repaired)
    if provider == "bedrock" and has_alternating_roles(corrupted):
        assert has_alternating_roles(repaired)
    # These providers reject reasoning after an edit, or reasoning that has lost the output after it.
    reasoning_keys = () if provider in ("anthropic", "bedrock", "openai-responses") else SIGNATURE_KEYS
    preserved_keys = (*reasoning_keys, "arguments", "input", "args")
    assert find_values(repaired, *preserved_keys) == find_values(corrupted, *preserved_keys)
    history_rules.assert_thinking_prefix_unchanged(corrupted, repaired)
    assert repair_history(provider, corrupted) == repaired
    assert repair_history(provider, repaired) == repaired
    return repaired != corrupted


@parametrize_provider
def test_repair_history_corrupted_generated_history_becomes_valid(provider):
    rng = random.Random(provider)
    changed_count = 0
    for _ in range(200):
        has_ids = provider in history_rules.ID_PATTERNS or rng.random() < 0.5
        turns = []
        for index in range(rng.randint(1, 4)):
            ids = [f"c{index}_{call}" if has_ids else None for call in range(rng.randint(1, 3))]
            assistant_messages, results = make_turn_messages(
                provider, *ids, text=rng.choice(["", "On it."]), thinking=rng.choice(["", "Hm."])
            )
            turns.append(assistant_messages + results)
        valid_history = build_history(provider, turns, rng)
        history_rules.assert_valid_history(provider, valid_history)
        assert repair_history(provider, valid_history) == valid_history
        changed_count += check_corrupted_history(provider, valid_history, rng)
    assert changed_count > 100


@needs_corpus
@pytest.mark.parametrize("api", APIS)
def test_repair_history_corrupted_recorded_history_becomes_valid(api):
    provider, records = load_recordings(api, "wire")
    turns = [make_echo_registry(record).dispatch_all(provider, load_payload(provider, record)) for record in records]
    turns = [recorded.messages for recorded in turns if recorded.results]
    rng = random.Random(api)
    changed_count = 0
    for _ in range(150):
        changed_count += check_corrupted_history(provider, build_history(provider, rng.choices(turns, k=3), rng), rng)
    assert changed_count > 75


@needs_corpus
@pytest.mark.parametrize("api", APIS)
def test_repair_history_request_accepted_by_provider_is_unchanged(api):
    provider, records = load_recordings(api, "wire")
    accepted = [record for record in records if "next_request" in (record["confirmed_by"] or [])]
    assert accepted
    for record in accepted:
        history = [make_user_message(provider), *record["next_request"]]
        has_long_id = provider == "openai" and any(
            len(call_id) > 40 for call_id in find_values(history, "tool_call_id")
        )
        # Some recordings have redacted Mistral's ids, or turned DeepSeek's thinking off.
        model = None if provider == "openai" else record["model"]
        assert has_long_id or repair_history(provider, history, model=model) == history, model


@parametrize_provider
def test_repair_history_unanswered_call_gets_unknown_outcome_result(provider):
    assistant_messages, _ = make_turn_messages(provider, "x", "y")
    repaired = repair_history(provider, [make_user_message(provider), *assistant_messages])
    assert repaired[: len(assistant_messages) + 1] == [make_user_message(provider), *assistant_messages]
    assert json.dumps(repaired).count("outcome is not known") == 2


@parametrize_provider
def test_repair_history_moves_misplaced_results_and_drops_orphans(provider):
    assistant_messages, results = make_turn_messages(provider, "x", "y")
    later_messages = make_turn_messages(provider, text="Anything else?")[0]
    orphans = make_turn_messages(provider, "z")[1]
    expected = [make_user_message(provider), *assistant_messages, *results]
    assert repair_history(provider, [make_user_message(provider), *results, *assistant_messages]) == expected
    assert repair_history(provider, [*orphans, *expected, *orphans]) == expected
    late = repair_history(
        provider,
        [
            make_user_message(provider),
            *assistant_messages,
            make_user_message(provider, "Well?"),
            *later_messages,
            *results,
        ],
    )
    assert find_values(late, "content", "output", "result", "text").count('{"a":1}') == (provider != "gemini")
    assert "not known" not in json.dumps(late)
    history_rules.assert_valid_history(provider, late)


@parametrize_provider
def test_repair_history_duplicate_ids_keep_pairing_as_history_grows(provider):
    first, second = [
        assistant_messages + results
        for assistant_messages, results in (
            make_turn_messages(provider, "x", "y"),
            make_turn_messages(provider, "y", "x"),
        )
    ]
    history = [make_user_message(provider), *first, *second]
    repaired = repair_history(provider, history)
    history_rules.assert_valid_history(provider, repaired)
    ids = [
        call_id
        for message in repaired
        for kind, call_id, _ in history_rules.parse_message(provider, message)
        if call_id
    ]
    assert ids == ["x", "y"] * 2 + ids[4:6] * 2
    assert repair_history(provider, history + first)[: len(repaired)] == repaired


def test_repair_history_trimmed_result_does_not_answer_later_call_with_same_id():
    assistant_messages, results = make_turn_messages("openai", "call_0")
    assert (
        "not known"
        in repair_history("openai", [*results, make_user_message("openai"), *assistant_messages])[-1]["content"]
    )


def test_repair_history_preserves_sdk_objects_that_need_no_change():
    message = to_sdk_object("openai", make_provider_response("openai", ("x", "ping", {}))).choices[0].message
    repaired = repair_history("openai", [message, message])
    assert repaired[0] is message
    history_rules.assert_valid_history("openai", [repaired[0].to_dict(), *repaired[1:]])

    content = (
        to_sdk_object("gemini", make_provider_response("gemini", (None, "ping", {}), thinking="Hm"))
        .candidates[0]
        .content
    )
    *preserved, result_message = repair_history("gemini", ["Hi", content])
    assert preserved == ["Hi", content]
    assert set(result_message["parts"][0]["functionResponse"]) == {"name", "response"}


def test_repair_history_gemini_calls_saved_per_chunk_are_unchanged():
    [assistant_message], results = make_turn_messages("gemini", None, None, thinking="Hm")
    history = [
        make_user_message("gemini"),
        *({"role": "model", "parts": [part]} for part in assistant_message["parts"]),
        *results,
    ]
    assert repair_history("gemini", history) == history


def test_repair_history_running_and_server_calls_are_unchanged():
    assistant_messages, [result_message] = make_turn_messages("anthropic", "x")
    running = {"role": "user", "content": [{**result_message["content"][0], "status": "running"}]}
    history = [
        make_user_message("anthropic"),
        *assistant_messages,
        running,
        {"role": "assistant", "content": "Waiting."},
        result_message,
    ]
    assert repair_history("anthropic", history) == history

    call = {"type": "function_call", "call_id": "x", "name": "ping", "arguments": "{}", "async": True}
    history = [
        make_user_message("openai-responses"),
        call,
        {"type": "web_search_call", "id": "ws_1"},
        make_user_message("openai-responses"),
    ]
    assert repair_history("openai-responses", history) == history

    use = {"toolUse": {"toolUseId": "s", "name": "search", "input": {}, "type": "server_tool_use"}}
    history = [
        make_user_message("bedrock"),
        {"role": "assistant", "content": [use, {"toolResult": {"toolUseId": "s"}}]},
    ]
    assert repair_history("bedrock", history) == history


def test_repair_history_custom_and_toolset_calls_get_matching_result_type():
    custom = {"type": "custom_tool_call", "call_id": "c", "name": "sql", "input": "SELECT 1"}
    assert repair_history("openai-responses", [custom])[1]["type"] == "custom_tool_call_output"
    use = {"type": "tool_use", "id": "t", "name": "type", "toolset_name": "computer", "input": {}}
    assert find_values(repair_history("anthropic", [{"role": "assistant", "content": [use]}])[1], "toolset_name") == [
        "computer"
    ]


def test_repair_history_pairs_client_tool_search():
    search = {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"query": "x"}}
    output = {"type": "tool_search_output", "call_id": "s", "execution": "client", "tools": []}
    assert repair_history("openai-responses", [output, search]) == [search, output]


def test_repair_history_pairs_legacy_function_calls_by_name():
    call_message, result_message = TOOLS.dispatch_all(
        "openai-functions", testing.response("openai-functions", ("ping", {}))
    ).messages
    repaired = repair_history(
        "openai-functions", [result_message, call_message, make_user_message("openai"), result_message, call_message]
    )
    assert repaired[:4] == [call_message, result_message, make_user_message("openai"), call_message]
    assert (repaired[4]["role"], repaired[4]["name"]) == ("function", "ping")


def test_repair_history_splits_message_with_too_many_calls():
    calls = [("ping", {})] * 130
    message = testing.response("openai", *calls)["choices"][0]["message"]
    history_rules.assert_valid_history("openai", repair_history("openai", [message]))


def test_repair_history_invalid_input_raises_provider_error():
    with pytest.raises(ProviderError, match="looks like a history for anthropic"):
        repair_history("openai", make_turn_messages("anthropic", "x")[0])
    with pytest.raises(ProviderError, match="list of messages"):
        repair_history("openai", make_user_message("openai"))
    with pytest.raises(ProviderError, match="mcp"):
        repair_history("mcp", [make_user_message("openai")])


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
def test_repair_history_removes_only_thinking_after_an_edit(provider):
    turns = [[*chain(*make_turn_messages(provider, call_id, thinking="Hm"))] for call_id in "xyz"]
    history = [make_user_message(provider), *chain(*turns)]
    assert repair_history(provider, history[:-1])[:-1] == history[:-1]  # Appending a result is no edit.

    unanswered = [*history[:4], make_user_message(provider), *history[5:]]
    assert len(find_values(repair_history(provider, unanswered), "signature")) == 2
    assert len(find_values(repair_history(provider, unanswered, model="claude-haiku-4-5"), "signature")) == 3
    for edited_from, expected_count in ((0, 0), (1, 0), (2, 1), (6, 3)):
        repaired = repair_history(provider, history, edited_from=edited_from)
        history_rules.assert_valid_history(provider, repaired)
        assert len(find_values(repaired, "signature")) == expected_count


SERVER_BLOCKS = {
    "anthropic": (
        {"type": "text", "text": "Searching."},
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
    ),
    "bedrock": (
        {"text": "Searching."},
        {"toolUse": {"toolUseId": "s", "name": "search", "input": {}, "type": "server_tool_use"}},
        {"toolResult": {"toolUseId": "s", "content": [{"text": "Found"}]}},
    ),
}


@pytest.mark.parametrize("provider", SERVER_BLOCKS)
def test_repair_history_removes_unpaired_server_blocks_unless_turn_is_paused(provider):
    text, call, result = SERVER_BLOCKS[provider]
    user = make_user_message(provider)

    def make_history(*blocks):
        return [user, {"role": "assistant", "content": list(blocks)}, user]

    assert repair_history(provider, make_history(text, call, result)) == make_history(text, call, result)
    assert repair_history(provider, make_history(text, call)) == make_history(text)
    assert repair_history(provider, make_history(text, result)) == make_history(text)
    assert repair_history(provider, make_history(text, call)[:-1]) == make_history(text, call)[:-1]


def test_repair_history_removes_orphaned_reasoning_and_ids_that_refer_to_lost_reasoning():
    user = make_user_message("openai-responses")
    (reasoning, call), results = make_turn_messages("openai-responses", "x", thinking="Hm")
    assert repair_history("openai-responses", [user, reasoning, user, reasoning]) == [user, user]
    trimmed = repair_history("openai-responses", [call | {"id": "fc_1"}, *results, reasoning, call, *results])
    assert ("id" in trimmed[0], trimmed[2]) == (False, reasoning)


@parametrize_provider
@pytest.mark.parametrize("arguments", ['```json\n{"a": 1}\n```', '{"a": 1', [1]])
def test_repair_history_stored_call_gets_name_and_arguments_of_replay(provider, arguments):
    response = testing.response(provider, ("no such.tool", arguments, "x"))
    stored = PARTIAL_RESPONSES[provider](response)
    messages = {"openai": stored[1:2], "gemini": stored[1:2], "bedrock": stored[1:2]}.get(provider, stored[:1])
    messages = messages[0] if isinstance(messages[0], list) else messages
    turn = TOOLS.dispatch_all(provider, response)
    user = make_user_message(provider)
    assert repair_history(provider, [user, *messages, *turn.result_messages]) == [user, *turn.messages]


@pytest.mark.parametrize(
    ("provider", "message", "expected"),
    [
        ("openai", {"role": "assistant", "content": None}, None),
        ("openai", {"role": "assistant", "content": "A", "tool_calls": []}, {"role": "assistant", "content": "A"}),
        ("anthropic", {"role": "assistant", "content": [{"type": "text", "text": " "}]}, None),
        ("anthropic", {"role": "assistant", "content": [{"type": "thinking", "thinking": "H", "signature": ""}]}, None),
        ("gemini", {"role": "model", "parts": [{"text": ""}]}, None),
        ("gemini", {"role": "model"}, None),
        ("gemini-interactions", {"type": "model_output", "content": []}, None),
        ("openai-responses", {"role": "user", "content": "A", "status": None}, {"role": "user", "content": "A"}),
    ],
)
def test_repair_history_removes_rejected_content(provider, message, expected):
    user = make_user_message(provider)
    assert repair_history(provider, [user, message]) == ([user, expected] if expected else [user])


def test_repair_history_model_selects_mistral_ids_and_role_order():
    user = make_user_message("openai")
    history = [user, *chain(*make_turn_messages("openai", "call_1")), user]
    assert repair_history("openai", history, model="gpt-6") == history
    repaired = repair_history("openai", history, model="mistralai/Devstral-Small")
    history_rules.assert_valid_history("openai", repaired)
    assert [message["role"] for message in repaired] == ["user", "assistant", "tool", "assistant", "user"]
    assert re.fullmatch("[a-zA-Z0-9]{9}", repaired[2]["tool_call_id"])
    assert repair_history("openai", repaired, model="mistral-large") == repaired


@pytest.mark.parametrize(
    ("provider", "key"),
    [("gemini", "thoughtSignature"), ("gemini-interactions", "signature"), ("openai", "thought_signature")],
)
def test_repair_history_model_selects_gemini_3_signature(provider, key):
    history = [make_user_message(provider), *chain(*make_turn_messages(provider, "x", "y"))]
    assert repair_history(provider, history, model="models/gemini-2.5-pro") == history
    repaired = repair_history(provider, history, model="gemini-3-pro")
    assert find_values(repaired, key) == ["skip_thought_signature_validator"]
    assert repair_history(provider, repaired, model="gemini-3-pro") == repaired


@pytest.mark.parametrize(("provider", "model"), [("openai", "gpt-audio"), ("openai-responses", "gpt-6.3-astra")])
def test_repair_history_removes_audio_that_model_rejects(provider, model):
    response = testing.response(provider, ("get", {})) | {"model": model}
    history = dispatch_returning(provider, File(b"data", name="a.wav"), response).messages
    assert "input_audio" in str(repair_history(provider, history, model=model))
    assert "input_audio" not in str(repair_history(provider, history, model="gpt-6.1-terra"))


@parametrize_provider
def test_repair_history_removes_references_to_unregistered_tools(provider):
    tools = ToolRegistry(defer_loading=True)
    for name in ("get_forecast", "get_forecast_map"):
        tools.tool(name=name, description="Get the forecast.", input_schema={"type": "object"}, execute=str)
    response = testing.response(provider, ("search_tools", {"query": "forecast"}, "s"))
    if provider == "openai-responses":
        search = {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"query": "forecast"}}
        response["output"] = [search]
    history = [make_user_message(provider), *tools.dispatch_all(provider, response).messages]
    assert repair_history(provider, history, tools=tools) == history
    for name, remaining_count in (("get_forecast_map", 1), ("get_forecast", 0)):
        tools.unregister(name)
        repaired = repair_history(provider, history, tools=tools)
        history_rules.assert_valid_history(provider, repaired)
        assert str(repaired).count("get_forecast") == remaining_count
        assert [] not in find_values(repaired, "content", "result")


def test_repair_history_gemini_turn_stays_whole_when_empty_chunk_is_removed():
    [assistant_message], results = make_turn_messages("gemini", None, None, thinking="Hm")
    *first, last = assistant_message["parts"]
    chunks = [{"role": "model", "parts": parts} for parts in (first, [{"text": ""}], [last])]
    user = make_user_message("gemini")
    assert repair_history("gemini", [user, *chunks, *results]) == [user, assistant_message, *results]


@pytest.mark.parametrize(
    ("provider", "key"), [("openai", "content"), ("openai-responses", "output"), ("anthropic", "content")]
)
@pytest.mark.parametrize(
    ("content", "expected"), [({"id": 1}, '{"id":1}'), ([{"id": 1}], '[{"id":1}]'), (0, "0"), ([], "(no output)")]
)
def test_repair_history_encodes_result_data_as_text(provider, key, content, expected):
    history = [make_user_message(provider), *dispatch_returning(provider, "Done.").messages]
    result = history[-1]["content"][0] if provider == "anthropic" else history[-1]
    result[key] = content
    repaired = repair_history(provider, history)
    result[key] = expected
    assert repaired == history
