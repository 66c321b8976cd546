"""Filtered and paged queries on any `Store`."""

from collections.abc import Sequence
from typing import TypeIs

from toolwire.storage.base import PagedStore, Position, Row, RowState, Store

BATCH_SIZE = 2_000
"""Rows are read and deleted in batches, so that no statement exceeds the timeout or starves writers."""


def find_rows(
    store: Store,
    state: RowState,
    owner: str | None,
    *,
    labels: Sequence[str] = (),
    after: Position = (0.0, ""),
    limit: int | None = None,
) -> list[Row]:
    """Return the rows in `state` whose `position` is greater than `after`, in order. Blocks.

    Args:
        store: The store to read.
        state: The state of the rows.
        owner: The digest of their owner, or None for every owner.
        labels: Every open row that has all of these is returned. Other rows may be too, so the caller filters again.
        after: The position of the last row of the previous page.
        limit: The maximum number of rows. Fewer are returned only if no more exist.
    """
    if not _is_paged(store):
        found_rows = [row for row in store.find(state, owner) if (row.created_at, row.id) > after]
        return sorted(found_rows, key=lambda row: (row.created_at, row.id))[:limit]
    return find_paged_rows(store, state, owner, labels, after, limit)


def find_paged_rows(
    store: PagedStore, state: RowState, owner: str | None, labels: Sequence[str], after: Position, limit: int | None
) -> list[Row]:
    filters: list[tuple[str | None, str | None]] = [(None, label) for label in labels if state == "open"]
    if owner is not None or not filters:
        filters.append((owner, None))
    page_size = min(limit or BATCH_SIZE, BATCH_SIZE)
    rows: list[Row] = []
    while limit is None or len(rows) < limit:
        # Each filter's page has every match up to its last row, so the page that ends last is the most selective.
        pages = [store.find_page(state, *arguments, after, page_size) for arguments in filters]
        page = min(pages, key=lambda page: (len(page), -page[-1].created_at if page else 0))
        rows += [row for row in page if owner in (None, row.owner)]
        if len(page) < page_size:
            break
        after = page[-1].position
    return rows[:limit]


def _is_paged(store: Store) -> TypeIs[PagedStore]:
    """Return whether one class defines `find` and `find_page`. A subclass's or a wrapper's `find` is not bypassed."""
    return next(("find_page" in vars(base) for base in type(store).__mro__ if "find" in vars(base)), False)
