"""Forward a call's progress events from the bus to the client."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from math import inf, nextafter
from typing import Any

from mcp.server import ServerRequestContext

from toolwire.bus import Bus, ToolEvent, tool_channel


async def forward_progress[T](
    awaitable: Awaitable[T], bus: Bus, tool_name: str, call_id: str | None, request: ServerRequestContext[Any]
) -> T:
    """Await `awaitable`, sending the progress events of `call_id` from any thread in order, before the result."""
    # A missing `progressToken` does not rule out progress, because an in-process request never has one.
    loop = asyncio.get_running_loop()
    events: asyncio.Queue[ToolEvent | None] = asyncio.Queue()

    def enqueue_event(event: ToolEvent) -> None:
        if event.call_id == call_id:
            loop.call_soon_threadsafe(events.put_nowait, event)

    sender = loop.create_task(_send_progress(events, request))
    unsubscribe = bus.subscribe(tool_channel(tool_name, "progress"), enqueue_event)
    try:
        result = await awaitable
        loop.call_soon(events.put_nowait, None)  # Enqueue the sentinel after the events that are already scheduled.
        await sender
        return result
    finally:
        unsubscribe()
        sender.cancel()


async def _send_progress(events: asyncio.Queue[ToolEvent | None], request: ServerRequestContext[Any]) -> None:
    done: float | None = None
    total: float | None = None
    while (event := await events.get()) is not None:
        if event.total is not None:
            total = event.total
        done = _compute_next_progress(done, event.done, total)
        with suppress(Exception):  # A failed notification must not fail the call.
            await request.session.report_progress(done, total, event.message)


def _compute_next_progress(previous: float | None, reported: float | None, total: float | None) -> float:
    """Return a value above `previous`. MCP requires progress to increase, even for a message-only notification."""
    if reported is None and total is None:
        return (previous or 0) + 1
    if previous is None:
        return max(reported or 0, 0)
    return max(reported or 0, nextafter(previous, inf))
