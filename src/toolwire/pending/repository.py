"""Read stored turns, and update them atomically."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from threading import RLock
from time import time
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from toolwire._utils.fork import ProcessLocal
from toolwire._utils.ids import generate_token, hash_parts
from toolwire.bus import Bus
from toolwire.pending.decisions import ANY_OWNER, Owner
from toolwire.pending.parts import MissingPart, Parts, serialize_inline
from toolwire.pending.record import StoredCall, StoredTurn, create_unknown_call_error
from toolwire.pending.serialization import deserialize_turn
from toolwire.storage.base import NEVER, NO_LABELS, Position, Row, RowState, Store
from toolwire.storage.lease import Lease, create_heartbeat
from toolwire.storage.query import find_rows
from toolwire.storage.update import update_row, write_row

_TURN_ID_PATTERN = re.compile("[0-9a-f]{32}")
_MAX_CACHED_TURNS = 256
_MAX_CACHED_LARGE_TURNS = 4
_MAX_SMALL_TURN_SIZE = 50_000
_LOCK_TIMEOUT = 2
_MIN_RESULT_RETENTION = 24 * 60 * 60

type TurnUpdate = Callable[[StoredTurn], object]
"""Mutates a copy of the turn. It may be repeated, and must replace a field's list or dict instead of mutating it."""


class UpdateResult(NamedTuple):
    turn: StoredTurn
    """The turn after the update."""
    calls_to_publish: list[StoredCall]
    """The calls that this update made pending, or gave their outcome."""


class _Version(NamedTuple):
    """A row and its parsed content. Threads share it, so `turn` is never mutated."""

    row: Row
    turn: StoredTurn
    parts: Parts


class TurnRepository:
    """The turns in `store`. A registry shares one with its subsets. Every method may block.

    Args:
        store: The registry's store.
        lease_duration: Seconds without a renewal after which a running call is "unknown".
        expires_in: Seconds for which a call is pending, unless its tool overrides it.
    """

    def __init__(self, store: Store, lease_duration: float, expires_in: float) -> None:
        self.store = store
        self.expires_in = expires_in
        self.finished_turns = Bus()
        """Has a channel for each turn id, which wakes `wait` when this process finishes that turn."""
        self.retries = create_heartbeat(lease_duration)
        """Repeats failed writes on its own thread, so that a backlog never delays a lease renewal."""
        self.create_lease = partial(Lease, lease_duration, create_heartbeat(lease_duration))
        self._turn_locks: ProcessLocal[WeakValueDictionary[str, RLock]] = ProcessLocal(WeakValueDictionary)
        self._cache: dict[str, _Version] = {}

    def get(self, turn_id: str) -> StoredTurn:
        """Return a copy of a turn, whoever owns it. Raises `UnknownCall`."""
        _validate_turn_id(turn_id)
        return self._require_version(self.store.get(turn_id)).turn.copy()

    def get_cached(self, turn_id: str) -> StoredTurn | None:
        """Return a copy of the last version of an open turn that this process has seen, without blocking.

        A turn with a key is excluded: once it is pruned, another turn can have its id and its version.
        """
        cached = self._cache.get(turn_id)
        return cached.turn.copy() if cached and not cached.turn.key_expires_at and not cached.turn.is_held else None

    def find(
        self, state: RowState, owner: Owner, *, after: Position, limit: int | None, labels: Sequence[str] = ()
    ) -> tuple[list[StoredTurn], Position | None]:
        """Return the next turns in `state`, oldest first, and the position to continue from, or None at the end."""
        owner_hash = None if owner is ANY_OWNER else hash_parts(owner)
        rows = find_rows(self.store, state, owner_hash, labels=labels, after=after, limit=limit)
        versions = [self._parse_row(row) for row in rows if _TURN_ID_PATTERN.fullmatch(row.id)]
        position = (rows[-1].created_at, rows[-1].id) if len(rows) == limit else None
        return [version.turn for version in versions if version], position

    def insert(self, turn: StoredTurn) -> UpdateResult | None:
        """Store a new turn. Returns None if its id exists."""
        token = _generate_write_token()
        turn.write_tokens += token
        row = _create_row(turn, 1, serialize_inline(turn))
        if not write_row(self.store, row, token):
            return None
        self._cache_version(_Version(row, turn, Parts(self.store)))
        return UpdateResult(turn, [call for call in turn.calls if call.awaits_decision or call.state == "done"])

    def update(
        self, turn_id: str, update: TurnUpdate, *, use_cache: bool = False, force_write: bool = False
    ) -> UpdateResult:
        """Apply `update` by compare-and-swap. If it raises, nothing is written.

        Args:
            turn_id: The turn to update.
            update: The change.
            use_cache: Try the cached version first, which saves a read. `update` must not raise on a stale version.
            force_write: Write even if nothing changed, so that an earlier write that is still in flight cannot succeed.
        """
        _validate_turn_id(turn_id)
        # This process's writers of one turn queue up, since each lost race costs a read and a write. The lock is
        # only an optimization, so one that is stuck on a dead connection does not block the others.
        lock = self._turn_locks.get().setdefault(turn_id, RLock())
        is_locked = lock.acquire(timeout=_LOCK_TIMEOUT)
        try:
            cached = self._cache.get(turn_id) if use_cache else None
            result, is_current = self._swap(turn_id, update, cached and cached.row, force_write)
            return result if is_current else self._swap(turn_id, update, None, force_write)[0]
        finally:
            if is_locked:
                lock.release()

    def _swap(
        self, turn_id: str, update: TurnUpdate, cached_row: Row | None, force_write: bool
    ) -> tuple[UpdateResult, bool]:
        """Return the result, and False if it is only that `update` changes nothing in a `cached_row`."""
        token = _generate_write_token()
        old = new = result = None
        is_current = True

        def create_next_row(row: Row | None) -> Row | None:
            nonlocal old, new, result, is_current
            if old and new:  # The previous attempt lost the race.
                new.parts.discard(new.turn, retained=old.parts)
            old, new = self._require_version(row), None
            turn = old.turn.copy()
            update(turn)
            changes = _find_changes(old.turn, turn)
            result = UpdateResult(turn, [call for call, before in changes if _should_publish(call, before)])
            # Format 1 gave an unknown outcome an ordinary closing time, so `prune` would delete it.
            could_be_pruned = old.row.closes_at != NEVER and turn.has_unknown_outcome
            if not (changes or vars(turn) != vars(old.turn) or could_be_pruned or force_write):
                is_current = row is not cached_row
                return None
            turn.write_tokens += token
            data, parts = old.parts.serialize(turn)
            new = _Version(_create_row(turn, old.row.version + 1, data), turn, parts)
            # If `_require_version` had to read a newer row, this write fails and is repeated on that one.
            return new.row

        if update_row(self.store, turn_id, create_next_row, cached_row=cached_row, marker=token) and old and new:
            old.parts.discard(new.turn, retained=new.parts)
            self._cache_version(new)
        assert result is not None
        return result, is_current

    def _require_version(self, row: Row | None) -> _Version:
        version = self._parse_row(row)
        if version is None:
            raise create_unknown_call_error()
        self._cache_version(version)
        return version

    def _parse_row(self, row: Row | None) -> _Version | None:
        """Return the content of `row`, or of a newer version if its parts have been discarded since it was read."""
        while row and row.state != "evicted":
            cached = self._cache.get(row.id)
            if cached and (cached.row.version, cached.row.data) == (row.version, row.data):
                return cached
            parts = Parts(self.store)
            try:
                return _Version(row, deserialize_turn(row, partial(parts.load, cached and cached.parts)), parts)
            except MissingPart:
                latest_row = self.store.get(row.id)
                if latest_row and latest_row.version == row.version:
                    raise
                row = latest_row
        return None

    def _cache_version(self, version: _Version) -> None:
        """Keep the most recent open turns, so that the next update neither reads nor parses them."""
        # Copy on write, so threads need no lock. A lost or stale entry only costs a read.
        cache = self._cache.copy()
        cache.pop(version.row.id, None)
        if version.row.state == "open":
            cache[version.row.id] = version
        while len(cache) > _MAX_CACHED_TURNS:
            del cache[next(iter(cache))]
        if len(version.row.data) > _MAX_SMALL_TURN_SIZE:
            large_ids = [turn_id for turn_id, cached in cache.items() if len(cached.row.data) > _MAX_SMALL_TURN_SIZE]
            for turn_id in large_ids[:-_MAX_CACHED_LARGE_TURNS]:
                del cache[turn_id]
        self._cache = cache


