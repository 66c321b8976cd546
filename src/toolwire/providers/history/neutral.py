"""The provider-neutral form of a history."""

from base64 import b64decode
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pydantic_core import from_json, to_json

from toolwire.calls import ToolCall
from toolwire.media import File
from toolwire.providers.payload import Fields, as_string, to_plain, view, views

PLACEHOLDER_SIGNATURE = "skip_thought_signature_validator"
"""The signature that Google documents for a call that another model made."""

type KeyPath = tuple[str, ...]
type Role = Literal["system", "user", "assistant"]
type Content = str | File | Link | Opaque


class Link(NamedTuple):
    """An image or a document at an HTTP URL."""

    url: str
    is_image: bool


class Opaque(NamedTuple):
    """A block that only its own provider understands, such as reasoning or a server-side call."""

    block: Any


class HistoryBlock(NamedTuple):
    """A call or a result, with the key paths of its fields. A path is empty if the block has no such field."""

    role: Literal["call", "result"]
    id_path: KeyPath
    name_path: KeyPath = ()
    arguments_path: KeyPath = ()
    """Set only for a function call."""
    is_open_ended: bool = False
    """Whether more results for the call may appear anywhere later in the history."""


@dataclass(slots=True)
class CallExchange:
    """A call with its result."""

    call: ToolCall
    result: list[Content]
    is_error: bool
    result_index: int
    """The index of the source message that holds the result."""
    kind: Literal["function", "custom", "search"] = "function"
    """A custom call has one argument, which is free text. The result of a search call loads tools natively."""


@dataclass(slots=True)
class Message:
    role: Role
    content: list[tuple[int, Content]] = field(default_factory=list)
    """Each part, with the index of its source message."""
    exchanges: list[CallExchange] = field(default_factory=list)


def parse_file(block: Any, data: Any, media_type: Any = "", name: Any = "") -> File | Opaque:
    """Return the file in `block`, whose `data` is bytes, a data URL, or base64 in either alphabet."""
    if isinstance(data, str):
        if data.startswith("data:"):
            header, _, data = data.removeprefix("data:").partition(",")
            media_type = header.removesuffix(";base64")
        try:
            data = b64decode("".join(data.split()).replace("-", "+").replace("_", "/"), validate=True)
        except ValueError:
            return Opaque(block)
    return File(data, as_string(media_type), as_string(name)) if isinstance(data, bytes) else Opaque(block)


def parse_url(block: Any, url: Any, *, is_image: bool) -> Content:
    """Return the file or the link in `block`. A URL in a provider's own file storage is opaque."""
    url = as_string(url)
    if url.startswith("data:"):
        return parse_file(block, url)
    is_public = url.startswith(("https://", "http://")) and "//generativelanguage.googleapis.com/" not in url
    return Link(url, is_image) if is_public else Opaque(block)


def format_json(value: Any) -> str:
    """Return the text of a result whose value is JSON data."""
    value = to_plain(value)
    return value if isinstance(value, str) else to_json(value, bytes_mode="base64").decode()


def format_loaded_tools(definitions: list[Any]) -> str:
    """Return the text of a result that loads tools natively, in the form of the portable search tool's result."""
    return format_json({"tools": definitions})


def parse_loaded_tools(result: list[Content]) -> list[Fields]:
    """Return the definitions in the `result` of a search, which has none if it failed or found nothing."""
    try:
        return views(view(from_json(as_string(result[0]))).get("tools"))
    except ValueError, IndexError:
        return []
