"""Request body encoders, one for each family of media types."""

import re
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Iterator
from mimetypes import guess_extension
from secrets import token_hex
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from toolwire.errors import DefinitionError, ToolError
from toolwire.integrations.openapi.fields import JsonObject, to_list, to_object, to_string
from toolwire.integrations.openapi.media_types import (
    FORM,
    JSON_SEQUENCE_SUFFIXES,
    MULTIPART,
    is_json,
    is_text,
    is_xml,
    strip_media_type_parameters,
)
from toolwire.integrations.openapi.schema_graph import SchemaGraph
from toolwire.integrations.openapi.styles import Style, format_pair, serialize_pairs, serialize_value, to_json
from toolwire.integrations.openapi.xml_writer import write_xml
from toolwire.media import File
from toolwire.results.encode import parse_json_container

_FILE_HINT = "The file's text, or for binary content a URL such as data:image/png;name=a.png;base64,iVBOR..."
_DATA_URL = re.compile(r"data:(?P<type>[\w.+-]+/[\w.+-]+)?(?P<parameters>(;[\w-]+=[^;,]*)*);base64,", re.ASCII)
_OCTET_STREAM = "application/octet-stream"
_STYLE_FIELDS = frozenset({"style", "explode", "allowReserved"})
_HEADER_ESCAPES = {code: f"%{code:02X}" for code in (*range(0x20), *b'"\\')}


class EncodedBody(NamedTuple):
    content_type: str | None = None
    content: bytes | None = None


class _Part(NamedTuple):
    """One part of a multipart body."""

    name: str
    content: bytes
    content_type: str = ""
    file_name: str | None = None


class BodyEncoder(ABC):
    """Encodes the request body of one operation as `media_type`."""

    def __init__(self, media_type: str, media: JsonObject, graph: SchemaGraph) -> None:
        self.media_type = media_type
        self._source = media.get("schema")
        self._encodings = to_object(media.get("encoding"))
        self._graph = graph

    def get_schema(self) -> Any:
        """Return the schema of the tool argument that `encode` receives."""
        return self._source

    @abstractmethod
    def encode(self, value: Any) -> EncodedBody:
        """Serialize the validated argument `value`."""


class JsonEncoder(BodyEncoder):
    def encode(self, value: Any) -> EncodedBody:
        return EncodedBody(_get_concrete_media_type(self.media_type) or "application/json", to_json(value).encode())


class JsonSequenceEncoder(BodyEncoder):
    """Encodes an array as JSON Lines or as a JSON text sequence."""

    def encode(self, value: Any) -> EncodedBody:
        prefix = "\x1e" if "json-seq" in self.media_type else ""
        return EncodedBody(self.media_type, "".join(f"{prefix}{to_json(item)}\n" for item in value).encode())


class XmlEncoder(BodyEncoder):
    def encode(self, value: Any) -> EncodedBody:
        return EncodedBody(self.media_type, write_xml(value, self._source, self._graph))


class _FieldsEncoder(BodyEncoder):
    """The base of the encoders that apply an Encoding Object to each property."""

    def _iter_fields(self, value: Any) -> Iterator[tuple[str, Any, Style | None, str]]:
        """Yield each field's name, value, style and content type. Without a style, each array item is a field."""
        required = self._graph.read(self._source).node.keywords.get("required", ())
        for name, member in to_object(value).items():
            encoding = to_object(self._encodings.get(name))
            style = None if _STYLE_FIELDS.isdisjoint(encoding) else Style.from_fields(encoding, "form")
            items = [item for item in (to_list(member) if style is None else [member]) if item is not None]
            if name in required and not (items if style is None else serialize_pairs(name, member, style, str)):
                raise ToolError(f"{name} is required, and a form can't hold an empty value. Nothing was sent.")
            for item in items:
                yield name, item, style, to_string(encoding.get("contentType"))

    def _serialize_content(self, name: str, value: Any, content_type: str) -> str:
        if is_xml(content_type) and isinstance(value, dict):
            source = self._graph.read(self._source).node.properties.get(name)
            return write_xml(value, self._graph.read(source).node.items or source, self._graph, name).decode()
        # Specs often declare a JSON document as a string, which must not be quoted again.
        if is_json(content_type) and not (isinstance(value, str) and parse_json_container(value) is not None):
            return to_json(value)
        return serialize_value(value)


