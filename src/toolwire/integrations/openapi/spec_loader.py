"""Parse a JSON or YAML spec into JSON data."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from io import StringIO
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.fields import to_list, to_object

_MAX_DEPTH = 1000
_LITERALS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]+|(?P<prefixed>0o[0-7]+|0x[0-9a-fA-F]+)")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_TYPED_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null")}

# YAML 1.2 reads these as text, and PyYAML as errors or line breaks. Private-use characters mask them during parsing.
_MASKS = {code: 0x10D000 + code for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)}
_UNMASKS = {0x10D000 + code: code for code in (*_MASKS, ord("?"), ord(":"))}
# Likewise, these are text in `[:id, ?page]`, where PyYAML reads them as the indicators of a value and a key.
_FALSE_INDICATOR = re.compile(r"\?(?=[^\s,\]}])|:(?:(?<=[\[{,]:)|(?<=[\[{,:] :))(?=[^\s,\[\]{}])")
# The C parser would read the rest of such a name as the anchor's value.
_COMPOUND_ANCHOR = re.compile(r" &(?<=[:-] &)[\w-]+[?:]\S")
_PYTHON_PARSER_ERRORS = re.compile("tab character|start any token|Unicode character escape|anchor|alias|flow mapping")


class _OpenCollection(NamedTuple):
    """A mapping or sequence that is being parsed. A mapping's keys and values alternate."""

    start: Any
    values: list[Any]
    texts: list[Any]
    """`values`, with each number and boolean as it was written."""


class _Yaml12Loader(yaml.BaseLoader):
    """PyYAML's Python parser, with the syntax of YAML 1.2 that it rejects."""

    def scan_anchor(self, TokenClass: Any) -> Any:
        """Accept any name, such as `pet.v1`."""
        start, length = self.get_mark(), 1
        while self.peek(length) not in " \t\r\n\0,[]{}":
            length += 1
        name = self.prefix(length).removesuffix(":")
        self.forward(len(name))
        return TokenClass(name[1:], start, self.get_mark())

    def stale_possible_simple_keys(self) -> None:
        """Accept a line break between a key and its colon in `{}`."""
        if key := self.possible_simple_keys.get(self.flow_level) if self.flow_level else None:
            key.line = self.line
        super().stale_possible_simple_keys()

    def scan_to_next_token(self) -> None:
        """Accept tabs as whitespace anywhere but in the indentation of content."""
        super().scan_to_next_token()
        while self.peek() == "\t":
            is_indentation = not self.flow_level and self.column <= max(self.indent, 0)
            while self.peek() in " \t":
                self.forward()
            if is_indentation and self.peek() not in "#\r\n\0":
                raise ValueError(f"at line {self.line + 1}, a tab is used as indentation. Use spaces")
            super().scan_to_next_token()


def read_spec(spec: str | PathLike[str] | bytes) -> Any:
    """Parse a JSON or YAML file.

    Args:
        spec: The file's path, or its bytes.

    Raises:
        DefinitionError: If the file can't be read, or is neither JSON nor YAML.
    """
    try:
        content = spec if isinstance(spec, bytes) else Path(spec).read_bytes()
    except OSError as error:
        raise DefinitionError(f"Can't read the spec {str(spec)!r:.200}: {error.strerror}.") from None
    with suppress(ValueError, RecursionError):
        return json.loads(content)
    try:
        documents = _parse_yaml(content.decode(json.detect_encoding(content)))
    except (yaml.YAMLError, ValueError) as error:
        message = " ".join(re.sub(r'in "<\w+( string)?>",', "at", str(error)).split())
        raise DefinitionError(f"The spec is neither JSON nor YAML: {message:.500}.") from None
    if len(documents) != 1:
        raise DefinitionError(f"The spec must be one JSON or YAML document, and this file holds {len(documents)}.")
    return documents[0]


