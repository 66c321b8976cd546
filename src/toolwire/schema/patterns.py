"""Evaluate untrusted `pattern` keywords with a time limit, to prevent ReDoS.

Most patterns run in linear time and are passed to jsonschema-rs unchanged. A match cannot be interrupted, so every
other pattern has two limits: a step count per string, and a CPU time per call. Exceeding either rejects the whole
call. Reporting a mismatch instead would accept the value under `not`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from time import thread_time
from typing import Any

lazy import jsonschema_rs

from toolwire.errors import InvalidArguments
from toolwire.schema.keywords import TIMED_KEYS, TIMED_PATTERN, Json
lazy from toolwire.schema.paths import quote_value
lazy from toolwire.schema.pattern_syntax import LOOKAHEAD_SEQUENCE, PatternCost, estimate_cost

_MAX_SECONDS = 0.5
_MAX_STEPS = 2**28
_MAX_BACKTRACKS = 2**20
_MIN_BACKTRACKS = 16
_MAX_COMPILED_BYTES = 2**26
_MAX_CHEAP_CHOICES = 32
_STEPS_PER_STATE = 16
"""A large pattern overflows the engine's cache of states, and each state then costs about this many steps."""


@dataclass(slots=True)
class _TimeBudget:
    """The CPU time that remains for the expensive patterns of one call."""

    seconds: float = _MAX_SECONDS
    error_message: str | None = None


_time_budget: ContextVar[_TimeBudget] = ContextVar("pattern_time_budget")


@contextmanager
def limit_pattern_time() -> Iterator[None]:
    """Share one time limit among all validation in the block. Raises `InvalidArguments` if it is exceeded."""
    budget = _time_budget.get(None) or _TimeBudget()
    with _time_budget.set(budget):
        yield
    if budget.error_message:
        raise InvalidArguments(budget.error_message)


def get_engine_options(*, generated: bool, backtrack_limit: int | None = None) -> Any:
    # The engine's native syntax is that of Python and Rust, where \w and \d match non-ASCII characters.
    return jsonschema_rs.FancyRegexOptions(
        syntax="engine" if generated else "ecma262", size_limit=_MAX_COMPILED_BYTES, backtrack_limit=backtrack_limit
    )


@lru_cache(maxsize=4096)
def is_valid_pattern(pattern: str, *, generated: bool = False) -> bool:
    return _compile_pattern(pattern, get_engine_options(generated=generated)) is not None


def prepare_generated_patterns(node: Json) -> None:
    """Drop from a generated schema the patterns that only Python can compile. The type's validator applies those."""
    if "pattern" in node and not is_valid_pattern(node["pattern"], generated=True):
        del node["pattern"]
    if not all(is_valid_pattern(pattern, generated=True) for pattern in node.get("patternProperties", ())):
        del node["patternProperties"]
        node["additionalProperties"] = True
    _rewrite_lookahead_sequence(node)


def prepare_untrusted_patterns(node: Json) -> bool:
    """Move the expensive patterns of `node` to `TIMED_KEYWORDS`, and return whether it had any."""
    is_timed = False
    if not _rewrite_lookahead_sequence(node) and "pattern" in node and _is_expensive(node["pattern"]):
        node[TIMED_PATTERN] = node.pop("pattern")
        is_timed = True
    key_patterns = [pattern for pattern in node.get("patternProperties", ()) if _is_expensive(pattern)]
    if key_patterns:
        # jsonschema-rs must match the keys itself, so it runs only after they have passed the timed check.
        rules = {keyword: node.pop(keyword) for keyword in list(node) if keyword != "$defs"}
        node.update({"if": {TIMED_KEYS: key_patterns}, "then": rules})
        is_timed = True
    return is_timed


def _rewrite_lookahead_sequence(node: Json) -> bool:
    """Anchor a sequence of lookaheads to the start of a line, which is equivalent and avoids a quadratic search."""
    pattern = node.get("pattern")
    if not pattern or not LOOKAHEAD_SEQUENCE.fullmatch(pattern) or _is_large(estimate_cost(pattern)):
        return False
    node["pattern"] = f"(?<!.){pattern}"
    return True