def create_labels(metadata: Any) -> tuple[str, ...]:
    """Return a digest of each item of `metadata` whose value is a string, a whole number, a boolean or None."""
    items = metadata.items() if isinstance(metadata, Mapping) else ()
    scalars = [(key, int(value) if isinstance(value, float) and value.is_integer() else value) for key, value in items]
    return tuple(hash_parts(json.dumps(item))[:16] for item in scalars if isinstance(item[1], str | int | None))


def _validate_turn_id(turn_id: object) -> None:
    if not isinstance(turn_id, str) or not _TURN_ID_PATTERN.fullmatch(turn_id):
        raise create_unknown_call_error()


def _generate_write_token() -> str:
    return f"<{generate_token()[:12]}>"


def _create_row(turn: StoredTurn, version: int, data: str) -> Row:
    closes_at = turn.compute_closing_time(time())
    state = turn.row_state
    labels = create_labels(json.loads(turn.metadata)) if state == "open" and turn.metadata else ()
    columns = (turn.id, version, hash_parts(turn.owner), state, turn.created_at, closes_at, data)
    idle_at = _compute_idle_time(turn, closes_at)
    return Row(*columns, labels=labels or NO_LABELS, key_expires_at=turn.key_expires_at, idle_at=idle_at)


def _compute_idle_time(turn: StoredTurn, closes_at: float) -> float:
    """Return when `turn` counts as abandoned: once its calls have expired, or a day later if it has another outcome."""
    if turn.finished and all(call.status != "expired" for call in turn.calls):
        return NEVER
    has_outcome = any(call.step or call.state == "running" or call.status in ("ok", "error") for call in turn.calls)
    return closes_at + (_MIN_RESULT_RETENTION if has_outcome else 0)


def _find_changes(old_turn: StoredTurn, turn: StoredTurn) -> list[tuple[StoredCall, StoredCall]]:
    """Return each changed call with its old version. The others become the old objects, which `Parts` has cached."""
    changes = []
    for index, old_call in enumerate(old_turn.calls):
        call = turn.calls[index]
        if call is old_call or vars(call) == vars(old_call):
            turn.calls[index] = old_call
        else:
            changes.append((call, old_call))
    return changes


def _should_publish(call: StoredCall, before: StoredCall) -> bool:
    if call.awaits_decision:
        return not before.awaits_decision or (before.id, before.step) != (call.id, call.step)
    return call.state == "done" and before.status != call.status
