"""Convert a `CallToolResult` to the value that a local tool would return."""

from base64 import b64decode
from typing import Any

from mcp import types
from pydantic_core import from_json, to_json

from toolwire.errors import ToolError
from toolwire.integrations.redaction import Redactor
from toolwire.media import File, Image
from toolwire.providers.payload import view

# Shorter base64 strings can collide with ordinary words, and cost few tokens when repeated.
_MIN_DEDUPLICATED_LENGTH = 24
_USER_ONLY_PLACEHOLDER = "[not shown: content for the user only]"


def parse_tool_result(result: types.CallToolResult, redactor: Redactor, output_schema: Any = None) -> Any:
    """Return text, structured content or a file; a list if `result` has several parts, or None if it has none.

    With `output_schema`, return only the structured content, since a program relies on its declared type.
    """
    attachments = _Attachments(redactor)
    parts = [_parse_block(block, attachments) for block in result.content if _is_for_model(block)]
    structured = result.structured_content
    if len(parts) < len(result.content):
        all_texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
        if _find_duplicated_values(all_texts, structured):
            structured = None
        parts = parts or [_USER_ONLY_PLACEHOLDER]
    if _is_copy_of_blocks(structured, result.content):
        structured = None

    texts = [part for part in parts if isinstance(part, str)]
    if result.is_error:
        if structured and not _find_duplicated_values(texts, structured):
            parts.append(structured)
        raise ToolError("\n".join(_format_error_part(attachments.replace_base64(part)) for part in parts))

    if output_schema and isinstance(structured, dict):
        parts = [structured.get("result") if is_wrapper_schema(output_schema) else structured]
    elif structured is not None:
        parts = _merge_structured_content(parts, texts, structured)
    elif not parts:
        return None
    elif len(texts) == len(parts):
        return redactor.redact_result("\n".join(texts))

    parts = redactor.redact_result([attachments.replace_base64(part) for part in parts])
    if len(parts) == 1:
        return parts[0]
    return parts


class _Attachments:
    """The files of one result, keyed by their base64, which servers often repeat in text or structured content."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._files: dict[str, File] = {}

    def add(self, encoded: str, media_type: str, name: str = "") -> File | str:
        try:
            # Servers also send data URLs, the URL-safe alphabet, and no padding.
            data = b64decode(encoded.rpartition(";base64,")[2].replace("-", "+").replace("_", "/") + "==")
        except ValueError:
            return "[The server attached a file that could not be decoded.]"
        file_class = Image if media_type.startswith("image/") else File
        file = file_class(self._redactor.redact_result(data), media_type, name)
        if len(encoded) >= _MIN_DEDUPLICATED_LENGTH:
            self._files[encoded] = file
        return file

    def replace_base64(self, value: Any) -> Any:
        """Replace each file's base64 in `value`, so that the model receives a placeholder instead."""
        if not self._files:
            return value
        if isinstance(value, dict):
            return {key: self.replace_base64(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.replace_base64(item) for item in value]
        if not isinstance(value, str):
            return value
        if value in self._files:
            return self._files[value]
        for encoded in self._files:
            value = value.replace(encoded, "[attached]")
        return value


def _is_for_model(block: types.ContentBlock) -> bool:
    """False for a block whose audience excludes the model, and for the user interface of an MCP app."""
    if isinstance(block, types.EmbeddedResource) and block.resource.uri.startswith("ui://"):
        return False
    audience = block.annotations and block.annotations.audience
    return not audience or "assistant" in audience


def _parse_block(block: types.ContentBlock, attachments: _Attachments) -> Any:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return attachments.add(block.data, block.mime_type)
    if isinstance(block, types.ResourceLink):
        return block.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"annotations", "meta", "icons"})
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return {"uri": resource.uri, "text": resource.text}
    name = resource.uri.rpartition("/")[2]
    return attachments.add(resource.blob, resource.mime_type or "", name)


def is_wrapper_schema(output_schema: Any) -> bool:
    """Return whether `output_schema` only wraps a value, as the Python SDK does for one that is not an object."""
    return list(view(view(output_schema).get("properties"))) == ["result"]


def _list_unwrapped_values(structured: Any) -> list[Any]:
    """Return `structured` and, if it has a single key, that key's value. Servers wrap non-object values this way."""
    if isinstance(structured, dict) and len(structured) == 1:
        return [structured, *structured.values()]
    return [structured]


def _is_copy_of_blocks(structured: Any, blocks: list[types.ContentBlock]) -> bool:
    dumped_blocks = [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in blocks]
    return bool(dumped_blocks) and dumped_blocks in _list_unwrapped_values(structured)


def _find_duplicated_values(texts: list[str], structured: Any) -> list[Any]:
    """Return `structured`, or the value that it wraps, if `texts` only repeat it."""
    forms = (texts, [_parse_json_or_text(text) for text in texts])
    return [value for value in _list_unwrapped_values(structured) if [value] in forms or (texts and value in forms)]


def _merge_structured_content(parts: list[Any], texts: list[str], structured: Any) -> list[Any]:
    """Append `structured` to `parts`, or substitute it for `texts` if they only duplicate it."""
    if duplicated := _find_duplicated_values(texts, structured):
        return [duplicated[0], *(part for part in parts if not isinstance(part, str))]
    return [*parts, structured]


def _format_error_part(part: Any) -> str:
    return part if isinstance(part, str) else to_json(part, fallback=repr).decode()


def _parse_json_or_text(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return text
