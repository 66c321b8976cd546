"""Encode a value before the middleware around it exits, since it may be readable only while a session is open."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, Protocol

from toolwire.calls import Suspension
from toolwire.dispatch.prepared import PreparedCall
from toolwire.results.encode import EncodedResult, encode_result
from toolwire.results.json_text import is_plain_data
lazy from toolwire.results.readers import find_reader

_PLACEHOLDER_PREFIX = "[not shown:"
_MAX_ITERATOR_ITEMS = 1_000_000


class ValueHolder(Protocol):
    """The part of an `Execution` that is captured."""

    value: Any
    is_value_accessed: bool


class ResultCapture:
    """Holds the encoding of `execution.value`, and renews it whenever a middleware may have changed that value."""

    def __init__(self, prepared: PreparedCall, execution: ValueHolder) -> None:
        self._prepared = prepared
        self._execution = execution
        self._encoded: EncodedResult | None = None
        self._leaves: list[Any] = []
        """The containers' keys and the other objects that `_encoded` was made from."""

    def update(self) -> None:
        execution = self._execution
        if not execution.is_value_accessed or self._prepared.options.is_direct:
            return
        previous, previous_leaves = self._encoded, self._leaves
        self._encoded, self._leaves = None, []
        with suppress(Exception):  # A later middleware may replace the value. Otherwise the final attempt reports it.
            if not is_plain_data(execution.value) and not isinstance(execution.value, Suspension):
                execution.value = self._read_iterators(execution.value)
                format_result = self._prepared.tool.format_result
                formatted = execution.value if format_result is None else format_result(execution.value)
                self._encoded = encode_result(formatted, self._prepared.max_size)
        # A middleware that only read the value must not cause the loss of objects whose session has closed since.
        is_same_value = list(map(id, previous_leaves)) == list(map(id, self._leaves))
        if previous and is_same_value and _count_placeholders(self._encoded) > _count_placeholders(previous):
            self._encoded = previous
        execution.is_value_accessed = False

    def finish(self) -> tuple[Any, EncodedResult | None]:
        """Return the final value, and its encoding if it has been encoded."""
        if self._encoded is not None:
            self.update()
        return self._execution.value, self._encoded

    def _read_iterators(self, value: Any) -> Any:
        """Replace each iterator with its items, which a middleware can still read after they have been encoded."""
        if isinstance(value, Iterator):
            reader = find_reader(type(value))
            items = reader(value) if reader else list(islice(value, _MAX_ITERATOR_ITEMS))
            value = items if reader or len(items) < _MAX_ITERATOR_ITEMS else chain(items, value)  # It may be infinite.
        if type(value) not in (dict, list):
            self._leaves.append(value)
            return value
        self._leaves += value if type(value) is dict else ()
        for key, item in list(value.items() if type(value) is dict else enumerate(value)):
            if (read_item := self._read_iterators(item)) is not item:
                value[key] = read_item
        return value


def _count_placeholders(encoded: EncodedResult | None) -> float:
    return float("inf") if encoded is None else encoded[0].count(_PLACEHOLDER_PREFIX)
