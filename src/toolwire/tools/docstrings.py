"""Parse a Google, NumPy or Sphinx docstring into a tool description and parameter descriptions.

Only the parameter, return, yield and raise sections are removed. All other text stays in the description, since a
warning after the parameters is as relevant to the model as the summary.
"""

import re
from inspect import cleandoc
from typing import NamedTuple

_HEADING = re.compile(r"\s*[#*]*\s*([A-Za-z][A-Za-z ]*?)\**\s*(:?)\**\s*")
_PARAMETER_TITLE = re.compile(r"((keyword|other|optional) )?(args?|arguments?|params?|parameters?)|kwargs", re.I)
_DROPPED_TITLE = re.compile(r"returns?|yields?|raises?", re.I)
_UNDERLINE = re.compile(r"\s*[-=]{3,}\s*")
_GOOGLE_ENTRY = re.compile(r"(?:[-*] +)?[`*]*(\w+)[`*]*\s*(?:\(.*?\))?\s*(?::|--? )\s*(.*)")
_NUMPY_ENTRY = re.compile(r"\**(\w+(?:, *\w+)*)(?:\s*:.*|\[.*|(?:\.\w+)+| o[fr] .*)?()")
_SPHINX_FIELD = re.compile(
    r"\s*[:@](?:(?:param|parameter|arg|argument|key|keyword) +(?:[^:]* )?[\\*]*(\w+)|"
    r"(?:type|returns?|rtype|raises?|yields?)\b[^:]*?) *:\s*(.*)"
)


class Docstring(NamedTuple):
    description: str
    parameters: dict[str, str]


def get_own_docstring(target: object) -> str | None:
    """Return the docstring of a class or instance, ignoring those of base classes such as `BaseModel`."""
    cls = target if isinstance(target, type) else type(target)
    text = target.__doc__
    # The docstring that `dataclass` generates contains every default, including secrets.
    if not isinstance(text, str) or text.startswith(f"{cls.__name__}("):
        return None
    return text


def parse_docstring(text: str | None) -> Docstring:
    lines = cleandoc(text or "").splitlines()
    description_lines = []
    parameters: dict[str, str] = {}
    index = 0
    while index < len(lines):
        end = _parse_section(lines, index, parameters)
        if end is None:
            description_lines.append(lines[index])
            end = index + 1
        index = end
    description = re.sub(r"\n\s*\n", "\n\n", "\n".join(description_lines)).strip()
    return Docstring(description, parameters)


def _parse_section(lines: list[str], start: int, parameters: dict[str, str]) -> int | None:
    """If a removable section starts at `start`, add its entries to `parameters` and return its end index."""
    if field := _SPHINX_FIELD.fullmatch(lines[start]):
        end = _find_block_end(lines, start)
        name, first_line = field.groups()
        if name:
            parameters[name] = _join_lines([first_line, *lines[start + 1 : end]])
        return end

    title, is_underlined = _parse_heading(lines, start)
    if _PARAMETER_TITLE.fullmatch(title):
        end = _parse_entries(lines, start, is_underlined, parameters)
    elif not _DROPPED_TITLE.fullmatch(title):
        return None
    elif is_underlined:
        end = _parse_entries(lines, start, True, {})
    else:
        end = _find_block_end(lines, start)
    return end if end > start + 1 else None  # A heading with no parsable content is ordinary text.


def _parse_heading(lines: list[str], index: int) -> tuple[str, bool]:
    """Return the title at `index`, which is empty if the line is not a heading, and whether it is underlined."""
    match = _HEADING.fullmatch(lines[index])
    if match is None:
        return "", False
    title, colon = match.groups()
    is_underlined = index + 1 < len(lines) and _UNDERLINE.fullmatch(lines[index + 1]) is not None
    return title if is_underlined or colon else "", is_underlined


def _parse_entries(lines: list[str], heading_index: int, is_numpy: bool, parameters: dict[str, str]) -> int:
    """Add the entries of a section to `parameters`, and return the index after the last entry."""
    entry_pattern = _NUMPY_ENTRY if is_numpy else _GOOGLE_ENTRY
    index = end = heading_index + (2 if is_numpy else 1)
    names: list[str] = []
    entry_indent = None
    while index < len(lines):
        line = lines[index]
        if not line.strip():
            index += 1
            continue
        if entry_indent is None:
            entry_indent = _get_indent(line)
        is_level_with_heading = _get_indent(line) <= _get_indent(lines[heading_index])
        if is_level_with_heading and (_get_indent(line) < entry_indent or _is_section_start(lines, index)):
            break

        entry = entry_pattern.fullmatch(line.strip())
        follows_blank_line = index > end
        if entry:
            end = _find_block_end(lines, index)
            names = re.split(r", *", entry[1])
            parameters |= dict.fromkeys(names, _join_lines([entry[2], *lines[index + 1 : end]]))
        elif is_level_with_heading and (follows_blank_line or not names):
            break
        else:  # A continuation line without additional indentation.
            end = index + 1
            parameters |= {name: _join_lines([parameters[name], line]) for name in names}
        index = end
    return end


def _is_section_start(lines: list[str], index: int) -> bool:
    title, is_underlined = _parse_heading(lines, index)
    return is_underlined or title[:1].isupper()


def _find_block_end(lines: list[str], start: int) -> int:
    """Return the index after the last line that is indented deeper than `lines[start]`."""
    end = start + 1
    for index in range(start + 1, len(lines)):
        if not lines[index].strip():
            continue
        if _get_indent(lines[index]) <= _get_indent(lines[start]):
            break
        end = index + 1
    return end


def _get_indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _join_lines(lines: list[str]) -> str:
    return " ".join(" ".join(lines).split())
