"""`Limits.max_turn_result_size`."""

import asyncio
import json
import re

import pytest

from toolwire import Approve, File, Limits, ToolRegistry, testing

BUDGET = 10_000


def make_registry(**options):
    tools = ToolRegistry(**{"limits": Limits(max_result_size=6_000, max_turn_result_size=BUDGET)} | options)

    @tools.tool
    def get_text(size: int) -> str:
        """Return text."""
        return "x" * (size - 3) + "END"

    @tools.tool
    def get_rows(count: int) -> list[dict]:
        """Return rows."""
        return [{"row": number} for number in range(count)]

    @tools.tool.approval
    def confirm() -> str:
        """Confirm."""
        return "OK"

    return tools


def make_response(*sizes, other_calls=()):
    return testing.response("openai", *(("get_text", {"size": size}) for size in sizes), *other_calls)


@pytest.fixture(params=["sync", "async", "keyed", "settled"])
def run_turn(request):
    def dispatch_sizes(tools, *sizes, other_calls=()):
        response = make_response(*sizes, other_calls=other_calls)
        if request.param == "async":
            return asyncio.run(tools.adispatch_all("openai", response, owner="ana"))
        if request.param != "settled":
            return tools.dispatch_all("openai", response, owner="ana", key="k" if request.param == "keyed" else None)
        turn = tools.dispatch_all(
            "openai", make_response(*sizes, other_calls=[*other_calls, ("confirm", {})]), owner="ana"
        )
        turn = tools.settle(turn.pending[0].id, Approve(), owner="ana", resume=False)
        assert tools.unresumed("ana")[0].messages == tools.turn(turn.id, "ana").messages == turn.messages
        return turn

    return dispatch_sizes


def measure_results(turn):
    return [len(message["content"]) for message in turn.result_messages]


def test_results_within_budget_are_unchanged(run_turn):
    assert measure_results(run_turn(make_registry(), 6_000, 3_000, 100))[:3] == [6_000, 3_000, 100]


def test_large_results_share_what_small_ones_leave(run_turn):
    turn = run_turn(make_registry(), 50_000, 5_000, 100, other_calls=[("get_rows", {"count": 400})])
    sizes = measure_results(turn)
    assert (sizes[2], sum(sizes) <= BUDGET) == (100, True)
    assert all(size > 3_000 for size in (sizes[0], sizes[1], sizes[3]))
    assert json.loads(turn.results[3].text)[0] == {"row": 0}
    assert [len(result.value) for result in turn.results[:4]] == [50_000, 5_000, 100, 400]


def test_truncated_results_are_readable_to_their_end(run_turn):
    tools = make_registry(page_results=True)
    turn = run_turn(tools, 50_000, 5_000, 5_001)
    assert sum(measure_results(turn)) <= BUDGET
    for result in turn.results[:3]:
        (result_id,) = re.findall(r"with id (\w+)", result.text)
        response = testing.response("openai", ("read_result", {"id": result_id, "start": -3}))
        page = tools.dispatch_all("openai", response, owner="ana").results[0]
        assert ("END" in page.text, str(len(result.value)) in page.text) == (True, True)


def test_text_files_count_toward_budget():
    tools = make_registry()
    file = File(b"x" * 5_000, name="a.txt")
    tools.tool(name="get_file", description="Get.", input_schema={"type": "object"}, execute=lambda _: file)
    turn = tools.dispatch_all("openai", make_response(other_calls=[("get_file", {})] * 4))
    assert sum(measure_results(turn)) <= BUDGET


def test_tool_with_larger_own_limit_is_exempt():
    tools = make_registry()
    tools.tool(
        name="dump",
        description="Dump.",
        input_schema={"type": "object"},
        execute=lambda _: "x" * 20_000,
        max_result_size=20_000,
    )
    turn = tools.dispatch_all("openai", make_response(5_000, other_calls=[("dump", {})]))
    assert measure_results(turn) == [5_000, 20_000]


def test_default_budget_follows_max_result_size():
    assert (
        sum(measure_results(make_registry(limits=Limits()).dispatch_all("openai", make_response(*[90_000] * 12))))
        <= 200_000
    )
    assert Limits(max_result_size=1_000_000).max_turn_result_size == 2_000_000
    tools = make_registry(limits=Limits(max_turn_result_size=1_000))
    assert measure_results(tools.dispatch_all("openai", make_response(5_000)))[0] <= 1_000


def test_results_stay_readable_when_budget_is_too_small_for_their_count(run_turn):
    tools = make_registry(limits=Limits(max_turn_result_size=1_000), page_results=True)
    turn = run_turn(tools, *[5_000] * 60, other_calls=[("get_text", {"size": "large"}), ("get_rows", {"count": 400})])
    assert all(result.text.startswith("xxx") and "with id" in result.text for result in turn.results[:60])
    assert turn.results[60].text == 'Invalid arguments: size: expected integer, got "large"'
    assert '{"row":0}' in turn.results[61].text
    assert max(measure_results(turn)) <= 500
