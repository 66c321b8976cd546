"""Read and edit the blocks of a history, which are dicts or SDK objects. An edit returns a copy."""

from collections.abc import Container, Mapping
from typing import Any

from toolwire.providers.history.neutral import KeyPath
from toolwire.providers.payload import Fields, view
from toolwire.providers.replay import replay_block

REMOVED = sentinel("REMOVED")
"""Replaces a message or a block that is to be removed."""


def get_value(block: Any, path: KeyPath) -> Any:
    """Return the value at `path` in `block`, or None if it has none or `path` is empty."""
    for key in path:
        block = view(block).get(key)
    return block if path else None


def with_value(block: Any, path: KeyPath, value: Any) -> Fields:
    """Return `block` with `value` at `path`."""
    key = path[0]
    if len(path) > 1:
        value = with_value(view(block).get(key), path[1:], value)
    fields = block if isinstance(block, Mapping) else replay_block(block)
    return {**fields, key: value}


def without_keys(block: Any, keys: Container[str]) -> Any:
    """Return `block` without `keys`. An SDK object is unchanged, because its SDK omits its own additions."""
    if not isinstance(block, Mapping) or not any(key in keys for key in block):
        return block
    return {key: value for key, value in block.items() if key not in keys}


def list_items(block: Any, key: str) -> list[Any]:
    """Return the list at `key` in `block`, or an empty list if the value is not a list."""
    items = view(block).get(key)
    return list(items) if isinstance(items, (list, tuple)) else []


def with_items(block: Any, key: str, items: list[Any]) -> Any:
    """Return `block` with `items` at `key`: `block` itself if they are unchanged, or `REMOVED` if none remains."""
    if items == list_items(block, key):
        return block
    items = [item for item in items if item is not REMOVED]
    return with_value(block, (key,), items) if items else REMOVED
