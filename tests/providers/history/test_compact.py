"""`ToolRegistry.compact_history`."""

import asyncio
import copy
import json
import re

import pytest

from tests.providers.clients import make_user_message
from tests.providers.helpers import dispatch_returning, parametrize_provider
from tests.providers.history.sdk_types import assert_loads_in_sdk
from tests.providers.history_rules import assert_thinking_prefix_unchanged, assert_valid_history
from tests.providers.traffic import find_values, make_provider_response
from toolwire import DefinitionError, Deny, Image, ToolError, ToolRegistry, convert_history, repair_history, testing

MAX_SIZE = 60_000


def make_registry(**options):
    tools = ToolRegistry(**options)

    @tools.tool
    def read_page(number: int) -> str:
        """Read a page."""
        if number < 0:
            raise ToolError("Missing. " * 300)
        return f"page-{number}: " + "x" * 3000

    return tools


def make_turn(tools, provider, number, **options):
    response = make_provider_response(provider, (f"c{number}", "read_page", {"number": number}), **options)
    return tools.dispatch_all(provider, response).messages


def make_history(tools, provider, turn_count, **options):
    turns = [make_turn(tools, provider, number, **options) for number in range(turn_count)]
    return [make_user_message(provider), *(message for turn in turns for message in turn)]


def list_page_numbers(history):
    return [int(number) for number in re.findall(r"page-(\d+): x{3000}", str(history))]


@parametrize_provider
def test_compact_history_replaces_oldest_results_and_stays_valid(provider):
    tools = make_registry()
    history = make_history(tools, provider, 40, thinking="Hm")
    before = copy.deepcopy(history)
    compacted = tools.compact_history(provider, history, max_size=MAX_SIZE)
    assert history == before
    assert 0.3 * MAX_SIZE < len(json.dumps(compacted)) <= 0.7 * MAX_SIZE
    numbers = list_page_numbers(compacted)
    assert numbers == list(range(40))[-len(numbers) :]
    assert_valid_history(provider, compacted)
    assert_thinking_prefix_unchanged(history, compacted)
    assert tools.compact_history(provider, history, max_size=len(json.dumps(history))) == history
    assert_loads_in_sdk(provider, tools.compact_history(provider, make_history(tools, provider, 2), max_size=1))


@pytest.mark.parametrize("keeps_compacted", [True, False])
def test_compact_history_prefix_changes_rarely(keeps_compacted):
    tools = make_registry(page_results=True)
    history = previous = [make_user_message("anthropic")]
    change_count = 0
    for number in range(60):
        history = history + make_turn(tools, "anthropic", number)
        compacted = tools.compact_history("anthropic", history, max_size=MAX_SIZE)
        assert len(json.dumps(compacted)) <= MAX_SIZE
        change_count += compacted[: len(previous)] != previous
        previous = compacted
        history = compacted if keeps_compacted else history
    assert 1 <= change_count <= (5 if keeps_compacted else 9)


@parametrize_provider
def test_compact_history_never_replaces_last_turn(provider):
    tools = make_registry()
    history = [*make_history(tools, provider, 3), make_user_message(provider)]
    assert list_page_numbers(tools.compact_history(provider, history, max_size=1)) == [2]


@parametrize_provider
def test_compact_history_stub_is_readable_only_by_owner(provider):
    tools = make_registry(page_results=True)
    history = make_history(tools, provider, 2)
    compacted = asyncio.run(tools.acompact_history(provider, history, max_size=4000, owner="ana"))
    (result_id,) = re.findall(r"with id (\w+)", str(compacted))
    response = testing.response(provider, ("read_result", {"id": result_id}))
    assert "page-0: " + "x" * 3000 in tools.dispatch_all(provider, response, owner="ana").results[0].text
    assert tools.dispatch_all(provider, response, owner="ben").results[0].status == "error"


@parametrize_provider
def test_compact_history_removes_files_of_old_results(provider):
    tools = make_registry()
    old_turn = dispatch_returning(provider, Image(b"\x89PNG" + bytes(30_000))).messages
    history = [make_user_message(provider), *old_turn, *make_turn(tools, provider, 0)]
    compacted = tools.compact_history(provider, history, max_size=10_000)
    assert len(json.dumps(compacted)) <= 10_000
    assert_valid_history(provider, compacted)


def test_compact_history_keeps_error_flag_and_search_results():
    tools = make_registry(defer_loading=True)
    search = tools.dispatch_all("openai", testing.response("openai", ("search_tools", {"query": "read a page"})))
    history = search.messages + make_turn(tools, "openai", 0)
    assert tools.compact_history("openai", history, max_size=1) == history

    history = make_turn(tools, "anthropic", -1) + make_turn(tools, "anthropic", 0)
    compacted = tools.compact_history("anthropic", history, max_size=1)
    assert (find_values(compacted, "is_error"), "Missing. " * 300 in str(compacted)) == ([True], False)


def test_compact_history_invalid_max_size_raises():
    with pytest.raises(DefinitionError, match="max_size"):
        make_registry().compact_history("openai", [], max_size=0)


@parametrize_provider
def test_compact_history_keeps_denied_and_pending_results(provider):
    tools = make_registry()
    tools.tool.approval(name="pay", execute=lambda: "Paid.")
    denied, pending = (tools.dispatch_all(provider, testing.response(provider, ("pay", {}, id))) for id in "ab")
    history = [make_user_message(provider), *tools.settle(denied.pending[0].id, Deny("Too expensive")).messages]
    history += [*pending.provisional_messages, *make_turn(tools, provider, 1), *make_turn(tools, provider, 2)]
    compacted = tools.compact_history(provider, history, max_size=1)
    assert compacted[:5] == history[:5]
    assert list_page_numbers(compacted) == [2]


@parametrize_provider
@pytest.mark.parametrize("page_results", [True, False])
def test_compact_history_stub_keeps_start_of_long_denial_and_error(provider, page_results):
    tools = make_registry(page_results=page_results)
    tools.tool.approval(name="pay", execute=lambda: "Paid.")
    turn = tools.dispatch_all(provider, testing.response(provider, ("pay", {}, "a")))
    history = [make_user_message(provider), *tools.settle(turn.pending[0].id, Deny("Zu früh. " * 100)).messages]
    history += [*make_turn(tools, provider, -1), *make_turn(tools, provider, 1)]
    compacted = tools.compact_history(provider, history, max_size=1)
    assert str(compacted).count("Removed to save space") == 2
    assert "denied this call. Reason: Zu früh." in str(compacted)
    assert "Missing." in str(compacted)
    assert tools.compact_history(provider, compacted, max_size=1) == compacted


@parametrize_provider
def test_history_functions_recognize_search_through_call_tool(provider):
    tools = make_registry(defer_loading=True, native_search=False)
    tools.tool(name="burn_page", description="Burn a page. " * 100, execute=lambda: "Burnt.")
    call = ("call_tool", {"name": "search_tools", "arguments": {"query": "page"}})
    history = [make_user_message(provider), *tools.dispatch_all(provider, testing.response(provider, call)).messages]
    history += make_turn(tools, provider, 0)
    assert "burn_page" in str(history)
    assert tools.compact_history(provider, history, max_size=1) == history

    repaired = repair_history(provider, history, tools=tools.subset(["read_page"]))
    assert ("burn_page" in str(repaired), "Read a page." in str(repaired)) == (False, True)

    if provider != "bedrock":
        converted = convert_history(history, source=provider, target="bedrock", tools=tools)
        assert find_values(converted.messages, "input")[0] == {"query": "page"}
