"""Sanitize untrusted text for providers, terminals, prompts and error messages."""

import json

SECRET_MASK = "**********"
"""What pydantic displays for a secret."""


def escape_unprintable(text: str) -> str:
    """Return `text` as one line, with JSON escapes for control, bidirectional and invisible characters."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else json.dumps(character)[1:-1] for character in text)


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates, as in a badly encoded file name, because provider SDKs cannot encode them."""
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()
