"""Random and derived identifiers."""

from os import urandom
lazy import json
lazy from hashlib import sha256


def generate_token() -> str:
    """Return 128 random bits as hexadecimal digits."""
    return urandom(16).hex()


def hash_parts(*parts: str | None) -> str:
    """Return a 128-bit digest of `parts`, as hexadecimal digits. Stored row ids depend on it."""
    if not all(isinstance(part, str | None) for part in parts):
        raise TypeError("owner and key must be str or None.")
    return sha256(json.dumps(parts).encode()).hexdigest()[:32]
