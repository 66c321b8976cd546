"""Images and other files in tool results."""

import re
from base64 import b64encode
from functools import cache
from os import PathLike
from typing import Self
lazy import mimetypes
lazy from pathlib import Path

from toolwire._utils.text import replace_surrogates

COMMON_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
PDF = "application/pdf"

# Magic numbers. Audio and video containers that several media types share are omitted, so `media_type` decides.
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/heic": rb"\0...ftyphei[cx]",
    "image/avif": rb"\0...ftypavi[fs]",
    "image/bmp": rb"BM....\0\0\0\0..\0\0[\x0c-\x7c]\0\0\0",
    "application/pdf": rb"(\xef\xbb\xbf)?\s*%PDF",
    "audio/wav": rb"RIFF....WAVE",
    "audio/flac": rb"fLaC[\0\x80]",
}

# Maps an alias of a media type to the name that providers accept.
_ALIASES = {
    "image/jpg": "image/jpeg",
    "audio/vnd.wave": "audio/wav",
    "audio/wave": "audio/wav",
    "audio/x-wav": "audio/wav",
    "audio/mp3": "audio/mpeg",
    "audio/x-aiff": "audio/aiff",
    "audio/x-flac": "audio/flac",
    "audio/x-m4a": "audio/mp4",
    "video/matroska": "video/x-matroska",
}

# Extensions that `mimetypes` lacks, or maps differently from providers.
_TEXT_EXTENSIONS = (
    ".cc .cfg .conf .cpp .cs .diff .go .hpp .ini .java .jsonl .jsx .kt .log .lua .ndjson .patch .php .rb .rs .sh "
    ".swift .tex .ts .tsx"
)
_TYPES_BY_EXTENSION = {
    **dict.fromkeys(_TEXT_EXTENSIONS.split(), "text/plain"),
    ".3gp": "video/3gpp",
    ".flv": "video/x-flv",
    ".ipynb": "application/json",
    ".oga": "audio/ogg",
}

_TEXT_TYPES = ("application/json", "application/sql", "application/toml", "application/xml", "application/yaml")


class File:
    """A document to send to the model. Return it from a tool, alone or nested anywhere in the result.

    Args:
        data: The file's bytes.
        media_type: The media type, such as "text/csv". Defaults to the type inferred from `name`. A type detected in
            `data`, as for common images and PDFs, takes precedence, since providers verify it.
        name: The file name that is sent to the model.
    """

    # Not a dataclass: pydantic would serialize `data` into the result's text.
    __slots__ = ("data", "media_type", "name")

    def __init__(self, data: bytes, media_type: str = "", name: str = "") -> None:
        if not isinstance(data, bytes):
            raise TypeError(f"{type(self).__name__} data must be bytes, got {type(data).__name__}")
        self.data = data
        self.name = name
        self.media_type = detect_media_type(data) or _normalize_media_type(media_type or _infer_media_type(name))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, File) or type(other) is not type(self):
            return False
        return (self.data, self.media_type, self.name) == (other.data, other.media_type, other.name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.data)} bytes, {self.media_type!r}, {self.name!r})"

    @classmethod
    def from_path(cls, path: str | PathLike[str], media_type: str = "") -> Self:
        """Read a file from disk.

        Args:
            path: The file's path. Only its final component is sent to the model.
            media_type: The media type, if it cannot be inferred from the content or the name.
        """
        # A name that is not valid UTF-8 would make the provider's SDK raise.
        name = replace_surrogates(Path(path).name)
        return cls(Path(path).read_bytes(), media_type, name)

    @property
    def is_text(self) -> bool:
        """Whether the media type is one that a model can read as plain text."""
        if self.media_type.startswith("text/"):
            return True
        return self.media_type in _TEXT_TYPES or self.media_type.endswith(("+json", "+xml"))

    @property
    def base64(self) -> str:
        """`data`, encoded as base64."""
        return b64encode(self.data).decode()

    @property
    def data_url(self) -> str:
        """The file as a `data:` URL."""
        return f"data:{self.media_type};base64,{self.base64}"


class Image(File):
    """An image to send to the model. PNG, JPEG, GIF and WebP need no `media_type`."""


def format_file_label(file: File, number: int) -> str:
    """Return the label that refers to `file` in a result's text, such as "image 2"."""
    return f"image {number}" if isinstance(file, Image) else f"file {number}"


def detect_media_type(data: bytes) -> str | None:
    """Return the media type whose magic number starts `data`, or None."""
    for media_type, signature in _SIGNATURES.items():
        if re.match(signature, data[:64], re.DOTALL):
            return media_type
    return None


def _normalize_media_type(media_type: str) -> str:
    base_type = media_type.partition(";")[0].strip().lower()
    if base_type in ("audio/l16", "audio/pcm"):  # Raw audio has its sample rate in a parameter.
        return media_type
    return _ALIASES.get(base_type, base_type)


def _infer_media_type(name: str) -> str:
    media_type, compression = _load_mime_types().guess_file_type(name)
    return "application/octet-stream" if media_type is None or compression else media_type


@cache
def _load_mime_types() -> mimetypes.MimeTypes:
    """Load only Python's built-in table. The `mimetypes` functions also read system tables, which vary by host."""
    table = mimetypes.MimeTypes()
    for extension, media_type in _TYPES_BY_EXTENSION.items():
        table.add_type(media_type, extension)
    return table
