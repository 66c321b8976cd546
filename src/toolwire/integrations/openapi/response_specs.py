"""Read what an operation declares about its responses."""

from contextlib import suppress
from typing import Any, NamedTuple

from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.document import Document
from toolwire.integrations.openapi.fields import JsonObject, to_object, to_string
from toolwire.integrations.openapi.media_types import is_json
from toolwire.integrations.openapi.schema_graph import SchemaGraph
from toolwire.integrations.openapi.schema_writer import write_schema

_MAX_RESULT_SCHEMA_SIZE = 200
# Cookies and tokens are credentials, and the others describe the message.
_UNREPORTED_HEADER_PREFIXES = (
    *("set-cookie", "authorization", "content-type", "content-length", "content-encoding", "content-disposition"),
    *("transfer-encoding", "connection", "access-control-"),
)


class ResponseSpec(NamedTuple):
    accept: str
    """The JSON media types of the 2xx responses, or all their media types if none is JSON."""
    header_names: frozenset[str]
    """In lowercase."""
    has_success_headers: bool
    schemas: list[Any]
    """The unresolved schemas of the 2xx JSON responses."""

    def write_result_schema(self, graph: SchemaGraph) -> JsonObject | None:
        """Return the schema of a successful result as the model reads it, or None if it is not declared."""
        if not self.schemas:
            return None
        source = self.schemas[0] if len(self.schemas) == 1 else {"anyOf": self.schemas}
        try:
            if self.has_success_headers and graph.read(source).node.keywords.get("type") in ("array", "string"):
                properties = {"response_headers": {"type": "object", "additionalProperties": "string"}, "body": source}
                source = {"properties": properties, "required": list(properties)}
            return write_schema(graph, source, _MAX_RESULT_SCHEMA_SIZE)
        except DefinitionError:
            return None


def read_responses(document: Document, operation: JsonObject) -> ResponseSpec:
    """Read the responses of `operation`. A broken one is ignored, since the request does not depend on it."""
    header_names: set[str] = set()
    media_types: list[str] = []
    schemas = []
    has_success_headers = False
    for status, raw in to_object(operation.get("responses")).items():
        with suppress(DefinitionError):
            response = document.resolve(raw)
            names = [to_string(name).lower() for name in to_object(response.get("headers"))]
            names = [name for name in names if not name.startswith(_UNREPORTED_HEADER_PREFIXES)]
            header_names.update(names)
            if to_string(status).startswith("2"):
                has_success_headers |= bool(names)
                content = document.resolve_content(response)
                media_types += [name for name in content if "/" in name and name.isascii() and name.isprintable()]
                schemas += [media.get("schema") for name, media in content.items() if is_json(name) or name == "*/*"][
                    :1
                ]

    json_types = ["application/json"] if "application/json" in media_types else list(filter(is_json, media_types))
    accept = ", ".join(dict.fromkeys(json_types or media_types)).strip() or "*/*"
    return ResponseSpec(accept, frozenset(header_names), has_success_headers, list(filter(None, schemas)))