def _is_expensive(pattern: str) -> bool:
    cost = estimate_cost(pattern)
    return cost.backtracks or _is_large(cost)


def _is_large(cost: PatternCost) -> bool:
    return cost.choices > _MAX_CHEAP_CHOICES and cost.reads_whole_text


def _compile_pattern(pattern: str, options: Any) -> Any:
    """Return a validator for `pattern`, or None if the engine that `options` selects cannot compile it."""
    try:
        return jsonschema_rs.Draft202012Validator({"pattern": pattern}, pattern_options=options)
    except ValueError:
        return None


class _TimedPattern:
    """The `pattern` keyword, with the step and time limits."""

    def __init__(self, parent_schema: Json, pattern: str, schema_path: Any) -> None:
        self._pattern = pattern
        self._cost = estimate_cost(pattern)
        self._validators: dict[int, Any] = {}
        self.linear_validator = _compile_pattern(pattern, jsonschema_rs.RegexOptions(size_limit=_MAX_COMPILED_BYTES))

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self.matches(instance):
            raise ValueError("the pattern does not match")

    def matches(self, text: str) -> bool:
        budget = _time_budget.get()
        if budget.error_message:
            return False
        backtrack_limit = self._get_backtrack_limit(len(text))
        if backtrack_limit < _MIN_BACKTRACKS:
            self._record_timeout(budget, text)
            return False

        started = thread_time()
        try:
            self._get_validator(backtrack_limit).validate(text)
        except jsonschema_rs.ValidationError as error:
            if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded):
                self._record_timeout(budget, text)
            return False
        finally:
            budget.seconds -= thread_time() - started
            if budget.seconds < 0:
                self._record_timeout(budget, text)
        return True

    def _get_backtrack_limit(self, length: int) -> int:
        """Return the number of backtracks that `_MAX_STEPS` allows for `length` characters, or 0 if none."""
        cost = self._cost
        if _is_large(cost) and length * min(length, cost.choices) * _STEPS_PER_STATE > _MAX_STEPS:
            return 0
        if self.linear_validator:
            return _MAX_BACKTRACKS
        steps = 2 ** (length.bit_length() * cost.degree)  # Rounding up bounds the validator cache.
        return min(_MAX_STEPS // steps, _MAX_BACKTRACKS)

    def _get_validator(self, backtrack_limit: int) -> Any:
        if self.linear_validator:
            return self.linear_validator
        if backtrack_limit not in self._validators:
            options = get_engine_options(generated=False, backtrack_limit=backtrack_limit)
            self._validators[backtrack_limit] = _compile_pattern(self._pattern, options)
        return self._validators[backtrack_limit]

    def _record_timeout(self, budget: _TimeBudget, text: str) -> None:
        budget.error_message = (
            f"matching the pattern {quote_value(self._pattern, 100)} takes too long, at the text {quote_value(text)} "
            f"({len(text)} characters); send less or shorter text"
        )


class _TimedKeys:
    """Accepts an object if matching each of its keys against each of `patterns` stays within the limits."""

    def __init__(self, parent_schema: Json, patterns: list[str], schema_path: Any) -> None:
        self._patterns = [_TimedPattern(parent_schema, pattern, schema_path) for pattern in patterns]
        for timed in self._patterns:
            timed.linear_validator = None  # jsonschema-rs matches keys with the backtracking engine.

    def validate(self, instance: Any) -> None:
        if not isinstance(instance, dict):
            return
        for key in instance:
            for pattern in self._patterns:
                pattern.matches(key)
        if _time_budget.get().error_message:
            raise ValueError("a pattern exceeded its time limit")


TIMED_KEYWORDS = {TIMED_PATTERN: _TimedPattern, TIMED_KEYS: _TimedKeys}
