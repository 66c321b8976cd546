"""JSON Pointer (RFC 6901). To read a URI fragment, percent-decode it first."""


def join_pointer(pointer: str, key: str) -> str:
    """Return `pointer` with `key` appended as one escaped reference token."""
    return f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"


def split_pointer(pointer: str) -> list[str]:
    """Return the unescaped reference tokens of `pointer`. Text before the first slash, such as `#`, is ignored."""
    return [unescape_token(token) for token in pointer.split("/")[1:]]


def unescape_token(token: str) -> str:
    return token.replace("~1", "/").replace("~0", "~")
