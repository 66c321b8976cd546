"""Normalize the syntax of a regular expression, and estimate its matching cost."""

import re
from dataclasses import dataclass
from typing import NamedTuple

_CLASS = r"\[(?:\\.|[^\]\\])*+\]?"
_TOKEN = re.compile(
    rf"""
      (?P<choice> \\[pP]\{{\w+\}} | \\[wdsWDS] | {_CLASS} | [.|?] )
    | \\[ux]\{{\w+\}} | \\[uxnrtfv0] | \\\W
    | (?P<special> \\. )
    | (?P<opening> \( (?:\?<?[=!] | \?:? )? )
    | (?P<repeat> [*+] | \{{ (?:\d+,?\d*|,\d+) \}} )
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
# Matches a pattern such as `(?=.*[A-Z])(?=.*\d).{8,}`.
LOOKAHEAD_SEQUENCE = re.compile(
    rf"(?:\(\?=\.[*+](?:\\[\WwdsWDS]|{_CLASS}|[^()|+\[\\])*\))+(?:\.(?:[*+]|\{{\d+,\}})\$?)?"
)
_HYPHEN_BESIDE_SHORTHAND = re.compile(r"(\\[wdsWDS])-|-(?=\\[wdsWDS])|(\\.)")
_STANDARD_TOKENS = {"{": r"\{", "}": r"\}", r"\Z": "$"}
_POSITIVE_LOOKAROUNDS = ("(?=", "(?<=")
_PLAIN_GROUPS = ("(", "(?:")


def normalize_pattern(pattern: str) -> str:
    r"""Rewrite nonstandard syntax that browsers or Python accept, such as `[\w-.]`, a bare brace or `\Z`."""
    return _TOKEN.sub(_normalize_token, pattern)


def _normalize_token(token: re.Match[str]) -> str:
    text = token[0]
    if text.startswith("["):
        return _HYPHEN_BESIDE_SHORTHAND.sub(lambda match: match[2] or rf"{match[1] or ''}\-", text)
    if text.startswith("{,"):
        return text.replace("{,", "{0,")
    return _STANDARD_TOKENS.get(text, text)


class PatternCost(NamedTuple):
    backtracks: bool
    """Whether the engine may run it by backtracking, as it does lookaround, backreferences and word boundaries."""
    choices: int
    """The number of classes and alternatives once counted repeats are expanded. Each step can try them all."""
    degree: int
    """The steps between two backtracks are bounded by the text's length to this power."""
    reads_whole_text: bool
    """False if it is anchored and has no open-ended repeat, so that it stops early in a long text."""


@dataclass(slots=True)
class _Part:
    """A group, or one character."""

    opening: str = ""
    choices: int = 0
    degree: int = 0
    has_open_repeat: bool = False


def estimate_cost(pattern: str) -> PatternCost:
    """Return an upper bound on the cost of `pattern`."""
    groups = [_Part()]
    last = _Part()
    backtracks = False
    is_anchored = pattern.startswith("^")
    follows_repeat = False
    for token in _TOKEN.finditer(pattern):
        group = groups[-1]
        is_possessive = follows_repeat and token[0] == "+"
        follows_repeat = bool(token["repeat"]) or token[0] == "?"
        backtracks |= is_possessive or bool(token["special"])
        if token["opening"]:
            backtracks |= token[0] not in _PLAIN_GROUPS
            groups.append(_Part(token[0]))
        elif token["repeat"]:
            _add_repeat(group, last, token[0])
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            _add_group(groups[-1], last)
        else:
            is_anchored &= not (token[0] == "|" and len(groups) == 1)
            last = _Part(choices=int(bool(token["choice"])))
            group.choices += last.choices
    whole = groups[0]
    return PatternCost(backtracks, whole.choices, max(whole.degree, 1), whole.has_open_repeat or not is_anchored)


def _add_repeat(group: _Part, repeated: _Part, repeat: str) -> None:
    repeat_count = max(map(int, re.findall(r"\d{1,9}", repeat)), default=1)
    group.choices += repeated.choices * max(repeat_count - 1, 0)
    group.has_open_repeat |= repeat in "*+" or repeat.endswith(",}")
    if repeated.degree:  # Each repetition scans the text again.
        group.degree = max(group.degree, repeated.degree + 1)


def _add_group(outer: _Part, inner: _Part) -> None:
    # A negative lookaround also scans, but it continues by backtracking, which has its own limit.
    if inner.opening in _POSITIVE_LOOKAROUNDS and inner.has_open_repeat:
        inner.degree = max(inner.degree, 1)
    outer.choices += inner.choices
    outer.degree = max(outer.degree, inner.degree)
    outer.has_open_repeat |= inner.has_open_repeat
