"""Classify media types."""

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
JSON_SEQUENCE_SUFFIXES = ("ndjson", "jsonl", "jsonlines", "json-seq")

_OTHER_TEXT = (*JSON_SEQUENCE_SUFFIXES, "yaml", "javascript", "graphql", "sql", "csv", "jwt", "toml")


def strip_media_type_parameters(media_type: str) -> str:
    """Return the lowercase `type/subtype` of `media_type`."""
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    name = strip_media_type_parameters(media_type)
    return name.endswith(("/json", "+json", "/x-json")) or "/x-amz-json" in name


def is_xml(media_type: str) -> bool:
    return strip_media_type_parameters(media_type).endswith(("/xml", "+xml"))


def is_text(media_type: str) -> bool:
    name = strip_media_type_parameters(media_type)
    return name.startswith("text/") or name.endswith(_OTHER_TEXT) or name == FORM or is_json(name) or is_xml(name)
