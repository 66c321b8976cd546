"""Creation of a `Store` from the registry's `store` argument."""

lazy from urllib.parse import parse_qs, unquote

lazy from sqlalchemy import Engine

from toolwire.errors import MissingExtra, StoreError
from toolwire.storage.base import Store
from toolwire.storage.memory import MemoryStore
lazy from toolwire.storage.sql import SqlStore


def open_store(store: Store | Engine | str | None) -> Store:
    """Return the `Store` for None, a database URL, a SQLAlchemy engine or a `Store`, without connecting."""
    if store is None:
        return MemoryStore()
    if isinstance(store, str):
        return _open_url(store)
    if hasattr(store, "put"):
        return store  # type: ignore[return-value]
    if hasattr(store, "sync_engine"):
        raise StoreError("store must be a sync SQLAlchemy engine or a database URL, even in async code.")
    if not hasattr(store, "dialect") or not isinstance(store, Engine):
        raise StoreError(f"store must be a URL, a SQLAlchemy engine or a Store, got {type(store).__name__}.")
    if _is_in_memory(store.url.render_as_string()):
        raise StoreError("An in-memory SQLite engine cannot be shared between threads. Use a file, or store=None.")
    return SqlStore(store)


def _open_url(url: str) -> Store:
    backend = url.partition("://")[0].partition("+")[0]
    if "://" not in url or backend not in ("sqlite", "postgresql", "postgres"):
        raise StoreError('A store URL must have the form "sqlite:///calls.db" or "postgresql://host/database".')
    if _is_in_memory(url):
        return MemoryStore()
    try:
        return SqlStore(url)
    except ImportError as error:
        raise MissingExtra("sqlite" if backend == "sqlite" else "postgres") from error


def _is_in_memory(url: str) -> bool:
    """Return whether `url` names a SQLite database that exists only for the lifetime of one connection."""
    if not url.startswith("sqlite"):
        return False
    location, _, query = url.partition("://")[2].partition("?")
    options = parse_qs(query)
    name = unquote(location).removeprefix("/").removeprefix("file:")
    return name in ("", ":memory:") or options.get("mode") == ["memory"] or options.get("vfs") == ["memdb"]
