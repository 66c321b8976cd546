"""Convert Vertex's streamed arguments, which are values at JSON paths, to JSON text."""

import json
import re
from typing import Any

from toolwire.providers.payload import Fields, as_string

type Path = list[str | int]

_STEP = r"""\.(?P<name>[^.\[]+)|\[(?P<index>\d{1,9})\]|\[(?P<quoted>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\]"""
_MAX_EXACT_INTEGER = 2**53


class PathWriter:
    """Serializes the arguments of one call. Updates arrive in document order, so each one appends text."""

    def __init__(self, max_depth: int) -> None:
        self._max_depth = max_depth
        self._path: Path = []
        self._seen: list[set[str | int]] = []
        """The keys written so far in each open container."""
        self._in_string = False

    def write(self, update: Fields) -> str:
        """Return the text that `update` appends. Raise `ValueError` if it is inconsistent with earlier updates."""
        path = self._parse_path(as_string(update.get("jsonPath")))
        text = update.get("stringValue")
        if not isinstance(text, str):
            opening = self._move_to(path)
            self._in_string = False
            return opening + _serialize_scalar(update)

        escaped = json.dumps(text, ensure_ascii=False)[1:-1]
        if self._in_string and path == self._path:
            return escaped
        opening = self._move_to(path)
        self._in_string = True
        return f'{opening}"{escaped}'

    def close(self) -> str:
        """Return the text that ends the arguments."""
        return self._close_to_depth(0)

    def _parse_path(self, text: str) -> Path:
        steps = text[len("$") :]
        if not re.fullmatch(f"(?:{_STEP})+", steps) or re.match(r"\[\d", steps):
            raise ValueError("an argument came with a path that can't be read")
        path: Path = []
        for step in re.finditer(_STEP, steps):
            if step["index"]:
                path.append(int(step["index"]))
            elif step["name"]:
                path.append(step["name"])
            else:
                path.append(re.sub(r"\\(.)", r"\1", step["quoted"][1:-1]))
            if len(path) > self._max_depth:
                raise ValueError(f"its arguments are nested deeper than the limit of {self._max_depth}")
        return path

    def _move_to(self, path: Path) -> str:
        """Return the text between the previous value and the value at `path`."""
        text = ""
        shared = 0
        if self._path:
            shared = self._get_shared_depth(path)
            text = self._close_to_depth(shared + 1) + ","
        for depth in range(shared, len(path)):
            step = path[depth]
            if depth == len(self._seen):
                self._seen.append(set())
                text += "[" if isinstance(step, int) else "{"
            seen = self._seen[depth]
            if step in seen or (isinstance(step, int) and step != len(seen)):
                raise ValueError("its arguments came out of order")
            seen.add(step)
            if isinstance(step, str):
                text += json.dumps(step, ensure_ascii=False) + ":"
        self._path = path
        return text

    def _get_shared_depth(self, path: Path) -> int:
        """Return the length of the prefix shared with the previous path. `path` must diverge inside one container."""
        for depth, (old, new) in enumerate(zip(self._path, path, strict=False)):
            if type(old) is not type(new):
                break
            if old != new:
                return depth
        raise ValueError("an argument came twice")

    def _close_to_depth(self, depth: int) -> str:
        """Close the open string and all containers except the outermost `depth`."""
        del self._seen[depth:]
        text = '"' if self._in_string else ""
        for step in reversed(self._path[depth:]):
            text += "]" if isinstance(step, int) else "}"
        return text


def _serialize_scalar(update: Fields) -> str:
    value: Any = update.get("numberValue", update.get("boolValue"))
    if isinstance(value, float) and value.is_integer() and abs(value) < _MAX_EXACT_INTEGER:
        value = int(value)  # The SDK parses every number as a float.
    return json.dumps(value if isinstance(value, (int, float)) else None)
