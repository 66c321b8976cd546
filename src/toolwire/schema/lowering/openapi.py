"""Convert a lowered schema to Gemini's OpenAPI form."""

from toolwire.schema.keywords import Json
from toolwire.schema.lowering.descriptions import prepend_description


def to_openapi(node: Json) -> Json:
    """Return `node` with uppercase type names, and `nullable` instead of the null type."""
    if "anyOf" in node:
        return _convert_union(node)
    node = dict(node)
    if "type" in node:
        node["type"] = node["type"].upper()
    if "items" in node:
        node["items"] = to_openapi(node["items"])
    if "properties" in node:
        node["properties"] = {name: to_openapi(member) for name, member in node["properties"].items()}
    return node


def _convert_union(node: Json) -> Json:
    """Vertex AI rejects keywords beside `anyOf`, so the description and `nullable` go on the first member."""
    members: list[Json] = []
    for member in map(to_openapi, node["anyOf"]):
        members += member.get("anyOf", [member])
    non_null = [member for member in members if member.get("type") != "NULL"] or members[:1]
    non_null[0] = prepend_description(non_null[0], node.get("description"))
    if len(non_null) < len(members):
        non_null[0] = non_null[0] | {"nullable": True}
    if len(non_null) == 1:
        return non_null[0]
    return {"anyOf": non_null}
