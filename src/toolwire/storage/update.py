"""Atomic updates of a row, by compare-and-swap. Every function here blocks."""

from collections.abc import Callable
from time import sleep

from toolwire._utils.backoff import Backoff
from toolwire.errors import StoreError
from toolwire.storage.base import Row, Store, StoreFull

_MAX_WRITE_ATTEMPTS = 4

type RowUpdate = Callable[[Row | None], Row | None]
"""Takes the stored row, or None if there is none. Returns its replacement, or None to leave it unchanged."""


def update_row(
    store: Store, row_id: str, update: RowUpdate, *, cached_row: Row | None = None, marker: str | None = None
) -> Row | None:
    """Apply `update` to a row, repeating it while other writers come first.

    Args:
        store: The store that holds the row.
        row_id: The row's id.
        update: Returns the new row, whose `version` and `created_at` are then derived from the stored row.
        cached_row: A version that is probably current. It saves the first read.
        marker: As for `write_row`.

    Returns:
        The row that was written, or None if `update` returned None.
    """
    row = cached_row or store.get(row_id)
    while new_row := update(row):
        new_row = new_row._replace(version=row.version + 1 if row else 1, created_at=(row or new_row).created_at)
        if write_row(store, new_row, marker):
            return new_row
        row = store.get(row_id)
    return None


def write_row(store: Store, row: Row, marker: str | None = None) -> bool:
    """Put `row`, and return whether it was written, even if the store's reply is lost.

    Args:
        store: The store to write to.
        row: The new version of the row.
        marker: Text that only this write adds to `row.data`, and that later writes keep. Defaults to all of `row.data`.

    Raises:
        StoreError: Every attempt failed. The row may or may not have been written.
    """
    last_error: Exception | None = None
    backoff = Backoff(0.05, 0.2)
    for _ in range(_MAX_WRITE_ATTEMPTS):
        try:
            if last_error:
                sleep(backoff.delay)
                backoff.increase()
                stored_row = store.get(row.id)
                if stored_row and stored_row.version >= row.version:
                    return (marker or row.data) in stored_row.data
            # A retry is safe, because only one write can succeed with this version.
            if store.put(row):
                return True
            if last_error is None:
                return False
        except StoreFull:
            raise
        except Exception as error:
            last_error = error
    if isinstance(last_error, StoreError):
        raise last_error
    raise StoreError(f"Writing to the store failed with {type(last_error).__name__}.") from last_error
