"""The in-process store."""

from bisect import bisect_left, bisect_right, insort
from threading import Lock
from time import time

from toolwire._utils.fork import register_fork_handler
from toolwire.storage.base import ANY_LABEL, NEVER, TURN_STATES, Position, Row, RowState, StoreFull
from toolwire.storage.quota import Quota, Retention

_ROW_OVERHEAD_BYTES = 600
_DELETED_ON_EXPIRY = ("grant", "evicted", "cache", "index")
_RETENTION_BY_STATE: dict[RowState, Retention] = {"resumed": "closed", "cache": "cache"}

type _IndexKey = tuple[str, str | None, str | None]
"""A state, an owner or None, and a label or None."""

_EXPIRY_INDEX: _IndexKey = ("expiring", None, None)
"""Lists the rows that will expire or become idle, by that time."""


class MemoryStore:
    """Stores turns in memory. At capacity, it evicts cached results, resumed turns, and then expired turns and chats.

    Space is taken from the owner who holds the most. An unresumed turn is never evicted unless one of its calls has
    expired, and the key of an evicted turn stays reserved. An owner who has filled the store with these gets
    `StoreError` before any tool runs, while other owners may take it to twice its limits. The result of an executed
    call is always stored.

    Args:
        max_turns: The maximum number of turns.
        max_bytes: The maximum size of the stored data. Defaults to 128 MB.
    """

    def __init__(self, max_turns: int = 10_000, max_bytes: int = 128_000_000) -> None:
        self._turn_quota = Quota(max_turns)
        self._byte_quota = Quota(max_bytes)
        self._rows: dict[str, Row] = {}
        self._retentions: dict[str, Retention] = {}
        self._indexes: dict[_IndexKey, list[Position]] = {}
        self._lock = Lock()
        register_fork_handler(self)

    def get(self, id: str) -> Row | None:
        with self._lock:
            return self._rows.get(id)

    def put(self, row: Row) -> bool:
        with self._lock:
            stored = self._rows.get(row.id)
            if row.version != (stored.version if stored else 0) + 1 or (stored and stored.created_at != row.created_at):
                return False
            if stored:
                self._remove_row(stored)
            self._release_expired_rows()
            sizes = self._measure_row(row)
            # A part belongs to an update of its turn.
            is_new = stored is None and row.state != "part"
            if is_new and not all(quota.has_capacity(row.owner, size) for quota, size in sizes):
                raise StoreFull(
                    f"The memory store is full (max_turns={self._turn_quota.limit:,}, "
                    f"max_bytes={self._byte_quota.limit:,}) of unresumed turns and unexpired keys. Settle and resume "
                    "some, call prune(), or pass store=MemoryStore(max_turns=..., max_bytes=...) or a database URL."
                )
            for quota, size in sizes:
                while row_id := quota.select_eviction(size):
                    self._evict_row(self._rows[row_id])
            if row.state != "part" or row.data:  # An empty part has been discarded.
                self._add_row(row)
            return True

    def find(self, state: RowState, owner: str | None) -> list[Row]:
        with self._lock:
            return [self._rows[id] for _, id in self._indexes.get((state, owner, None), ())]

    def find_page(
        self, state: RowState, owner: str | None, label: str | None, after: Position, limit: int
    ) -> list[Row]:
        with self._lock:
            positions: list[Position] = []
            for indexed_label in {label, label and ANY_LABEL}:
                index = self._indexes.get((state, owner, indexed_label), [])
                start = bisect_right(index, after)
                positions += index[start : start + limit]
            return [self._rows[id] for _, id in sorted(positions)[:limit]]

    def prune(self, closed_before: float) -> int:
        with self._lock:
            closed_rows = [row for row in self._rows.values() if row.closes_at < closed_before]
            for row in closed_rows:
                self._remove_row(row)
            return sum(row.state in TURN_STATES for row in closed_rows)

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        if in_child:
            # A call that is pending in both processes could be approved and executed twice.
            for row in list(self._rows.values()):
                if row.state in ("open", "held", "part"):
                    self._remove_row(row)
        self._lock.release()

    def _release_expired_rows(self) -> None:
        """Make the rows past their `idle_at` evictable, and delete the expired rows that no reader needs."""
        while (index := self._indexes.get(_EXPIRY_INDEX)) and index[0][0] <= time():
            row = self._rows[index[0][1]]
            self._remove_row(row)
            if row.state not in _DELETED_ON_EXPIRY:
                self._add_row(row, "idle")

    def _evict_row(self, row: Row) -> None:
        self._remove_row(row)
        if row.state == "open":
            for _, id in list(self._indexes.get(("part", row.owner, None), ())):
                if self._rows[id].created_at == row.created_at and id in row.data:
                    self._remove_row(self._rows[id])
        if row.key_expires_at > time():
            self._add_row(Row(row.id, row.version + 1, row.owner, "evicted", row.created_at, row.key_expires_at, ""))

    def _add_row(self, row: Row, retention: Retention | None = None) -> None:
        retention = retention or _RETENTION_BY_STATE.get(row.state, "protected")
        self._rows[row.id], self._retentions[row.id] = row, retention
        for quota, size in self._measure_row(row):
            quota.pools[retention].set_size(row, size)
        for key, entry in _list_index_entries(row, retention):
            insort(self._indexes.setdefault(key, []), entry)

    def _remove_row(self, row: Row) -> None:
        del self._rows[row.id]
        retention = self._retentions.pop(row.id)
        for quota, _ in self._measure_row(row):
            quota.pools[retention].set_size(row, 0)
        for key, entry in _list_index_entries(row, retention):
            index = self._indexes[key]
            del index[bisect_left(index, entry)]
            if not index:
                del self._indexes[key]

    def _measure_row(self, row: Row) -> list[tuple[Quota, int]]:
        """Return each quota that `row` counts against, with its size there."""
        turn_sizes = [(self._turn_quota, 1)] if row.state in TURN_STATES else []
        return [*turn_sizes, (self._byte_quota, len(row.data) + _ROW_OVERHEAD_BYTES)]


def _list_index_entries(row: Row, retention: Retention) -> list[tuple[_IndexKey, Position]]:
    keys: list[_IndexKey] = [(row.state, None, None), (row.state, row.owner, None)]
    if row.state == "open":
        keys += [(row.state, None, label) for label in set(row.labels) or [ANY_LABEL]]
    position = row.position
    entries = [(key, position) for key in keys]
    expires_at = row.closes_at if row.state in _DELETED_ON_EXPIRY else row.idle_at
    if expires_at < NEVER and (retention == "protected" or row.state in _DELETED_ON_EXPIRY):
        entries.append((_EXPIRY_INDEX, (expires_at, row.id)))
    return entries
