"""Match paths like a lenient server: it decodes %2F before routing, and ignores case and empty segments."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from glob import escape
from urllib.parse import unquote

from toolwire.integrations.openapi.endpoints import PLACEHOLDER

SLASH = re.compile(r"[/\\]")

_ARBITRARY_VALUE = "\0" * 8  # It matches no literal, and is long enough for adjacent placeholders.
_GREEDY_PLACEHOLDER = re.compile(r"\{\+|[+*]\}")


class RouteTable:
    """Detects path values that could route a request to another operation."""

    def __init__(self, templates: Iterable[str]) -> None:
        self._templates = [re.split(r"[?#]", template)[0] for template in dict.fromkeys(templates)]

    def find_other_route(self, path: str, own_template: str) -> str | None:
        """Return a template that matches `path` because of its values.

        One that matches `own_template` for any values, as `/{id}` does `/{id}:purge`, has lower priority.
        """
        segments = _split_segments(unquote(path))
        own_segments = _split_segments(unquote(PLACEHOLDER.sub(_ARBITRARY_VALUE, own_template)))
        for template, pattern, is_greedy in self._patterns:
            if _is_match(segments, pattern, is_greedy) and not _is_match(own_segments, pattern, is_greedy):
                return template
        return None

    @cached_property
    def _patterns(self) -> list[tuple[str, list[str], bool]]:
        """Each template, the wildcard pattern of each of its segments, and whether a value may span segments."""
        patterns = []
        for template in self._templates:
            pattern = "?*".join(escape(unquote(literal)) for literal in PLACEHOLDER.split(template)[0::2])
            patterns.append((template, _split_segments(pattern), bool(_GREEDY_PLACEHOLDER.search(template))))
        return patterns


def _is_match(segments: list[str], pattern: list[str], is_greedy: bool) -> bool:
    if is_greedy:
        return fnmatchcase("/".join(segments), "/".join(pattern))
    return len(segments) == len(pattern) and all(map(fnmatchcase, segments, pattern, strict=True))


def _split_segments(path: str) -> list[str]:
    return [segment for segment in SLASH.split(path.lower()) if segment]
