"""Send `notifications/tools/list_changed` to clients."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import ServerEvent, ToolsListChanged

from toolwire.toolset import ToolSet


class ListChangedServer(Server[Any]):
    """An SDK `Server` that also declares `listChanged` to clients older than revision 2026-07-28."""

    def create_initialization_options(
        self, notification_options: NotificationOptions | None = None, *args: Any, **kwargs: Any
    ) -> InitializationOptions:
        notification_options = notification_options or NotificationOptions(tools_changed=True)
        return super().create_initialization_options(notification_options, *args, **kwargs)


class ToolChangeBus:
    """The SDK's `SubscriptionBus` protocol, backed by the change events of `toolset`."""

    def __init__(self, toolset: ToolSet) -> None:
        self._toolset = toolset

    async def publish(self, event: ServerEvent) -> None:
        raise NotImplementedError("ToolChangeBus is read-only: its events come from the ToolSet.")

    def subscribe(self, listener: Callable[[ServerEvent], None]) -> Callable[[], None]:
        """Call `listener` on the running event loop after changes from any thread, coalescing consecutive ones."""
        loop = asyncio.get_running_loop()
        notified_version = self._toolset.version

        def notify_if_changed() -> None:
            nonlocal notified_version
            if notified_version != self._toolset.version:
                notified_version = self._toolset.version
                listener(ToolsListChanged())

        def on_change() -> None:
            with suppress(RuntimeError):  # The event loop is closed.
                loop.call_soon_threadsafe(notify_if_changed)

        return self._toolset.on_change(on_change)

    async def notify_session(self, context: ServerRequestContext[Any], params: object) -> None:
        """Notify a client older than revision 2026-07-28 of each change, until the SDK cancels this at session end."""
        changed = asyncio.Event()
        unsubscribe = self.subscribe(lambda event: changed.set())
        try:
            while True:
                await changed.wait()
                changed.clear()
                await context.session.send_tool_list_changed()
        finally:
            unsubscribe()
