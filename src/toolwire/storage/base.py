"""The `Store` interface: versioned rows that are replaced by compare-and-swap."""

from typing import Any, Literal, NamedTuple, Protocol, Self

from toolwire.errors import StoreError

RowState = Literal["open", "unknown", "held", "done", "resumed", "evicted", "part", "chat", "grant", "cache", "index"]

TURN_STATES: tuple[RowState, ...] = ("open", "unknown", "held", "done", "resumed")
"""The states of a turn, in the order in which it passes through them."""

NO_LABELS = ("",)
"""The `labels` of an open turn that has no metadata."""

ANY_LABEL = "*"
"""The label under which a store indexes an open row whose labels it does not know."""

type Position = tuple[float, str]
"""The `created_at` and `id` of a row. Rows are listed in this order."""

NEVER = 253_402_214_400.0
"""The `closes_at` of a row that must be kept. It is a day in the year 9999, so it fits any timestamp column."""


class _Columns(NamedTuple):
    id: str
    version: int
    owner: str
    state: RowState
    created_at: float
    closes_at: float
    data: str


class Row(_Columns):
    """One stored turn, or other persistent state, as a tuple of seven columns.

    `labels`, `key_expires_at` and `idle_at` are hints for `put`, outside the tuple. A store need not keep them.

    Attributes:
        id: Unique in the store.
        version: 1 for a new row, and one more with each change.
        owner: A digest, so that any owner fits any index.
        state: What `find` selects by. A turn is "open" until every call has a result. It is then "unknown" while an
            outcome needs an operator, "held" while an outer call needs it, "done" until a caller resumes it, and
            "resumed" after that. An "evicted" row reserves the id of a deleted turn whose key has not expired.
            A "part" is a long text of an open turn, a "chat" is the state of a web chat, and a "grant" is a
            remembered approval. A "cache" row may be evicted before it closes, and an "index" row lists cache rows.
        created_at: Seconds since the epoch. It never changes.
        closes_at: When the row finished or will expire. It must be kept until then.
        data: ASCII text, opaque to the store.
        labels: Digests of an open turn's metadata items, or `NO_LABELS`. If empty, the row may have any label.
        key_expires_at: Until when a turn's id, which derives from its `key`, must not be reused.
        idle_at: From when a full store may evict an unresumed turn or a chat as a last resort, instead of failing.
    """

    labels: tuple[str, ...] = ()
    key_expires_at: float = 0
    idle_at: float = NEVER

    def __new__(cls, *values: Any, **fields: Any) -> Self:
        hint_names = fields.keys() & {"labels", "key_expires_at", "idle_at"}
        hints: dict[str, Any] = {name: fields.pop(name) for name in hint_names}
        row = super().__new__(cls, *values, **fields)
        vars(row).update(hints)
        return row

    def _replace(self, /, **changes: Any) -> Self:
        return type(self)(**self._asdict() | vars(self) | changes)

    @property
    def position(self) -> Position:
        return self.created_at, self.id


class Store(Protocol):
    """Persists rows. The methods are called from many threads, and raise `StoreError` when they fail.

    A store may also have the method of `PagedStore`, which makes queries independent of its size.
    """

    def get(self, id: str) -> Row | None:
        """Return the row with this id, if there is one."""

    def put(self, row: Row) -> bool:
        """Atomically write `row` if the stored version is the one before it (none, for version 1)."""

    def find(self, state: RowState, owner: str | None) -> list[Row]:
        """Return the rows in this state, oldest first: those of one owner, or of all if `owner` is None."""

    def prune(self, closed_before: float) -> int:
        """Delete the rows whose `closes_at` is before this time, and return their number."""


class PagedStore(Store, Protocol):
    def find_page(
        self, state: RowState, owner: str | None, label: str | None, after: Position, limit: int
    ) -> list[Row]:
        """Return the first `limit` rows in this state whose `position` is greater than `after`, in order.

        At most one of `owner` and `label` is given. Rows that lack `label` may be included.
        """


class StoreFull(StoreError):
    """The store is at capacity, and rejected a new row."""
