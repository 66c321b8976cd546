"""Find the fields that a conversion drops from the messages and blocks that it carries."""

import json
from collections.abc import Container, Iterator
from decimal import Decimal
from typing import Any

from toolwire.providers.history.neutral import PLACEHOLDER_SIGNATURE
from toolwire.providers.payload import Fields, view

# These keys hold blocks. Keys are in lower case without underscores, because Gemini takes two spellings.
_CONTAINER_KEYS = frozenset({
    "content", "parts", "output", "result", "toolcalls", "function", "functioncall", "functionresponse", "tooluse",
    "toolresult", "imageurl", "document", "citationscontent",
})  # fmt: skip
# The neutral form holds these fields, or they only identify a block or repeat another field.
_CARRIED_KEYS = frozenset({
    "role", "type", "id", "callid", "toolcallid", "tooluseid", "index", "status", "iserror", "name", "toolname",
    "namespace", "execution", "arguments", "args", "input", "custom", "response", "json", "tools", "description",
    "parameters", "text", "refusal", "source", "title", "format", "image", "images", "video", "file", "filename",
    "filedata", "fileurl", "inlinedata", "inputaudio", "audiourl", "url", "uri", "data", "mimetype", "parsed",
    "parsedarguments", "parsedoutput",
})  # fmt: skip
_DEFAULT_VALUES: tuple[object, ...] = (
    None, False, "", [], {}, "auto", {"type": "direct"}, PLACEHOLDER_SIGNATURE,
    {"google": {"thought_signature": PLACEHOLDER_SIGNATURE}},
)  # fmt: skip


def find_dropped_fields(block: Any, omitted_ids: Container[int], *, parses_numbers: bool) -> Iterator[Fields]:
    """Yield `{key: value}` for each field in `block`, at any depth, that the neutral form does not hold.

    Args:
        block: A message, or a block in it.
        omitted_ids: The `id` of each block that is omitted as a whole.
        parses_numbers: Whether the target takes arguments as parsed JSON, in which a number is a float.
    """
    fields = view(block)
    if id(block) in omitted_ids or id(fields) in omitted_ids:
        return
    for key, value in fields.items():
        normalized_key = str(key).lower().replace("_", "")
        if value in _DEFAULT_VALUES:
            continue
        if normalized_key in _CONTAINER_KEYS:
            for child in value if isinstance(value, (list, tuple)) else [value]:
                if key != "result" or "type" in view(child):  # Otherwise it is the result's JSON data.
                    yield from find_dropped_fields(child, omitted_ids, parses_numbers=parses_numbers)
        elif (
            normalized_key not in _CARRIED_KEYS
            or (key == "name" and fields.get("role") not in (None, "tool", "function"))  # The speaker's name.
            or (key == "arguments" and isinstance(value, str) and not _is_exact_object(value, parses_numbers))
        ):
            yield {key: value}


def _is_exact_object(text: str, parses_numbers: bool) -> bool:
    """Return whether `text` is a JSON object that reaches the target with every digit."""
    numbers: list[str] = []
    try:
        is_object = isinstance(json.loads(text, parse_float=numbers.append), dict)
        return is_object and all(Decimal(number) == Decimal(str(float(number))) for number in numbers if parses_numbers)
    except ValueError, ArithmeticError, RecursionError:
        return False
