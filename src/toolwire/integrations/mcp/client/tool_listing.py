"""Fetch a server's paginated tool list, tolerating invalid entries."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from toolwire.providers.tool_list_parser import SkippedEntry

_MAX_PAGES = 1000
_RAW_ENTRIES_KEY = "toolwire/entries"


class ToolListing(NamedTuple):
    """The raw `tools/list` entries. `skipped` reports pages that were not fetched."""

    entries: list[Any]
    skipped: list[SkippedEntry]
    instructions: str


type ListingCallback = Callable[[ToolListing], None]


async def fetch_tool_listing(client: Client) -> ToolListing:
    """Fetch all pages. `client` must have the `filter_invalid_tools` middleware."""
    pages: list[list[Any]] = []
    skipped: list[SkippedEntry] = []
    seen_cursors: set[str | None] = set()
    cursor = None
    while True:
        seen_cursors.add(cursor)
        entries, cursor = await _fetch_page(client, cursor)
        if entries not in pages:
            pages.append(entries)

        # An empty string is a valid cursor, but some servers also use it to mark the last page.
        if cursor is None or (cursor == "" and cursor in seen_cursors):
            break
        if cursor in seen_cursors or len(seen_cursors) == _MAX_PAGES:
            skipped.append(SkippedEntry(f"pages after {len(seen_cursors)}", "tools/list pagination does not terminate"))
            break
    return ToolListing([entry for page in pages for entry in page], skipped, client.instructions or "")


async def _fetch_page(client: Client, cursor: str | None) -> tuple[list[Any], str | None]:
    try:
        page = await client.list_tools(cursor=cursor)
    except MCPError as error:
        if cursor == "" and not isinstance(error, ConnectionClosedError):
            return [], None
        raise
    return (page.meta or {})[_RAW_ENTRIES_KEY], page.next_cursor


async def filter_invalid_tools(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Hide invalid entries from the SDK, which would reject the whole page. Store the raw entries in `_meta`."""
    response = await call_next(message)
    entries = response.get("tools")
    if message.method != "tools/list" or not isinstance(entries, list):
        return response
    version = message.context.protocol_version
    valid_entries = [entry for entry in entries if _is_valid_page(response | {"tools": [entry]}, version)]
    return response | {"tools": valid_entries, "_meta": {_RAW_ENTRIES_KEY: entries}}


def _is_valid_page(page: dict[str, Any], version: str) -> bool:
    try:
        validate_server_result("tools/list", version, page)
        types.ListToolsResult.model_validate(page, by_name=False)
    except ValidationError:
        return False
    return True
