"""Convert almost-JSON text to strict JSON.

This handles raw line breaks and tabs in strings, Python literals, unquoted keys and trailing commas. It only rewrites
existing tokens: nothing is closed or completed, and ambiguous text is left for the parser to reject.
"""

import re
import sys
from functools import partial

# A string runs to its closing quote or to the end of the text, so no part of the text is scanned twice.
_TOKEN = re.compile(
    r"""
      " (?P<double> (?:[^"\\]++|\\.)*+ ) (?P<double_end> "? )
    | ' (?P<single> (?:[^'\\]++|\\.)*+ ) (?P<single_end> '? )
    | (?P<word> \w++ ) (?P<colon> \s*+ : )?
    | [\[{(] \s*+ , | \( \s*+ \)
    | (?P<comma> , ) (?P<is_trailing> (?= \s*+ [\]})] ) )?
    | [\[\]{}()]
    """,
    re.VERBOSE | re.DOTALL,
)
_STARTS_WITH_SINGLE_QUOTE = re.compile(r"[\s\[{(]*+'")
_CONTROL_CHARACTER = re.compile(r"(\\.)|[\x00-\x1f]", re.DOTALL)
_IN_PYTHON_STRING = re.compile(r'\\x[0-9a-fA-F]{2}|\\U[0-9a-fA-F]{8}|\\.|["\x00-\x1f]', re.DOTALL)
_TUPLE = "(,"
_PYTHON_TOKENS = {"True": "true", "False": "false", "None": "null"}
# Python keeps the backslash of `\/` and JavaScript drops it, so it becomes an escape that the parser rejects.
_ESCAPES = {"\\'": "'", "\\/": "\\?", '"': '\\"'} | {chr(code): f"\\u{code:04x}" for code in range(0x20)}


def to_strict_json(text: str) -> str:
    """Rewrite the object or array in `text` in JSON syntax where possible. Any other text is returned unchanged."""
    trimmed = text.strip()
    if trimmed[:1] + trimmed[-1:] not in ("{}", "[]", "()"):
        return text
    is_python = _STARTS_WITH_SINGLE_QUOTE.match(text) is not None
    return _TOKEN.sub(partial(_convert_token, is_python, []), text)


def _convert_token(is_python: bool, open_brackets: list[str], token: re.Match[str]) -> str:
    if token["double_end"] and not is_python:
        return '"' + _CONTROL_CHARACTER.sub(lambda match: match[1] or _ESCAPES[match[0]], token["double"]) + '"'
    if token["double_end"] or token["single_end"]:
        return '"' + _IN_PYTHON_STRING.sub(_convert_python_escape, token["double"] or token["single"] or "") + '"'
    if token["colon"] and token["word"] not in _PYTHON_TOKENS:
        return f'"{token["word"]}":'
    if token["comma"]:
        if open_brackets[-1:] == ["("]:
            open_brackets[-1] = _TUPLE
        return "," if token["is_trailing"] is None else ""
    return _PYTHON_TOKENS.get(token[0]) or _convert_bracket(token[0], open_brackets)


def _convert_bracket(token: str, open_brackets: list[str]) -> str:
    """Convert the parentheses of a tuple. Those of the number `(5)` or the interval `[1, 2)` stay invalid."""
    if token in ("(", "[", "{"):
        open_brackets.append(token)
        return token.replace("(", "[")
    if token in (")", "]", "}") and open_brackets:
        is_parenthesized = open_brackets[-1].startswith("(")
        if open_brackets.pop() == _TUPLE and token == ")":
            return "]"
        return ")" if is_parenthesized else token
    return "[]" if token.startswith("(") and token.endswith(")") else token


def _convert_python_escape(match: re.Match[str]) -> str:
    escape = match[0]
    if len(escape) <= 2:
        return _ESCAPES.get(escape, escape)
    code = int(escape[2:], 16)
    if code <= 0xFFFF:
        return f"\\u{code:04x}"
    if code <= sys.maxunicode:
        return chr(code)
    return escape
