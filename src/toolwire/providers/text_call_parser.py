"""Parse the arguments of a call written as text into JSON text. A marker inside an argument is text."""

import re
from collections.abc import Callable
from typing import Any

from toolwire._utils.json_parser import get_member_text
from toolwire._utils.json_repair import to_strict_json
from toolwire.argument_text import parse_argument_text
from toolwire.calls import ToolCall
from toolwire.errors import InvalidArguments
from toolwire.providers.payload import as_string, tool_call
from toolwire.providers.text_call_formats import WRAPPER, TextFormat
from toolwire.schema import Schema
from toolwire.schema.coerce import UNDECODED, decode_json, to_json_literal
from toolwire.schema.flatten import filter_by_type
from toolwire.schema.keywords import dump_json, get_json_type, has_type

_REFUSAL = "This call did not run: {}. Send it again, with any call that followed it."
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_QUOTES = "\"' "

# An unclosed string runs to the end of the text, so no part of the text is scanned twice.
_STRING = r"""(?P<mark><\|"\|>|<escape>)(?P<text>.*?)(?:(?P=mark)|\Z)|"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?"""
_STRUCTURE = re.compile(rf"{_STRING}|(?P<opening>[\[{{(])|(?P<closing>[\]}})])|(?P<tag><)", re.DOTALL)
_STRING_OR_KEY = re.compile(rf"""{_STRING}|(?<=[{{(,])\s*+(?P<key>[^"'<>\[\]{{}}(),:=]++)[:=]""", re.DOTALL)
_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')


def parse_literal_calls(text_format: TextFormat, opening: re.Match[str]) -> tuple[list[ToolCall], int]:
    """Return the calls after `opening` in a format that writes JSON or Python literals, and the end offset."""
    text = opening.string
    calls: list[ToolCall] = []
    while True:
        name = opening.groupdict().get("name", "").strip(_QUOTES)
        end = _find_literal_end(text, opening.end())
        source = text[opening.end() : end]
        separator = re.compile(text_format.separator).match(text, end)
        closing = re.compile(text_format.closing).match(text, end)
        if not source or not (separator or closing):  # Its extent is unknown, so the rest of the text may be in it.
            return [*calls, _make_rejected_call(name, source, "it is malformed or not closed")], len(text)
        calls.append(_parse_literal_call(name, source))
        if separator is None:
            return calls, closing.end() if closing else end
        opening = separator


def _find_literal_end(text: str, start: int) -> int:
    """Return the offset after the brackets that open at `start`, or that of the first tag outside a string."""
    if not text.startswith(("{", "("), start):
        return start
    depth = 0
    for token in _STRUCTURE.finditer(text, start):
        if token["tag"]:
            return token.start()
        depth += bool(token["opening"]) - bool(token["closing"])
        if depth == 0:
            return token.end()
    return len(text)


def _parse_literal_call(name: str, source: str) -> ToolCall:
    """Parse the arguments of the tool `name` or, if that is empty, an object with a name and arguments."""
    text = _STRING_OR_KEY.sub(_convert_string_or_key, source)
    if text.startswith("(") and text.endswith(")"):
        text = f"{{{text[1:-1]}}}"
    try:
        fields, _, text = parse_argument_text(to_strict_json(text))
    except InvalidArguments as error:
        return _make_rejected_call(name, source, str(error))
    if name:
        return tool_call(None, name, text)
    keys = fields.keys() - {"name", "id", "type"}
    if not as_string(fields.get("name")) or len(keys) > 1 or not keys.issubset(_ARGUMENT_KEYS):
        return _make_rejected_call(name, source, 'it should be an object with a "name" and "arguments"')
    key = next(iter(keys), "arguments")
    arguments: Any = fields.get(key)
    if not isinstance(arguments, str):
        arguments = "{}" if arguments is None else get_member_text(text, key)
    return tool_call(None, fields["name"], arguments)


def _convert_string_or_key(token: re.Match[str]) -> str:
    """Convert Gemma's string, or a key without quotes, to JSON."""
    if token["key"]:
        return f"{dump_json(token['key'].strip())}:"
    return dump_json(token["text"]) if token["mark"] else token[0]


