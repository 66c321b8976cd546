"""Extract the calls that an open model wrote as text, when its server did not parse them."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from toolwire.calls import ToolCall
from toolwire.providers.base import Provider
from toolwire.providers.payload import as_string, view, views
from toolwire.providers.response import ParsedResponse
from toolwire.providers.text_call_formats import FORMATS, REASONING, WRAPPER, TextFormat
lazy from toolwire.providers.text_call_parser import parse_literal_calls, parse_tagged_call
lazy from toolwire.schema import Schema

type FindSchema = Callable[[str], Schema | None]
"""Returns the input schema of the tool with a wire name."""

_REPAIR = "read a call that was written as text"
_NOT_PARSED = "the reply has a call written as text, which was not parsed (see text_calls)"
_IN_REASONING = "the reply has a call only inside its reasoning"

_LIST_MARKERS = r"^[ \t]*+(?:(?:[-*+]|\d++[.)])[ \t]++)*+"
_OPENING_QUOTES = "\u201c\u2018\u201e\u201a\u00ab\u2039\u300c\u300e"
_CLOSING_QUOTES = "\u201d\u2019\u00bb\u203a\u300d\u300f"
# A call in Markdown or HTML code, an HTML comment, a block quote or quotation marks is only quoted.
_QUOTE = rf"""
      {_LIST_MARKERS}(?P<fence>`{{3,}}+|~{{3,}}+)[^`\n]*+$.*?(?:^[ \t]*+(?P=fence)[`~ \t\r]*+$|\Z)
    | (?:{_LIST_MARKERS}>|^[ ]{{0,3}}\t|^[ ]{{4}}|(?:(?<![\w.!?])["']|[{_OPENING_QUOTES}])(?=<[^\s/]|\[TOOL))[^\n]*+
    | (?<!`)(?P<ticks>`++)(?:(?=[<\[]).*?|[^\n]*?)(?<!`)(?P=ticks)(?!`)
    | <(?P<element>pre|code|blockquote)(?:\s[^<>]*+)?>.*?(?:</(?P=element)>|\Z)
    | <!--.*?(?:-->|\Z)
"""
# A quotation that has started and, within its paragraph, not ended. An apostrophe inside a word does neither.
_OPEN_QUOTATION = re.compile(
    rf"""(?:(?<![^\s(\[:*])(?:["'](?<!'(?=\d))|[{_OPENING_QUOTES}])(?=\w|\Z)|[\u00ab\u300c\u300e])"""
    rf"""(?:(?!\n\s*?\n)[^"'{_OPENING_QUOTES}{_CLOSING_QUOTES}]|(?<=\w)['\u2019](?=\w))*+\Z"""
)
_POSSIBLE_START = rf"""(?:^|(?<=>)|(?=[<\[`"'{_OPENING_QUOTES}]| ?to=))"""  # Saves trying each format at each offset.
_INDENTATION = re.compile(r"(?:[ \t]*+\r?\n[ \t]*+(?=<))?")


class _Span(NamedTuple):
    """Calls, or a tag that encloses calls, and their offsets in the text."""

    start: int
    end: int
    calls: list[ToolCall]


def extract_text_calls(provider: Provider, parsed: ParsedResponse, max_calls: int, find_schema: FindSchema) -> None:
    """Move the calls in `parsed.text` to `parsed.calls`. Stop after the first call beyond `max_calls`."""
    spans, _ = _scan_text(parsed.text, max_calls, find_schema)
    calls = [call for span in spans for call in span.calls][: max_calls + 1]
    if not calls:
        return
    starts = [0, *(span.end for span in spans)]
    ends = [*(span.start for span in spans), None]
    remaining_text = "".join(parsed.text[start:end] for start, end in zip(starts, ends, strict=True)).strip()
    content = provider.with_text_calls(parsed.content, remaining_text, len(calls))
    if content is None:
        return
    for call in calls:
        call.repairs = (_REPAIR,)
    parsed.content = content
    parsed.calls = calls
    parsed.text = remaining_text


def describe_ignored_calls(parsed: ParsedResponse) -> str | None:
    """Return the `stop_detail` of a reply that has no calls, if its text or reasoning has one that is not quoted."""
    spans, reasoning = _scan_text(parsed.text, 0, lambda name: None)
    if any(span.calls for span in spans):
        return _NOT_PARSED
    for text in [*reasoning, *_iter_reasoning_fields(parsed.content)]:
        if any(span.calls for span in _scan_text(text, 0, lambda name: None)[0]):
            return _IN_REASONING
    return None


def _iter_reasoning_fields(content: Any) -> Iterator[str]:
    for block in views(content) or [view(content)]:
        yield as_string(block.get("reasoning_content") or block.get("reasoning") or block.get("thinking"))
        if block.get("type") == "reasoning":
            yield from (as_string(part.get("text")) for part in views(block.get("content")))


def _scan_text(text: str, max_calls: int, find_schema: FindSchema) -> tuple[list[_Span], list[str]]:
    """Return the spans of `text` that are outside quotes and reasoning, and the text of each part of its reasoning."""
    spans: list[_Span] = []
    reasoning: list[str] = []
    call_count = 0
    offset = reply_start = 0
    is_quoted = False
    if "<" not in text and "[" not in text and "{" not in text:
        return spans, reasoning
    while match := _compile_scanner().search(text, offset):
        preceding = '"x' if is_quoted else text[offset - 1 : offset]
        is_quoted = _OPEN_QUOTATION.search(preceding + text[offset : match.start()]) is not None
        offset = match.end()
        calls: list[ToolCall] = []
        if match["reasoning"] is not None:
            reasoning.append(match["reasoning"])
            continue
        if match["call"] is not None:
            calls, offset = _parse_calls(text, match.start(), find_schema)
        # Some chat templates open the reasoning in the prompt, so all that precedes a closing tag is reasoning.
        is_well_formed = match["ticks"] or (calls and not calls[-1].refusal)
        if not is_well_formed and (closing := re.search(REASONING[1], text[match.start() : offset])):
            reasoning.append(text[reply_start : match.start() + closing.start()])
            spans, call_count, reply_start, is_quoted = [], 0, offset, False
        if (calls or match["wrapper"]) and call_count <= max_calls and not is_quoted:
            spans.append(_Span(match.start(), offset, calls))
            call_count += len(calls)
        if calls or match["wrapper"]:  # The next call can be indented without being code.
            offset = next(_INDENTATION.finditer(text, offset)).end()
    return spans, reasoning


def _parse_calls(text: str, start: int, find_schema: FindSchema) -> tuple[list[ToolCall], int]:
    """Return the calls whose opening is at offset `start`, and the end offset."""
    for text_format in FORMATS.values():
        if opening := re.compile(_get_opening(text_format)).match(text, start):
            break
    assert opening is not None  # The scanner has matched one.
    if text_format.parameter:
        return parse_tagged_call(text_format, opening, find_schema)
    calls, end = parse_literal_calls(text_format, opening)
    if calls[-1].refusal and not text_format.has_marker:
        is_call = text.rstrip().endswith((")]", "}")) and find_schema(calls[-1].name) is not None
        return calls if is_call else [], len(text)
    return calls, end


def _get_opening(text_format: TextFormat) -> str:
    """Return the pattern of an opening that the rest of a call follows. Any other only mentions the tag."""
    if not text_format.parameter:
        return text_format.opening
    parameter = re.sub(r"\?P<\w+>", "?:", text_format.parameter)
    return rf"{text_format.opening}(?=\s*+(?:{parameter}|{text_format.closing}|(?:<[^>]{{0,200}}+)?\Z))"


@cache
def _compile_scanner() -> re.Pattern[str]:
    openings = "|".join(map(_get_opening, FORMATS.values())).replace("?P<name>", "?:")
    reasoning = rf"(?:{REASONING[0]})(?P<reasoning>.*?)(?:{REASONING[1]}|\Z)|{REASONING[1]}"
    pattern = rf"{_POSSIBLE_START}(?:{reasoning}|(?P<call>{openings})|(?P<wrapper>{WRAPPER})|(?x:{_QUOTE}))"
    return re.compile(pattern, re.DOTALL | re.MULTILINE)
