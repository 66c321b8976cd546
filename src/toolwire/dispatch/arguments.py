"""Parse arguments, validate them against the tool's JSON Schema, and convert them to Python types.

Arguments that fail validation are restored and repaired, then validated again. User-defined validators run last, once,
in `adapter.build`.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

from pydantic_core import from_json, to_json

from toolwire._utils.json import to_json_data
from toolwire.argument_text import parse_argument_text
from toolwire.calls import ToolCall
from toolwire.errors import InvalidArguments, Problem
from toolwire.limits import Limits
from toolwire.schema.keywords import MAX_NESTING
from toolwire.tools.input_adapter import InputAdapter
lazy from toolwire._utils.json_parser import can_contain_long_number, parse_json
lazy from toolwire.schema.errors import find_errors
lazy from toolwire.schema.numbers import convert_long_numbers, convert_whole_floats
lazy from toolwire.schema.paths import join_path
lazy from toolwire.schema.patterns import limit_pattern_time
lazy from toolwire.schema.restore import Restorer
lazy from toolwire.schema.value_limits import check_depth_and_numbers

_SCALARS = (str, int, float, bool, type(None))


class ArgumentsTooLarge(InvalidArguments):
    """The arguments are longer than `Limits.max_argument_size`."""


def parse_arguments(
    adapter: InputAdapter, call: ToolCall, limits: Limits, repair: bool
) -> tuple[Any, Any, tuple[str, ...]]:
    """Parse `call.raw_arguments`, validate them against `adapter.schema`, and convert them to Python types.

    Returns the tool's input, its JSON form, and the repairs that were applied. Raises `InvalidArguments`, or any
    exception of a user-defined validator.
    """
    text = call.raw_arguments
    if type(text) is not str or text == "null" or len(text) > limits.max_argument_size:
        text = _get_argument_text(adapter, text)
        _check_size(text, limits)

    value, repairs, text = parse_argument_text(text, repair)
    if limits.max_depth < MAX_NESTING or not adapter.is_canonical(value):
        exact = (adapter.has_decimals or adapter.rejects_rounding) and can_contain_long_number(text)
        if exact:
            value = parse_json(text, exact=True)
        was_parsed = not isinstance(call.raw_arguments, str)
        value, value_repairs = _normalize_arguments(adapter, value, limits, repair, exact, was_parsed)
        repairs += value_repairs

    tool_input = adapter.build(value)
    call.arguments_are_json = text is call.raw_arguments
    return tool_input, value, repairs


def validate_arguments(adapter: InputAdapter, value: Any, limits: Limits) -> tuple[Any, Any]:
    """Validate and convert a `value` from the application or an approver, without restoring or repairing it.

    `value` can contain Python objects, such as dates or model instances. Returns the tool's input and its JSON form.
    """
    object_paths: list[str] = []
    try:
        arguments = _convert_objects(value, "", object_paths, limits.max_depth)
    except ValueError as error:
        raise InvalidArguments(f"the value has no JSON form ({error})") from error
    _check_size(_serialize_arguments(arguments), limits)

    has_whole_floats = check_depth_and_numbers(arguments, limits.max_depth)
    problems = adapter.schema.find_problems(arguments)
    builds_from_objects = bool(object_paths) and adapter.validates_objects
    if builds_from_objects:
        # An instance's serialized form can differ from its validation schema, so its own type validates it.
        problems = [problem for problem in problems if not _is_object_error(problem, object_paths)]
    if problems:
        raise InvalidArguments(problems)
    if has_whole_floats:
        arguments = convert_whole_floats(adapter.schema.root, arguments)

    if builds_from_objects:
        return adapter.build_from_objects(value), arguments
    return adapter.build(arguments), arguments


def check_limits(value: Any, limits: Limits) -> Any:
    """Return `value`, which has no schema and can contain attachments, if it is within `limits`."""
    text = _serialize_arguments(value, fallback=repr)
    _check_size(text, limits)
    try:
        parsed = from_json(text)
    except ValueError as error:
        raise InvalidArguments(f"the value can't be read as JSON ({error})") from error
    check_depth_and_numbers(parsed, limits.max_depth)
    return value


def _normalize_arguments(
    adapter: InputAdapter, value: Any, limits: Limits, repair: bool, exact: bool, was_parsed: bool
) -> tuple[Any, tuple[str, ...]]:
    """Check the limits of `value`, restore and validate it, and convert its whole floats. Also returns the repairs."""
    schema = adapter.schema
    repairs: tuple[str, ...] = ()
    has_whole_floats = check_depth_and_numbers(value, limits.max_depth)
    checks_decimals = exact or (was_parsed and adapter.has_decimals)
    is_valid = not (checks_decimals or adapter.restores_valid_values) and schema.root.accepts(value)
    if not is_valid:
        with nullcontext() if schema.generated else limit_pattern_time():  # A Python type's patterns are trusted.
            original = value
            value, repairs = Restorer(adapter.marked_schema, repair=repair, exact=exact).restore(value)
            if checks_decimals:
                value = convert_long_numbers(adapter.marked_schema.root, value, was_parsed, adapter.rejects_rounding)
            if checks_decimals or value is not original:
                has_whole_floats = check_depth_and_numbers(value, limits.max_depth)
            if not schema.root.accepts(value):
                raise InvalidArguments(find_errors(schema.root, value))
    if has_whole_floats:
        value = convert_whole_floats(schema.root, value)
    return value, repairs


def _get_argument_text(adapter: InputAdapter, raw_arguments: Any) -> str:
    if (raw_arguments is None or raw_arguments == "null") and adapter.schema.takes_no_arguments:
        return "{}"
    if raw_arguments is None:
        raise InvalidArguments("the call came with no arguments, so it may have been cut off")
    return raw_arguments if isinstance(raw_arguments, str) else _serialize_arguments(raw_arguments)


def _serialize_arguments(value: Any, fallback: Callable[[Any], Any] | None = None) -> str:
    try:
        return to_json(value, fallback=fallback).decode()
    except ValueError as error:
        raise InvalidArguments("the arguments are nested too deeply, or hold something that is not JSON") from error


def _check_size(text: str, limits: Limits) -> None:
    if len(text) > limits.max_argument_size:
        raise ArgumentsTooLarge(
            f"the arguments are {len(text)} characters long; the limit is {limits.max_argument_size}"
        )


def _is_object_error(problem: Problem, object_paths: list[str]) -> bool:
    if problem.path in object_paths:
        return not problem.message.startswith("unknown name")  # That error belongs to the parent dict.
    return any(not path or problem.path.startswith((f"{path}.", f"{path}[")) for path in object_paths)


def _convert_objects(value: Any, path: str, object_paths: list[str], remaining_depth: int) -> Any:
    """Return the JSON form of `value`, and append the path of each non-JSON object in it to `object_paths`."""

    def convert_member(key: str | int, item: Any) -> Any:
        if type(item) in _SCALARS:
            return item
        return _convert_objects(item, join_path(path, key), object_paths, remaining_depth - 1)

    if type(value) in _SCALARS or remaining_depth < 0:
        return value
    if type(value) in (list, tuple):
        return [convert_member(index, item) for index, item in enumerate(value)]
    if isinstance(value, dict) and all(type(key) is str for key in value):
        return {key: convert_member(key, item) for key, item in value.items()}
    if isinstance(value, Iterator):
        raise ValueError("an iterator can be read only once; pass a list")
    object_paths.append(path)
    return to_json_data(value)
