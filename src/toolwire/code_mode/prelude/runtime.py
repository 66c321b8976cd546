"""The functions that a rewritten program calls."""

import json
import re
from dataclasses import is_dataclass
from itertools import chain, count, takewhile

import host

_UNSUPPORTED_MESSAGES = {
    "TypeError": r"(takes|expected) .*argument|keyword argument"  # An optional parameter.
    r"|'file' argument|Decimal' to numerator|^isinstance|'StringIO'|unhashable type: '\w*Error'"  # A type of argument.
    r"|'(dict_\w+|set)' and '(dict_|set)|delta' and 'float|float' and '\S*delta",  # An operator.
    "ValueError": r"^(invalid literal|could not convert).*[^\D0-9]",  # A digit that is not ASCII.
    "LookupError": "^unknown encoding",
    "JSONDecodeError": "end of hex escape|surrogate|recursion limit",
    "AttributeError": "JSONDecodeError' object",
    "RuntimeError": "^cannot reuse already awaited",  # In CPython, the result of `gather` is a reusable future.
}

unawaited_calls = {}


def create_tool(name):
    """Return a function whose calls, like those of any async function, do nothing until they are awaited."""

    async def send_call(arguments):
        unawaited_calls[name] -= 1
        result = host.call_tool(name, json.dumps(to_json_data(arguments), allow_nan=False, ensure_ascii=False))
        return await result if host.is_concurrent else result

    def create_call(**arguments):
        unawaited_calls[name] = unawaited_calls.get(name, 0) + 1
        return send_call(arguments)

    return create_call


def finish_program(value):
    return json.dumps([to_json_data(value, is_result=True), unawaited_calls])


def to_json_data(value, is_result=False):
    """The sandbox itself would send any value that the host has no type for as its `repr`."""
    type_name = type(value).__name__
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, dict):
        return {_to_json_key(key): to_json_data(item, is_result) for key, item in value.items()}
    if type_name in ("date", "datetime", "time"):
        return value.isoformat()
    if type_name == "Decimal":
        return str(value)
    if is_result and isinstance(value, Exception):
        return repr(value)
    if is_dataclass(value):
        return {name: to_json_data(getattr(value, name), is_result) for name in value.__dataclass_fields__}
    if type_name in ("set", "frozenset"):
        from set_order import order_set

        value = order_set(value)
    if type_name == "coroutine":
        raise TypeError("a call was not awaited: write `await tool(...)`")
    try:
        items = iter(None if type_name == "bytes" else value)
    except TypeError:
        raise TypeError(f"a value of type {type_name} is not JSON data: convert it first") from None
    return [to_json_data(item, is_result) for item in items]


def _to_json_key(key):
    return ",".join(map(str, key)) if isinstance(key, tuple) else to_json_data(key)


def convert_named_tuples(value):
    """The sandbox's `json.dumps` passes a named tuple to `default=`."""
    if isinstance(value, dict):
        return {key: convert_named_tuples(item) for key, item in value.items()}
    return list(map(convert_named_tuples, value)) if isinstance(value, (list, tuple)) else value


def reraise_unsupported(error):
    """Raise an `error` that CPython would not have raised. A handler would turn it into a wrong value."""
    match = re.search(r"(\w+)'(?: object)? has no attribute '(\w+)'", str(error))
    if isinstance(error, AttributeError) and match and ".".join(match.groups()) in host.cpython_attributes:
        raise NotImplementedError(f"{'.'.join(match.groups())} is not available in this sandbox")
    if isinstance(error, (NotImplementedError, RecursionError)) or "not yet support" in str(error):
        raise error
    pattern = _UNSUPPORTED_MESSAGES.get(type(error).__name__)
    if pattern and re.search(pattern, str(error)):
        raise NotImplementedError(f"this operation is not available in this sandbox: {error}")


def flat_map(function, iterable):
    def call_function(item):
        try:
            return function(item)
        except StopIteration:  # It would end the iteration early.
            raise RuntimeError("generator raised StopIteration") from None

    return flatten(map(call_function, iterable))


def flatten(iterables):
    return chain.from_iterable(iterables)


def add_items(container, add, items):
    """Call `add`, which is `extend` or `update`, so that the generator `items` sees each item being added."""
    if not isinstance(container, (list, set, dict)) and type(container).__name__ != "deque":
        return add(container, items)
    for item in items:
        add(container, [item])
    return None


def delete_item(container, key):
    if type(container).__name__ != "Counter" or key in container:
        container.pop(key)


def lazy_zip(*iterables, strict=False):
    return map(lambda *items: items, *(iterables or [()]), strict=strict)


def lazy_enumerate(iterable, start=0):
    return lazy_zip(count(start), iterable)


def lazy_reversed(sequence):
    if not isinstance(sequence, list):
        return iter(reversed(sequence))
    indexes = takewhile(lambda index: index < len(sequence), range(len(sequence) - 1, -1, -1))
    return map(lambda index: sequence[index], indexes)  # noqa: C417 (a generator expression is eager)


def has_attribute(value, name):
    if name == "__class__" or (name in ("_asdict", "_replace") and hasattr(value, "_fields")):
        return True
    type_name = "tuple" if isinstance(value, tuple) else type(value).__name__
    return hasattr(value, name) or f"{type_name}.{name}" in host.cpython_attributes


def get_attribute(value, name, *default):
    if name == "__class__":
        return type(value)
    if hasattr(value, f"_property_{name}"):
        if hasattr(value, name):
            raise NotImplementedError(f"assigning to the property {name} is not available in this sandbox")
        return getattr(value, f"_property_{name}")()
    return getattr(value, name) if has_attribute(value, name) else getattr(value, name, *default)
