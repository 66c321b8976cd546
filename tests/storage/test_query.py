"""The contract of `put` and `find_rows`, in every store."""

import random

import pytest

from toolwire import MemoryStore, Row
from toolwire.storage.base import NO_LABELS
from toolwire.storage.factory import open_store
from toolwire.storage.query import find_rows


class SevenColumnStore(MemoryStore):
    """Drops the hints of each row, and has its own `find`."""

    def put(self, row):
        id, version, owner, state, created_at, closes_at, data = row
        return super().put(Row(id, version, owner, state, created_at, closes_at, data[::-1]))

    def find(self, state, owner):
        return [row._replace(data=row.data[::-1]) for row in super().find(state, owner)]


def list_all_pages(store, owner, labels, limit):
    rows = page = find_rows(store, "open", owner, labels=labels, limit=limit)
    while len(page) == limit:
        page = find_rows(store, "open", owner, labels=labels, after=page[-1].position, limit=limit)
        rows = rows + page
    return rows


def assert_pages_have_every_match(store):
    generator, rows = random.Random(0), []
    for number in range(60):
        labels = tuple(generator.sample("abcdefghijkl", generator.choice([0, 1, 3, 8, 9])))
        row = Row(f"{number * 37 % 100:02}", 1, generator.choice("xy"), "open", number // 4, 99, "data", labels=labels)
        assert store.put(row)
        if number % 5:
            rows.append(row)
        assert store.put(row._replace(version=2, state="open" if number % 5 else "done"))
    rows = sorted((row._replace(version=2) for row in rows), key=lambda row: row.position)

    for owner, labels, limit in [
        (None, "", 7),
        ("x", "", 3),
        (None, "a", 4),
        ("y", "b", 2),
        (None, "cd", 5),
        ("x", "z", None),
    ]:
        candidates = [row for row in rows if owner in (None, row.owner)]
        expected = [row for row in candidates if not row.labels or set(labels) <= set(row.labels)]
        found = list_all_pages(store, owner, list(labels), limit)
        assert found == [row for row in candidates if row in found]
        assert [row for row in found if row in expected] == expected


def test_find_rows_pages_have_every_match_once_in_order(store):
    assert_pages_have_every_match(open_store(store))


def test_find_rows_uses_find_of_custom_store():
    assert_pages_have_every_match(SevenColumnStore())


def test_find_rows_uses_most_selective_label(store):
    store = open_store(store)
    for number in range(12):
        labels = ("production", f"tenant {number // 4}") if number else NO_LABELS
        store.put(Row(str(number), 1, "ana", "open", number, 99, "", labels=labels))
    rows = find_rows(store, "open", "ana", labels=["production", "tenant 2"], limit=3)
    assert [row.id for row in rows] == ["8", "9", "10"]


@pytest.mark.parametrize(("created_at", "expected"), [(2.5, True), (1.5, False)])
def test_put_compares_created_at_of_recreated_row(store, created_at, expected):
    store = open_store(store)
    assert store.put(Row("a", 1, "ana", "open", 2.5, 99, ""))
    assert store.put(Row("a", 2, "ana", "open", created_at, 99, "")) is expected