class FormEncoder(_FieldsEncoder):
    def get_schema(self) -> Any:
        return {"type": "object", "allOf": [self._source]}

    def encode(self, value: Any) -> EncodedBody:
        pairs = []
        for name, member, style, content_type in self._iter_fields(value):
            if style is None:
                pairs.append((name, quote(self._serialize_content(name, member, content_type), "")))
            else:
                pairs += serialize_pairs(name, member, style, style.create_escape())
        return EncodedBody(FORM, "&".join(format_pair(*pair) for pair in pairs).encode())


class MultipartEncoder(_FieldsEncoder):
    def __init__(self, media_type: str, media: JsonObject, graph: SchemaGraph) -> None:
        super().__init__(media_type, media, graph)
        if not media.keys().isdisjoint(("prefixEncoding", "itemEncoding", "itemSchema")):
            raise DefinitionError("its multipart body has positional parts, and only named parts can be sent")
        self._properties = graph.read(self._source).node.properties

    def get_schema(self) -> Any:
        hints = {
            name: {"description": _describe_file(source, self._graph)}
            for name, source in self._properties.items()
            if self._is_file_field(name) or _is_untyped(source, self._graph)
        }
        return {"type": "object", "properties": hints, "allOf": [self._source]}

    def encode(self, value: Any) -> EncodedBody:
        parts = []
        for name, member, style, content_type in self._iter_fields(value):
            if style is None or self._is_file_field(name):
                content_type = _get_concrete_media_type(content_type)
                items = [member] if style is None else to_list(member)
                parts += [self._encode_part(name, item, content_type) for item in items]
            else:
                parts += [_Part(key, text.encode()) for key, text in serialize_pairs(name, member, style, str)]
        boundary = token_hex(16)
        content = b"".join(_format_part(part, boundary) for part in parts) + f"--{boundary}--\r\n".encode()
        return EncodedBody(f"{strip_media_type_parameters(self.media_type)}; boundary={boundary}", content)

    def _is_file_field(self, name: str) -> bool:
        content_type = to_string(to_object(self._encodings.get(name)).get("contentType"))
        return _is_file_schema(self._properties.get(name), self._graph, content_type)

    def _encode_part(self, name: str, value: Any, content_type: str) -> _Part:
        source = self._properties.get(name)
        if isinstance(value, str) and (
            self._is_file_field(name) or (_is_untyped(source, self._graph) and _DATA_URL.match(value))
        ):
            file = _decode_file(value, content_type)
            return _Part(name, file.data, file.media_type, file.name or name + (guess_extension(file.media_type) or ""))
        if isinstance(value, dict | list):
            content_type = content_type or "application/json"
        elif self._graph.get_field(source, "contentEncoding"):
            content_type = content_type or _OCTET_STREAM
        return _Part(name, self._serialize_content(name, value, content_type).encode(), content_type)


def _format_part(part: _Part, boundary: str) -> bytes:
    header = f'Content-Disposition: form-data; name="{part.name.translate(_HEADER_ESCAPES)}"'
    if part.file_name is not None:
        header += f'; filename="{part.file_name.translate(_HEADER_ESCAPES)}"'
    if part.content_type:
        header += f"\r\nContent-Type: {' '.join(part.content_type.split())}"
    return f"--{boundary}\r\n{header}\r\n\r\n".encode() + part.content + b"\r\n"


class TextEncoder(BodyEncoder):
    def get_schema(self) -> Any:
        if self._graph.read(self._source).node.keywords.get("type") == "string":
            return self._source
        return {"type": "string", "description": f"The content, as {self.media_type}."}

    def encode(self, value: Any) -> EncodedBody:
        return EncodedBody(_get_concrete_media_type(self.media_type) or "text/plain", serialize_value(value).encode())


class FileEncoder(BodyEncoder):
    def get_schema(self) -> Any:
        return {"type": "string", "description": f"{_describe_file(self._source, self._graph)} ({self.media_type})"}

    def encode(self, value: Any) -> EncodedBody:
        declared = _get_concrete_media_type(self.media_type)
        file = _decode_file(value, declared)
        return EncodedBody(declared if declared == _OCTET_STREAM else file.media_type, file.data)


