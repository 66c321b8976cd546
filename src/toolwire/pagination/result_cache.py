"""The cache of untruncated results: a fixed set of rows in the registry's store.

Each result is compressed and split into chunks, which are spread over shards. A shard's index row records whose chunk
each of its rows holds. When none is free, a chunk overwrites the oldest row of the owner who holds the most there.
Storage is therefore bounded in any store, even if it is never pruned.
"""

import json
import re
import secrets
import zlib
from base64 import b64decode, b64encode
from collections import Counter, defaultdict
from collections.abc import Sequence
from hashlib import sha256
from math import ceil
from time import time
from typing import NamedTuple

from toolwire._utils.ids import hash_parts
from toolwire.storage.base import Row, Store
from toolwire.storage.update import update_row

_SHARD_COUNT = 32
_SHARD_SIZE = 64
# Format 2 has a ring buffer below this row number, in which a result's rows are consecutive.
_FORMAT_2_ROW_COUNT = 2048
_CHUNK_SIZE = 256_000
# Limits how many other results one result can evict.
_MAX_CHUNKS = 128
_MAX_RESULT_LENGTH = 100_000_000
_RESULT_ID = re.compile(r"r([0-9]{1,4})_[0-9a-f]{20}")

type _Index = dict[str, tuple[str, int, int]]
"""For each chunk in a shard, oldest first: its key -> a digest of its owner, its expiry, and its row number."""


class CachedResult(NamedTuple):
    text: str
    max_size: int
    """The `max_result_size` of the tool that returned it, which also limits each page."""


class ResultCache:
    """Caches results for `ttl` seconds. Its methods block, and raise `StoreError` if the store fails."""

    def __init__(self, store: Store, ttl: float) -> None:
        self._store = store
        self._ttl = ttl

    def save(self, result: CachedResult, owner: str | None) -> str | None:
        """Store `result` for `owner` and return a new random id, or None if it is too large."""
        token = secrets.token_hex(10)
        return self._save_results({token: result}, owner).get(token)

    def save_all(self, results: Sequence[CachedResult], owner: str | None) -> list[str | None]:
        """Like `save` for each result, except that one which is already cached keeps its id and its rows.

        Each is then readable for at least half of `ttl`. If they exceed the owner's share, the first ones get None.
        """
        tokens = [hash_parts(owner, result.text, str(result.max_size))[:20] for result in results]
        result_ids = self._save_results(dict(zip(tokens, results, strict=True)), owner)
        return [result_ids.get(token) for token in tokens]

    def load(self, result_id: str, owner: str | None) -> CachedResult | None:
        """Return the result, or None if `result_id` is unknown, has expired, or does not belong to `owner`."""
        match = _RESULT_ID.fullmatch(result_id)
        if match is None:
            return None
        row_numbers = [int(match[1])]
        chunks: list[str] = []
        while len(chunks) < len(row_numbers):
            row = self._store.get(f"page:{row_numbers[len(chunks)]}")
            if row is None or row.closes_at <= time():
                return None
            access_hash, locations, max_size, chunk = row.data.split(" ")
            if access_hash != _compute_access_hash(result_id, owner):
                return None
            row_numbers = _parse_row_numbers(row_numbers[0], locations)
            chunks.append(chunk)
        return CachedResult(zlib.decompress(b64decode("".join(chunks))).decode(), int(max_size))

    def _save_results(self, results: dict[str, CachedResult], owner: str | None) -> dict[str, str]:
        """Store each result under its token, and return the ids of those that fit, by token."""
        owner_hash, closes_at = hash_parts(owner), time() + self._ttl
        chunks = {token: _split_into_chunks(result.text) for token, result in results.items()}
        keys_by_shard = defaultdict(list)
        for token, texts in chunks.items():
            for offset in range(len(texts)):
                keys_by_shard[(int(token, 16) + offset) % _SHARD_COUNT].append(f"{token}.{offset}")
        index: _Index = {}
        for shard, keys in keys_by_shard.items():
            index |= self._reserve_rows(shard, keys, owner_hash[:8], closes_at)

        result_ids = {}
        for token, texts in chunks.items():
            row_numbers = [entry[2] for offset in range(len(texts)) if (entry := index.get(f"{token}.{offset}"))]
            if texts and len(row_numbers) == len(texts):
                result_id = result_ids[token] = f"r{row_numbers[0]}_{token}"
                locations = ",".join(map(str, row_numbers))
                header = f"{_compute_access_hash(result_id, owner)} {locations} {results[token].max_size}"
                for number, text in zip(row_numbers, texts, strict=True):
                    row = Row(f"page:{number}", 1, owner_hash, "cache", time(), closes_at, f"{header} {text}")
                    self._write_chunk(row)
        return result_ids

    def _reserve_rows(self, shard: int, keys: list[str], owner: str, closes_at: float) -> _Index:
        """Add or renew an entry for each of `keys` in the index of `shard`, and return that index."""
        row_id, first_number = f"page:index:{shard}", _FORMAT_2_ROW_COUNT + shard * _SHARD_SIZE
        index: _Index = {}

        def add_entries(row: Row | None) -> Row:
            nonlocal index
            now = time()
            index = {key: entry for key, entry in json.loads(row.data).items() if entry[1] > now} if row else {}
            for key in keys:
                number = index.pop(key)[2] if key in index else _allocate_row(index, first_number)
                index[key] = owner, ceil(closes_at), number
            data = json.dumps(index, separators=(",", ":"))
            return Row(row_id, 1, "", "index", now, max(closes_at, row.closes_at if row else 0), data)

        update_row(self._store, row_id, add_entries)
        return index

    def _write_chunk(self, row: Row) -> None:
        def replace_if_stale(stored: Row | None) -> Row | None:
            is_fresh = stored and stored.data == row.data and stored.closes_at > row.closes_at - self._ttl / 2
            return None if is_fresh else row

        update_row(self._store, row.id, replace_if_stale)


def _split_into_chunks(text: str) -> list[str]:
    """Compress and split `text`. Returns no chunks if it is too large."""
    if len(text) > _MAX_RESULT_LENGTH:
        return []
    compressed = b64encode(zlib.compress(text.encode(), level=1)).decode()
    chunks = [compressed[start : start + _CHUNK_SIZE] for start in range(0, len(compressed), _CHUNK_SIZE)]
    return chunks if len(chunks) <= _MAX_CHUNKS else []


def _allocate_row(index: _Index, first_number: int) -> int:
    """Return a free row number. If there is none, evict the oldest entry of the owner who holds the most."""
    if free_numbers := set(range(first_number, first_number + _SHARD_SIZE)) - {entry[2] for entry in index.values()}:
        return min(free_numbers)
    ((largest_owner, _),) = Counter(entry[0] for entry in index.values()).most_common(1)
    return index.pop(next(key for key, entry in index.items() if entry[0] == largest_owner))[2]


def _parse_row_numbers(first_number: int, locations: str) -> list[int]:
    if first_number < _FORMAT_2_ROW_COUNT:
        return [(first_number + offset) % _FORMAT_2_ROW_COUNT for offset in range(int(locations))]
    return [int(number) for number in locations.split(",")]


def _compute_access_hash(result_id: str, owner: str | None) -> str:
    """Return the hash that prefixes each row of a result, so that reading requires both `result_id` and `owner`."""
    return sha256(json.dumps([result_id, owner]).encode()).hexdigest()
