"""Store a chat's state in one row of the registry's store, locked by a lease."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache
from time import time
from typing import Any

from toolwire._utils.ids import hash_parts
from toolwire.errors import StoreError
from toolwire.integrations.web.chat_codec import decode_chat_state, encode_chat_state, migrate_format_1
from toolwire.integrations.web.chat_state import ChatState
from toolwire.storage.base import NEVER, Row, Store
from toolwire.storage.lease import Lease, create_heartbeat, is_lease_expired
from toolwire.storage.update import update_row

FORMAT = 3
LEASE_SECONDS = 15
POLL_SECONDS = 0.1

_get_shared_heartbeat = cache(create_heartbeat)


class ChatStore:
    """One request's access to one chat's row."""

    def __init__(self, store: Store, owner: str, chat_id: str) -> None:
        self._store = store
        self._row_id = f"chat:{hash_parts(owner, chat_id)}"
        self._owner_hash = hash_parts(owner)
        self._lease = Lease(LEASE_SECONDS, _get_shared_heartbeat(LEASE_SECONDS))
        self.interrupted_length = 0
        """The length of a history that an earlier request began to save, if it never saved the matching state."""

    async def read(self) -> tuple[ChatState, bool]:
        """Return the state without locking it, and whether another request holds the lock."""
        data = _decode_row(await asyncio.to_thread(self._store.get, self._row_id))
        return decode_chat_state(data["state"]), _is_locked(data)

    @asynccontextmanager
    async def lock(self, is_cancelled: Callable[[], bool]) -> AsyncIterator[ChatState]:
        """Acquire the lease and yield the state. Raise `CancelledError` if `is_cancelled()` is true while waiting."""
        while not (row := await asyncio.to_thread(self._write, {}, acquire=True)):
            if is_cancelled():
                raise asyncio.CancelledError
            await asyncio.sleep(POLL_SECONDS)

        self._lease.start_renewal(lambda: self._write({}))
        try:
            data = _decode_row(row)
            self.interrupted_length = data.get("saving_length", 0)
            yield decode_chat_state(data["state"])
        finally:
            self._lease.stop_renewal()
            await asyncio.to_thread(self._write, {"holder": None, "until": time()})

    async def save(self, state: ChatState | None = None, *, saving_length: int | None = None) -> None:
        """Renew the lease, and store each argument that is given. Raise `StoreError` if the lease was lost.

        `saving_length` is the length of the history that is about to be saved, or 0 once `state` describes it.
        """
        changes = _build_state_fields(state) if state else {}
        if saving_length is not None:
            changes["saving_length"] = saving_length
        if not await asyncio.to_thread(self._write, changes):
            raise StoreError("The lease on this chat expired, and another request acquired it.")

    def _write(self, changes: dict[str, Any], acquire: bool = False) -> Row | None:
        """Apply `changes` and renew the lease. Return the new row, or None if this request does not hold the lease."""

        def apply_changes(row: Row | None) -> Row | None:
            data = _decode_row(row)
            can_acquire = acquire and not _is_locked(data)
            if data["holder"] != self._lease.holder and not can_acquire:
                return None
            data |= {"holder": self._lease.holder, "until": self._lease.compute_expiry(), **changes}
            # The application's history cannot restore the client's view, so a chat with messages is never pruned.
            idle_at = max(data["until"], data["waits_until"])
            closes_at = idle_at if data.get("is_empty") else NEVER
            return Row(self._row_id, 1, self._owner_hash, "chat", time(), closes_at, json.dumps(data), idle_at=idle_at)

        return update_row(self._store, self._row_id, apply_changes)


def _decode_row(row: Row | None) -> dict[str, Any]:
    """Return the data of `row` in the current format."""
    if row is None:
        return {"format": FORMAT, "holder": None, "until": 0, **_build_state_fields(ChatState())}

    data: dict[str, Any] = json.loads(row.data)
    if data["format"] == 1:
        data |= _build_state_fields(migrate_format_1(data.pop("bookmark")))
    elif data["format"] not in (2, FORMAT):  # Format 3 only adds fields that have defaults.
        raise StoreError(f"A stored chat has format {data['format']!r}; this toolwire reads formats up to {FORMAT}.")
    return data | {"format": FORMAT}


def _build_state_fields(state: ChatState) -> dict[str, Any]:
    # The state is nested as text, so that acquiring and renewing the lease does not parse the whole chat.
    return {
        "waits_until": state.last_pending_expiry,
        "is_empty": not state.exchanges,
        "state": encode_chat_state(state),
    }


def _is_locked(data: dict[str, Any]) -> bool:
    return data["holder"] is not None and not is_lease_expired(data["until"])