def _parse_yaml(text: str) -> list[Any]:
    is_compound = _COMPOUND_ANCHOR.search(text)
    text = _FALSE_INDICATOR.sub(lambda match: chr(0x10D000 + ord(match[0])), text.translate(_MASKS))
    try:
        if not is_compound:
            return _build_documents(yaml.parse(text, yaml.CBaseLoader))
    except yaml.YAMLError as error:
        if not _PYTHON_PARSER_ERRORS.search(str(error)):  # Only these are worth a retry with the slower parser.
            raise
    return _build_documents(yaml.parse(StringIO(text), _Yaml12Loader))


def _build_documents(events: Iterable[yaml.Event]) -> list[Any]:
    """Build data from PyYAML's `events`. An alias shares its anchor's value, and is never copied.

    PyYAML's own loaders follow YAML 1.1, in which `on` is a boolean and `2024-01-31` is a date. They also take
    several times as long on a large spec.
    """
    stack = [_OpenCollection(None, [], [])]
    anchors: dict[str | None, tuple[Any, Any]] = {}
    for event in events:
        if isinstance(event, yaml.ScalarEvent):
            value, text = anchors[event.anchor] = _parse_scalar(event)
        elif isinstance(event, yaml.CollectionEndEvent):
            collection = stack.pop()
            value, text = anchors[collection.start.anchor] = _build_collection(collection, stack)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _create_error(event, f"the alias *{event.anchor} has no complete anchor before it")
            value, text = anchors[event.anchor]
        else:
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(_OpenCollection(event, [], []))
            if len(stack) > _MAX_DEPTH:
                raise _create_error(event, f"the nesting is deeper than {_MAX_DEPTH} levels")
            continue
        stack[-1].values.append(value)
        stack[-1].texts.append(text)
    return [document for document in stack[0].values if document is not None]


def _parse_scalar(event: yaml.ScalarEvent) -> tuple[Any, Any]:
    """Return the value of `event` in YAML 1.2's core schema, and its text."""
    text = event.value
    if not text.isascii():
        text = text.translate(_UNMASKS).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if (event.style or event.tag) and event.tag not in _TYPED_TAGS:
        return text, text
    if match := _INTEGER.fullmatch(text):
        return int(text, 0 if match["prefixed"] else 10), text
    if _FLOAT.fullmatch(text):
        return float(text), text
    return _LITERALS.get(text, text), text


def _build_collection(collection: _OpenCollection, parents: list[_OpenCollection]) -> tuple[Any, Any]:
    start, values, texts = collection
    if isinstance(start, yaml.SequenceStartEvent):
        return values, [None if value is None else text for value, text in zip(values, texts, strict=True)]

    mapping: dict[str, Any] = {}
    for key, value in zip(texts[::2], values[1::2], strict=True):
        if not isinstance(key, str):
            raise _create_error(start, "a key is a mapping or a list. Put text such as {{name}} in quotes")
        if key == "<<":
            for merged in to_list(value):
                mapping = to_object(merged) | mapping
        else:
            mapping[key] = value

    # Authors omit the quotes from strings such as 1.10 and 007. Where a string is expected, the text is the value.
    text_keys = ["operationId", "summary", "description", "pattern"]
    is_server_variable = len(parents) > 1 and parents[-2].texts[-1:] == ["variables"] and "type" not in mapping
    value_schema = to_object(mapping.get("items")) if mapping.get("type") == "array" else mapping
    if is_server_variable or value_schema.get("type") in ("string", ["string", "null"], ["null", "string"]):
        text_keys += ["enum", "const", "default", "example", "examples"]
    if "in" in mapping:
        text_keys.append("name")
    if isinstance(mapping.get("required"), list):
        text_keys.append("required")
    for key, text in zip(texts[::2], texts[1::2], strict=True):
        if key in text_keys and mapping[key] is not None:
            mapping[key] = text
    return mapping, mapping


def _create_error(event: yaml.Event, message: str) -> ValueError:
    assert event.start_mark is not None
    return ValueError(f"at line {event.start_mark.line + 1}, {message}")
