"""In-process publish and subscribe."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from threading import Lock
from typing import Any, Literal
lazy import asyncio

from toolwire._utils.log import log_failure
from toolwire.calls import ToolResult
lazy from toolwire._utils.concurrency import get_running_loop, start_on_loop

Phase = Literal["start", "progress", "waiting", "result"]

type _Listeners = dict[object, Callable[[Any], object]]


class Channel[T]:
    """A channel's name, with its payload's type for type checkers: `Channel[Order]("orders")`.

    Args:
        name: Channels with the same name are the same channel.
    """

    payload: T
    """Never set. It makes type checkers treat `T` as invariant."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class ToolEvent:
    """An event in a call's lifecycle. By `phase`, `result` has its `pending` call or its outcome."""

    phase: Phase
    owner: str | None
    result: ToolResult
    done: float | None = None
    total: float | None = None
    message: str | None = None

    @property
    def name(self) -> str:
        return self.result.name

    @property
    def call_id(self) -> str | None:
        return self.result.call_id


def tool_channel(name: str, phase: Phase) -> Channel[ToolEvent]:
    """Return the channel `tool:<name>:<phase>`.

    Args:
        name: A tool's name, or "*" for every tool.
        phase: "waiting", "start", "progress" or "result".
    """
    return Channel(f"tool:{name}:{phase}")


class Bus:
    """Delivers at once, in subscription order, to the listeners present at that moment. Nothing is buffered."""

    def __init__(self) -> None:
        self.has_tool_listeners = False
        """Whether any listener is on a tool's channel."""
        self._listeners: dict[str, _Listeners] = {}
        self._lock = Lock()
        self._tasks: set[object] = set()

    def subscribe[T](self, channel: Channel[T] | str, listener: Callable[[T], object]) -> Callable[[], None]:
        """Add a listener, and return the function that removes it.

        Args:
            channel: A `Channel`, or its name.
            listener: Takes each payload. If it is async, it is started and not waited for.
        """
        name = str(channel)
        token = object()

        def unsubscribe() -> None:
            with self._lock:
                remaining = self._listeners.get(name, {}).copy()
                remaining.pop(token, None)
                self._set_listeners(name, remaining)

        with self._lock:
            self._set_listeners(name, self._listeners.get(name, {}) | {token: listener})
        return unsubscribe

    def publish[T](self, channel: Channel[T] | str, payload: T) -> None:
        """Call each listener. An exception is logged, and does not affect the other listeners.

        Args:
            channel: A `Channel`, or its name.
            payload: What the listeners get.
        """
        name = str(channel)
        for listener in self._listeners.get(name, {}).values():
            try:
                value = listener(payload)
                if isinstance(value, Awaitable):
                    self._start_task(value, name)
            except Exception as error:
                log_failure(error, "A listener on %r failed", name)

    def publish_event(self, event: ToolEvent) -> None:
        """Publish on the channel of the event's tool, and on the "*" channel.

        Args:
            event: Its `name` and `phase` select the channels.
        """
        for name in dict.fromkeys((event.name, "*")):
            self.publish(tool_channel(name, event.phase), event)

    async def request[T, R](
        self,
        channel: Channel[T] | str,
        payload: T,
        *,
        reply_on: Channel[R] | str,
        accept: Callable[[R], bool] | None = None,
        timeout: float = 2.0,
    ) -> R:
        """Publish, and return the first reply.

        Args:
            channel: Where to publish.
            payload: What to publish.
            reply_on: Where the reply comes.
            accept: Returns whether a reply is the one for this request. Any is, by default.
            timeout: The seconds after which `TimeoutError` is raised.
        """
        loop = asyncio.get_running_loop()
        replies: asyncio.Queue[R] = asyncio.Queue()

        def on_reply(reply: R) -> None:
            if accept is None or accept(reply):
                loop.call_soon_threadsafe(replies.put_nowait, reply)

        unsubscribe = self.subscribe(reply_on, on_reply)
        try:
            self.publish(channel, payload)
            return await asyncio.wait_for(replies.get(), timeout)
        finally:
            unsubscribe()

    def _set_listeners(self, channel: str, listeners: _Listeners) -> None:
        """Copy on write: a `publish` in progress keeps iterating over the old dict."""
        if listeners:
            self._listeners[channel] = listeners
        else:
            self._listeners.pop(channel, None)
        if channel.startswith("tool:"):
            self.has_tool_listeners = any(name.startswith("tool:") for name in self._listeners)

    def _start_task(self, awaitable: Awaitable[object], channel: str) -> None:
        async def run_listener() -> None:
            try:
                await awaitable
            except Exception as error:
                log_failure(error, "A listener on %r failed", channel)

        loop = get_running_loop()
        task = loop.create_task(run_listener()) if loop else start_on_loop(run_listener())
        self._tasks.add(task)  # A loop holds its tasks only weakly.
        task.add_done_callback(self._tasks.discard)
