"""The sandbox's sets keep insertion order. In CPython, a set of numbers has the order of its hash table."""

from math import isfinite

_WORD, _MODULUS = 2**64, 2**61 - 1
_PRIME_1, _PRIME_2, _PRIME_5 = 11400714785074694791, 14029467366897019727, 2870177450012600261


def order_set(value):
    """Return `value`, or an iterator in CPython's order if it is a set. That of strings is random in CPython."""
    if not isinstance(value, (set, frozenset)) or not all(map(_is_numeric, value)):
        return value
    table = [None] * 8
    for count, item in enumerate(value, 1):
        _insert_item(table, item)
        if count * 5 >= (len(table) - 1) * 3:
            items, size = table, count * (2 if count > 50_000 else 4)
            table = [None] * 2 ** size.bit_length()
            for each in items:
                if each is not None:
                    _insert_item(table, each)
    # Iterating over `value` too raises the usual error if its size changes.
    return map(lambda _, item: item, value, [item for item in table if item is not None], strict=True)


def compute_hash(value):
    if isinstance(value, (int, float)) and not (value % 1 == 0 and abs(value) < _MODULUS) and isfinite(value):
        numerator, denominator = abs(value).as_integer_ratio()
        magnitude = numerator * pow(denominator, _MODULUS - 2, _MODULUS) % _MODULUS
        return magnitude if value >= 0 else -2 if magnitude == 1 else -magnitude
    if not isinstance(value, tuple):
        return hash(value)
    total = _PRIME_5
    for item in value:
        total = (total + compute_hash(item) * _PRIME_2) % _WORD
        total = (total << 31 | total >> 33) * _PRIME_1 % _WORD
    return (total + (len(value) ^ _PRIME_5 ^ 3527539) + _WORD // 2) % _WORD - _WORD // 2


def _is_numeric(value):
    return all(map(_is_numeric, value)) if isinstance(value, tuple) else isinstance(value, (int, float))


def _insert_item(table, item):
    perturbation = compute_hash(item) % _WORD
    start = perturbation % len(table)
    while True:
        for index in range(start, start + (10 if start + 9 < len(table) else 1)):
            if table[index] is None:
                table[index] = item
                return
        perturbation >>= 5
        start = (start * 5 + 1 + perturbation) % len(table)
