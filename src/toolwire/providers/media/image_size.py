"""Parse the dimensions of an image from its header."""

import struct
from contextlib import suppress

from toolwire.media import File

# The JPEG start-of-frame markers, whose segments hold the dimensions.
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def get_image_size(file: File) -> tuple[int, int] | None:
    """Return the size in pixels of a PNG, JPEG, GIF or WebP image, or None if its header does not give one."""
    with suppress(struct.error):  # The header is truncated.
        match file.media_type:
            case "image/png" if file.data[12:16] == b"IHDR":
                return struct.unpack_from(">II", file.data, 16)
            case "image/gif":
                return struct.unpack_from("<HH", file.data, 6)
            case "image/jpeg":
                return _get_jpeg_size(file.data)
            case "image/webp":
                return _get_webp_size(file.data)
    return None


def _get_jpeg_size(data: bytes) -> tuple[int, int] | None:
    offset = 2
    while True:
        prefix, marker, length = struct.unpack_from(">BBH", data, offset)
        if prefix != 0xFF:
            return None
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, offset + 5)
            return width, height
        offset += 1 if marker == 0xFF else 2 + length  # 0xFF is padding.


def _get_webp_size(data: bytes) -> tuple[int, int] | None:
    match data[12:16]:
        case b"VP8 ":  # Lossy: 14 bits each, in two words.
            width, height = struct.unpack_from("<HH", data, 26)
            return width & 0x3FFF, height & 0x3FFF
        case b"VP8L":  # Lossless: 14 bits each, minus one, packed together.
            (bits,) = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":  # Extended: 24 bits each, minus one.
            return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    return None
