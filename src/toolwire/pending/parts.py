"""The long texts of an open turn with many calls, each in its own row.

Every update rewrites the turn's row, so with the texts inline, settling all its calls would take quadratic time. The
update that finishes the turn inlines them again: a finished turn is always one row.
"""

import json
from contextlib import suppress
from functools import partial
from time import time

from toolwire._utils.ids import generate_token, hash_parts
from toolwire.errors import StoreError
from toolwire.pending.record import StoredCall, StoredTurn
from toolwire.pending.serialization import serialize_call, serialize_turn
from toolwire.storage.base import Row, Store
from toolwire.storage.update import write_row

_MAX_CALLS_WITHOUT_PARTS = 8


class MissingPart(StoreError):
    """The turn has changed since its row was read, or the store is damaged."""


class Parts:
    """The parts that one version of a turn's row references."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._texts_by_id: dict[str, str] = {}
        self._ids_by_text: dict[str, str] = {}
        self._serialized_calls: dict[str, tuple[StoredCall, str]] = {}

    def load(self, previous: Parts | None, part_id: str) -> str:
        """Return a part's text. Parts are immutable, so one that the `previous` version has is not read again."""
        text = previous._texts_by_id.get(part_id) if previous else None
        if text is None:
            row = self._store.get(part_id)
            if row is None or row.version != 1:
                raise MissingPart(f"The store is damaged: it lacks the row {part_id}.")
            text = json.loads(row.data)
        self._add(part_id, text)
        return text

    def serialize(self, turn: StoredTurn) -> tuple[str, Parts]:
        """Return the data and the parts of the next version of the row, storing the new parts of `turn`."""
        parts = Parts(self._store)
        if not _should_use_parts(turn):
            return serialize_inline(turn), parts
        parts._texts_by_id = self._texts_by_id.copy()
        parts._ids_by_text = self._ids_by_text.copy()
        save_part = partial(parts._save, turn)
        for call in turn.calls:
            cached = self._serialized_calls.get(call.id)
            if cached is None or cached[0] is not call:
                cached = call, serialize_call(call, save_part)
            parts._serialized_calls[call.id] = cached
        return serialize_turn(turn, [text for _, text in parts._serialized_calls.values()], save_part), parts

    def discard(self, turn: StoredTurn, retained: Parts) -> None:
        """Empty the parts that are not in `retained`. A `Store` has no delete, but may now drop them at any time."""
        with suppress(StoreError):  # The remaining parts will expire.
            for part_id in self._texts_by_id.keys() - retained._texts_by_id.keys():
                write_row(self._store, _create_part_row(turn, part_id, version=2, closes_at=0, data=""))

    def _save(self, turn: StoredTurn, text: str) -> str:
        part_id = self._ids_by_text.get(text)
        if part_id is None:
            part_id = f"part:{generate_token()}"
            write_row(self._store, _create_part_row(turn, part_id, 1, _compute_part_expiry(turn), json.dumps(text)))
            self._add(part_id, text)
        return part_id

    def _add(self, part_id: str, text: str) -> None:
        self._texts_by_id[part_id] = text
        self._ids_by_text[text] = part_id


def serialize_inline(turn: StoredTurn) -> str:
    """Return the data of a row that has no parts."""
    return serialize_turn(turn, [serialize_call(call, None) for call in turn.calls], None)


def _should_use_parts(turn: StoredTurn) -> bool:
    """Return whether `turn` benefits from parts, and will close before they expire."""
    if len(turn.calls) <= _MAX_CALLS_WITHOUT_PARTS or turn.finished:
        return False
    if any(call.is_suspendable for call in turn.calls):  # A suspension can extend the turn past its parts.
        return False
    return turn.compute_closing_time(time()) < _compute_part_expiry(turn)


def _create_part_row(turn: StoredTurn, part_id: str, version: int, closes_at: float, data: str) -> Row:
    return Row(part_id, version, hash_parts(turn.owner), "part", turn.created_at, closes_at, data)


def _compute_part_expiry(turn: StoredTurn) -> float:
    return max(call.expires_at for call in turn.calls) + 1
