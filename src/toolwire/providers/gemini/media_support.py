"""The media types and limits shared by both Gemini APIs."""

from toolwire.media import File
from toolwire.providers.media import MediaLimits, get_decoded_size

LIMITS = MediaLimits(max_size={"document": 50_000_000}, max_total_size=get_decoded_size(100_000_000))

_SUBTYPES = {
    "image": ("png", "jpeg", "webp", "heic", "heif", "gif", "bmp", "tiff"),
    "audio": ("wav", "mpeg", "aiff", "aac", "ogg", "flac", "m4a", "l16", "pcm", "opus", "alaw", "mulaw", "webm"),
    "video": ("mp4", "mpeg", "mpg", "mov", "avi", "x-flv", "webm", "wmv", "3gpp"),
}
_MEDIA_TYPE_ALIASES = {
    "audio/mp4": "audio/m4a",
    "video/quicktime": "video/mov",
    "video/vnd.avi": "video/avi",
    "video/x-msvideo": "video/avi",
    "video/x-ms-wmv": "video/wmv",
}


def get_supported_media_type(file: File) -> str | None:
    """Return Gemini's name for the media type of an image, audio or video `file`, or None if it is unsupported."""
    media_type = _MEDIA_TYPE_ALIASES.get(file.media_type, file.media_type)
    family, _, subtype = media_type.partition(";")[0].lower().partition("/")
    return media_type if subtype in _SUBTYPES.get(family, ()) else None
