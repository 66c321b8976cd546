"""Add text to the description of a schema."""

from toolwire.schema.keywords import Json


def append_remarks(node: Json, *remarks: str) -> Json:
    """Return `node` with `remarks` in parentheses after its description."""
    text = ", ".join(filter(None, remarks))
    if not text:
        return node
    return node | {"description": f"{node.get('description', '')} ({text})".lstrip()}


def prepend_description(node: Json, prefix: str | None) -> Json:
    """Return `node` with `prefix` before its description."""
    description = node.get("description", "")
    if not prefix or description.startswith(prefix):
        return node
    if not description:
        return node | {"description": prefix}
    separator = " " if description.startswith("(") else "\n"
    return node | {"description": f"{prefix}{separator}{description}"}
