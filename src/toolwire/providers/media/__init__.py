"""The encoding of images and files in tool results, and each provider's limits on them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from toolwire.calls import ToolCall, ToolResult
from toolwire.media import File


class MediaLimits(NamedTuple):
    """Limits for one message. Sizes are in decoded bytes. Keys are "image", "audio", "video" or "document"."""

    max_count: Mapping[str, int] = frozendict()
    max_size: Mapping[str, int] = frozendict()
    """The maximum size of one file."""
    max_total_size: int | None = None
    max_pixels: int | None = None
    """The maximum width and height of an image."""
    many_images_threshold: int | None = None
    """Above this number of images, `max_pixels_for_many_images` applies to all of them."""
    max_pixels_for_many_images: int = 0
    refusal: str | None = None
    """If set, no file is sent, and the model reads this as the reason."""


class MediaFormat:
    """Encodes text and files as a provider's content parts. The base class supports no file type."""

    limits: MediaLimits | None = MediaLimits()
    """None sends every file unchecked."""

    def get_limits(self, call: ToolCall) -> MediaLimits | None:
        return self.limits

    def to_text_part(self, text: str) -> Any:
        return {"type": "text", "text": text}

    def to_user_message(self, parts: list[Any]) -> Any:
        return {"role": "user", "content": parts}

    def to_result_part(self, file: File, call: ToolCall) -> Any:
        """Return `file` as a part of the result block of `call`, or None if a result cannot hold it."""
        return None

    def to_user_part(self, file: File, call: ToolCall) -> Any:
        """Return `file` as a part of a user message, or None. Used for files that a result cannot hold."""
        return None

    def to_result_parts(self, result: ToolResult) -> list[Any]:
        """Return the parts for the files that go inside the block of `result`."""
        return [part for file in result.media if (part := self.to_result_part(file, result.call))]

    def to_content(self, result: ToolResult) -> str | list[Any]:
        """Return the text of `result`, or a list of parts if it holds files."""
        parts = result.media and self.to_result_parts(result)
        return [self.to_text_part(result.text), *parts] if parts else result.text

    def to_attachments(self, result: ToolResult) -> list[Any]:
        """Return the parts for the files that go in a user message after the results, under a caption."""
        call = result.call
        files = [file for file in result.media if not self.to_result_part(file, call)]
        parts = [part for file in files if (part := self.to_user_part(file, call))]
        return [self.to_text_part(f"Returned by {call.name} (call {call.id}):"), *parts] if parts else []


def is_attachment_caption(text: str) -> bool:
    """Return whether `text` is a caption from `MediaFormat.to_attachments`."""
    return text.startswith("Returned by ") and " (call " in text and text.endswith("):")


def get_decoded_size(base64_length: int) -> int:
    return base64_length // 4 * 3