def parse_tagged_call(
    text_format: TextFormat, opening: re.Match[str], find_schema: Callable[[str], Schema | None]
) -> tuple[list[ToolCall], int]:
    """Return the call after `opening` in a format that has a tag for each parameter, and the end offset."""
    text = opening.string
    name = opening["name"].strip(_QUOTES)
    schema = find_schema(name)
    next_parameter = re.compile(rf"\s*+{text_format.parameter}")
    members = []
    offset = opening.end()
    while parameter := next_parameter.match(text, offset):
        value_end = _find_value_end(text_format, text, parameter.end())
        if value_end is None:
            break
        key = parameter["key"].strip(_QUOTES)
        value = text[parameter.end() : value_end.start()]
        inner_keys = [inner["key"].strip(_QUOTES) for inner in re.finditer(text_format.parameter, value)]
        is_balanced = len(inner_keys) <= len(re.findall(text_format.parameter_closing, value))
        if not is_balanced and (schema is None or any(key in schema.json.get("properties", ()) for key in inner_keys)):
            break  # The value was not closed, and has taken in another parameter.
        is_string = parameter.groupdict().get("is_string")
        members.append(f"{dump_json(key)}:{_convert_value(schema, key, value, is_string)}")
        offset = max(value_end.start(), value_end.end("last"), value_end.end("separator"))
    closing = re.compile(rf"\s*+{text_format.closing}").match(text, offset)
    if closing is None:
        return [_make_rejected_call(name, "", "a tag in it is not closed")], len(text)
    return [_parse_literal_call(name, f"{{{','.join(members)}}}")], closing.end()


def _find_value_end(text_format: TextFormat, text: str, start: int) -> re.Match[str] | None:
    """Find the tags that end the value at offset `start`. A call that the value quotes is skipped whole."""
    opening, closing, parameter, parameter_closing = (re.sub(r"\?P<\w+>", "?:", field) for field in text_format[:4])
    tags = re.compile(
        rf"(?P<quoted>{opening}(?=\s*+(?:{parameter}|{closing})))"
        rf"|(?:(?P<last>{parameter_closing})\s*+|(?:\r?\n)?)(?P<closing>{closing})"
        rf"|(?P<separator>{parameter_closing})(?=\s*+{parameter})"
    )
    depth = 0
    for tag in tags.finditer(text, start):
        if tag["quoted"] or depth:
            depth += bool(tag["quoted"]) - bool(tag["closing"])
        elif tag["separator"]:
            return tag
        elif tag["last"]:
            following = re.compile(rf"{opening}|(?P<unmatched>{parameter_closing})").search(text, tag.end())
            if not (following and following["unmatched"]):
                return tag
        elif re.compile(rf"(?:\s*+(?:{WRAPPER})){{0,2}}?\s*+(?:{opening}|\Z)").match(text, tag.end()):
            return tag  # Models often omit the closing tag of the last parameter.
    return None


def _get_branches(schema: Schema, key: str) -> list[dict[str, Any]]:
    """Return the alternatives of the parameter with the wire name `key`."""
    name = schema.original_names.get(key, key)
    return [branch.node for branch in schema.root.get_member_in(schema.root.branches, name).branches]


def _convert_value(schema: Schema | None, key: str, text: str, is_string: str | None) -> str:
    """Return the JSON for a parameter's `text`. Templates write a string as it is, and any other value as a literal."""
    literal = to_json_literal(text.strip())
    value = decode_json(literal, exact=False)
    if is_string == "true" or value is UNDECODED:
        return dump_json(text)
    if is_string == "false":
        return literal
    branches = _get_branches(schema, key) if schema else []
    strings = filter_by_type(branches, "string")
    has_type_of_value = any(has_type(get_json_type(value), branch.get("type")) for branch in branches)
    is_enum_member = any(text in branch.get("enum", ()) for branch in strings)
    if not branches or isinstance(value, str) or is_enum_member or (strings and not has_type_of_value):
        return dump_json(text)
    return literal


def _make_rejected_call(name: str, source: str, reason: str) -> ToolCall:
    if not name and (match := _NAME.search(source)):
        name = match[1]
    call = tool_call(None, name, None)
    call.refusal = _REFUSAL.format(reason)
    return call
