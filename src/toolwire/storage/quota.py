"""Sharing of one limit of the memory store between owners."""

from bisect import bisect_left, insort
from collections import OrderedDict, defaultdict
from itertools import count
from typing import Literal, get_args

from toolwire.storage.base import Row

type Retention = Literal["protected", "idle", "closed", "cache"]

_RESERVED_CACHE_SHARE = 0.25
"""Cache rows below this share of the limit are evicted last. Otherwise, a full store could not cache a result."""


class _Pool:
    """The sizes of some rows, by owner."""

    def __init__(self) -> None:
        self.total = 0
        self._usage: dict[str, int] = {}
        self._rows: defaultdict[str, OrderedDict[str, tuple[int, int]]] = defaultdict(OrderedDict)
        self._ranking: list[tuple[int, int, str]] = []
        self._sequence = count()

    def get_usage(self, owner: str) -> int:
        return self._usage.get(owner, 0)

    def get_max_usage(self) -> int:
        return self._ranking[-1][0] if self._ranking else 0

    def select_row(self) -> tuple[str, str]:
        """Return the id and the owner of the oldest row of the owner who holds the most."""
        owner = self._ranking[-1][2]
        return next(iter(self._rows[owner])), owner

    def set_size(self, row: Row, size: int) -> None:
        """Add `row`, or remove it if `size` is 0."""
        owner, rows = row.owner, self._rows[row.owner]
        if rows:
            del self._ranking[bisect_left(self._ranking, self._get_rank(owner))]
        if size:
            rows[row.id] = next(self._sequence), size
        change = size or -rows.pop(row.id)[1]
        self.total += change
        self._usage[owner] = self.get_usage(owner) + change
        if rows:
            insort(self._ranking, self._get_rank(owner))
        else:
            del self._rows[owner], self._usage[owner]

    def _get_rank(self, owner: str) -> tuple[int, int, str]:
        """Order owners by usage, and equal ones by the age of their oldest row."""
        return self._usage[owner], -next(iter(self._rows[owner].values()))[0], owner


class Quota:
    """A limit on the total size of rows. It is exceeded, up to twice over, only so that no owner blocks another."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.pools: dict[Retention, _Pool] = {name: _Pool() for name in get_args(Retention.__value__)}

    def has_capacity(self, owner: str, size: int) -> bool:
        """Return whether `owner` may add a row: one who holds more than is left of twice the limit may not."""
        protected = self.pools["protected"]
        usage = protected.get_usage(owner)
        # Results can take an owner past the limit, which must not affect the others.
        total = protected.total - max(0, protected.get_max_usage() - self.limit)
        return usage + size <= self.limit and usage <= 2 * self.limit - (total + size)

    def select_eviction(self, size: int) -> str | None:
        """Return the id of a row to evict before a row of `size` is added, or None."""
        protected, idle, closed, cache = self.pools.values()
        excess = protected.total + idle.total + closed.total + cache.total + size - self.limit
        pool = closed if closed.total else idle
        if not pool.total or cache.total > self.limit * _RESERVED_CACHE_SHARE:
            pool = cache
        if excess <= 0 or not pool.total:
            return None
        row_id, owner = pool.select_row()
        if protected.get_max_usage() > sum(other.get_usage(owner) for other in self.pools.values()):
            excess -= protected.get_max_usage()  # Another owner holds more, in rows that cannot be evicted.
        return row_id if excess > 0 else None