_ENCODER_PRIORITY = (
    JsonEncoder,
    FormEncoder,
    MultipartEncoder,
    XmlEncoder,
    JsonSequenceEncoder,
    TextEncoder,
    FileEncoder,
)


def select_body_encoder(content: dict[str, JsonObject], graph: SchemaGraph) -> BodyEncoder | None:
    """Return the highest-priority encoder for the media types in `content`, or None if it is empty."""
    candidates = []
    for media_type, media in content.items():
        if "itemSchema" in media:
            media = media | {"schema": {"type": "array", "items": media["itemSchema"]}}
        encoder_class = _get_encoder_class(media_type, media.get("schema"), graph)
        is_not_plain_json = strip_media_type_parameters(media_type) != "application/json"
        candidates.append((_ENCODER_PRIORITY.index(encoder_class), is_not_plain_json, media_type, media))
    if not candidates:
        return None
    rank, _, media_type, media = min(candidates, key=lambda candidate: candidate[:2])
    return _ENCODER_PRIORITY[rank](media_type, media, graph)


def _get_encoder_class(media_type: str, source: Any, graph: SchemaGraph) -> type[BodyEncoder]:
    node = graph.read(source).node
    is_structured = bool(node.children) or node.keywords.get("type") in ("object", "array")
    is_string = node.keywords.get("type") == "string"
    name = strip_media_type_parameters(media_type)
    if name == MULTIPART or (name.startswith("multipart/") and is_structured):
        return MultipartEncoder
    if is_string and node.keywords.get("format") == "binary":
        return FileEncoder
    if is_json(media_type) or (is_structured and (name in ("*/*", "application/*") or name.endswith("yaml"))):
        return JsonEncoder
    if name == FORM and not is_string:
        return FormEncoder
    if is_structured and is_xml(media_type):
        return XmlEncoder
    if node.keywords.get("type") == "array" and name.endswith(JSON_SEQUENCE_SUFFIXES):
        return JsonSequenceEncoder
    return TextEncoder if is_text(media_type) else FileEncoder


def _is_file_schema(source: Any, graph: SchemaGraph, content_type: str, max_depth: int = 2) -> bool:
    """Return whether `source`, sent as `content_type`, is a file, an array of files, or a union with either."""
    node = graph.read(source).node
    if node.keywords.get("format") == "binary":
        return True
    if node.children:
        inner = [child.source for child in node.children if child.keyword in ("items", "anyOf")]
        return max_depth > 0 and any(_is_file_schema(member, graph, content_type, max_depth - 1) for member in inner)
    if "contentEncoding" in node.keywords or node.keywords.get("format") in ("byte", "base64"):
        return False
    if "contentMediaType" in node.keywords:
        return not is_json(node.keywords["contentMediaType"])
    if "type" not in node.keywords:
        return bool(content_type) and not is_json(content_type) and not content_type.startswith("text/plain")
    return node.keywords["type"] == "string" and bool(content_type) and not is_text(content_type)


def _is_untyped(source: Any, graph: SchemaGraph) -> bool:
    """Return whether `source` or its items have no type. Since OpenAPI 3.1, that denotes raw bytes."""
    node = graph.read(graph.read(source).node.items or source).node
    return not node.children and node.keywords.get("type", "array") == "array" and "enum" not in node.keywords


def _describe_file(source: Any, graph: SchemaGraph) -> str:
    return f"{to_string(graph.get_field(source, 'description'))} {_FILE_HINT}".strip()


def _get_concrete_media_type(media_types: str) -> str:
    """Return the first of the comma-separated `media_types`, or "" if it has a wildcard."""
    first = media_types.partition(",")[0].strip()
    return "" if "*" in first else first


def _decode_file(text: str, media_type: str) -> File:
    """Decode `text`, which is a base64 data URL or literal content. It is never interpreted as a path."""
    match = _DATA_URL.match(text)
    if match is None:
        return File(text.encode(), media_type or "text/plain")
    try:
        data = b64decode("".join(text[match.end() :].split()), validate=True)
    except ValueError:
        raise ToolError("The data URL does not hold valid base64. Nothing was sent.") from None
    parameters = dict(parameter.split("=", 1) for parameter in match["parameters"].split(";")[1:])
    name = re.split(r"[/\\]", unquote(parameters.get("name", "")))[-1]
    return File(data, match["type"] or media_type, name)
