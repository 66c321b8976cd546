"""The public API as users write it. mypy and pyright read this file; it is never executed."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from typing import Any, assert_type

import toolwire
from toolwire import (
    ANY_OWNER,
    Answer,
    Approve,
    Channel,
    Context,
    Deny,
    Execution,
    Limits,
    PendingCall,
    Resumption,
    Stream,
    Tool,
    ToolEvent,
    ToolRegistry,
    Turn,
    registry,
    tool_channel,
)
from toolwire.integrations.openapi import import_openapi


class App:
    currency: str


tools = ToolRegistry(store="sqlite:///calls.db", limits=Limits(max_calls=8), expires_in=timedelta(hours=1))


@tools.tool
def search(origin: str, day: date, limit: int = 5) -> list[str]:
    return [origin]


@tools.tool.approval(label="Booking", when=lambda arguments: arguments["flight"] != "free", timeout=5)
async def book(flight: str, ctx: Context[App]) -> str:
    ctx.progress(1, 2, "Half way")
    return assert_type(ctx.value, App).currency


@tools.tool.interactive(check_answer=lambda arguments, answer: answer in arguments["options"])
def pick(options: list[str]) -> str:
    raise NotImplementedError


@toolwire.tool
def bare(ctx: Context) -> bool:
    return ctx.cancelled


@tools.use
@contextmanager
def log(run: Execution) -> Generator[None]:
    yield
    print(run.tool.name, run.value)


@tools.guard
def check_currency(run: Execution[App], ctx: Context[App]) -> bool:
    return assert_type(run.context.value, App) is ctx.value


# Strict mode rejects a lambda whose parameters are not inferred.
tools.guard(lambda run: run.tool.needs_approval)
tools.register(
    book,
    guard=lambda run: assert_type(run, Execution),
    when=lambda arguments: arguments["flight"],
    approver=lambda call, by: assert_type(call, PendingCall).owner != by,
    approval_description=lambda arguments: f"Book {arguments['flight']}.",
    on_resume=lambda resumption: assert_type(resumption, Resumption),
    bound_arguments={"owner": lambda ctx: ctx.owner, "limit": 5},
    instance_factory=lambda ctx: assert_type(ctx, Context),
)
import_openapi(tools, "api.json", tool_options=lambda tool: {"approver": lambda call, by: by != call.owner})
assert_type(tools["book"].replace(approver=lambda call, by: by != call.owner, kind="approval"), Tool)
tools["book"].replace(aprover=None)  # type: ignore[call-arg]

assert_type(search("LIS", date(2030, 1, 2)), list[str])
search("LIS", "tomorrow")  # type: ignore[arg-type]
assert_type(tools.tool(name="echo", input_schema={"type": "object"}, execute=lambda arguments: arguments), Tool)
assert_type(tools.tool.client(name="go", input_schema={"type": "object"}), Tool)
assert_type(tools.register(search, name="find", sequential=True), Tool)
assert_type(tools.subset(lambda tool: not tool.needs_approval), ToolRegistry)
assert_type(registry, ToolRegistry)
assert_type(toolwire.registry.to_openai(), list[Any])
tools.tool_choice("openai", tools["search"])

tools.bus.subscribe(tool_channel("book", "result"), lambda event: assert_type(event, ToolEvent))
tools.bus.publish(Channel[int]("count"), 1)
tools.bus.publish(Channel[int]("count"), "one")  # type: ignore[misc]


async def run_turn(events: Iterator[object]) -> list[Any]:
    assert_type(await book("TP1", Context(App())), str)
    stream = Stream("anthropic")
    for update in stream.wrap(events):
        if update.type == "text":
            assert_type(update.text, str)
    turn = await tools.adispatch_all("anthropic", stream, context=App(), client_handlers={"go": lambda _: True})
    for call in turn.pending:
        decision = Answer("a") if call.kind == "interactive" else Approve() if call.arguments else Deny("No")
        turn = tools.settle(call.id, decision, owner=ANY_OWNER)
    assert_type(tools.pending("ada"), list[PendingCall])
    return assert_type(await tools.wait(turn.id, timeout=5), Turn).messages
