import asyncio

import pytest

from tests.payloads import make_call_block, make_response
from toolwire import SETTLE, Answer, Approve, Bus, Channel, Context, Settlement, ToolRegistry, tool_channel


@pytest.fixture
def tools():
    tools = ToolRegistry()

    @tools.tool.approval
    def pay(ctx: Context):
        ctx.progress(1, 2, "Half way")
        return "paid"

    tools.register(lambda: "found", name="search")
    tools.register(lambda: None, name="pick", kind="interactive")
    return tools


def test_call_publishes_each_phase_once_with_owner(tools):
    observed = []
    for phase in ("start", "progress", "waiting", "result"):
        tools.bus.subscribe(
            tool_channel("*", phase), lambda event: observed.append((event.name, event.phase, event.owner))
        )
    turn = tools.dispatch_all("openai", make_response(("search", {}), ("pay", {})), owner="ada")
    for _ in range(2):
        tools.settle(turn.pending[0].id, Approve(), owner="ada")
    tools.turn(turn.id, "ada")
    tools.dispatch("openai", make_call_block("search", {}), owner="ada")
    searched = [("search", "start", "ada"), ("search", "result", "ada")]
    paid = [("pay", phase, "ada") for phase in ("start", "progress", "result")]
    assert observed == [("pay", "waiting", "ada"), *searched, *paid, *searched]


def test_listener_exception_is_logged_and_does_not_affect_call(tools, caplog):
    observed = []
    tools.bus.subscribe("tool:search:result", lambda _: 1 / 0)
    unsubscribe = tools.bus.subscribe("tool:search:result", lambda event: observed.append(event.result.value))
    assert tools.dispatch("openai", make_call_block("search", {})).status == "ok"
    unsubscribe()
    unsubscribe()
    tools.dispatch("openai", make_call_block("search", {}))
    assert observed == ["found"]
    assert "listener" in caplog.text


def test_publish_delivers_only_to_listeners_subscribed_before_it():
    bus, observed = Bus(), []
    bus.publish("news", "missed")
    bus.subscribe("news", lambda _: bus.subscribe("news", observed.append))
    bus.publish("news", "first")
    bus.publish("news", "second")
    assert observed == ["second"]


def test_published_answer_is_settled_once_for_owner(tools):
    def answer_call(event):
        for owner, output in [("mallory", "x"), (event.owner, "a"), (event.owner, "b")]:
            tools.bus.publish(SETTLE, Settlement(event.result.pending.id, Answer(output), owner))

    tools.bus.subscribe("tool:pick:waiting", answer_call)
    turn = tools.dispatch_all("openai", make_response(("pick", {})), owner="ada")
    assert (turn.results[0].value, turn.just_finished) == ("a", True)


@pytest.mark.anyio
async def test_published_decision_wakes_wait(tools):
    turn = await tools.adispatch_all("openai", make_response(("pay", {})))
    tools.bus.publish(SETTLE, Settlement(turn.pending[0].id, Approve()))
    turn = await tools.wait(turn.id, timeout=30)
    assert (turn.results[0].value, turn.just_finished) == ("paid", True)


@pytest.mark.anyio
async def test_request_returns_first_accepted_reply_or_times_out():
    bus, request_channel, reply_channel = Bus(), Channel[int]("ask"), Channel[int]("reply")

    async def publish_replies(n):
        await asyncio.sleep(0)
        bus.publish(reply_channel, 0)
        bus.publish(reply_channel, 2 * n)

    with pytest.raises(TimeoutError):
        await bus.request(request_channel, 1, reply_on=reply_channel, timeout=0.01)
    bus.subscribe(request_channel, publish_replies)
    assert await bus.request(request_channel, 4, reply_on=reply_channel, accept=bool) == 8
