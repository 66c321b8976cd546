"""Enumerate and name the operations of a document."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.document import Document
from toolwire.integrations.openapi.fields import JsonObject, to_list, to_object, to_string
from toolwire.integrations.openapi.swagger import build_servers
from toolwire.providers.tool_list_parser import SkippedEntry

READ_METHODS = ("GET", "HEAD", "OPTIONS")
PLACEHOLDER = re.compile(r"\{\+?([^{}]+?)[+*]?\}")
HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)

_METHODS = (*READ_METHODS, "POST", "PUT", "PATCH", "DELETE", "TRACE", "QUERY")


class Endpoint(NamedTuple):
    """An unparsed operation, with its method and path."""

    name: str
    method: str
    path: str
    fields: JsonObject
    parameters: list[Any]
    """The path item's parameters, followed by the operation's."""
    servers: Any


def list_endpoints(document: Document, skipped: list[SkippedEntry]) -> list[Endpoint]:
    """Return the operations of `document` with unique names. Append malformed ones to `skipped`."""
    endpoints = list(_iter_endpoints(document, skipped))
    operation_ids = {endpoint.name for endpoint in endpoints}
    counts: Counter[str] = Counter()
    named: dict[str, Endpoint] = {}
    for endpoint in endpoints:
        stem = endpoint.name or _derive_name(endpoint)
        name = stem
        # A generated name must not collide with another operation's `operationId`.
        while name in named or (name in operation_ids and name != endpoint.name):
            counts[stem] += 1
            name = f"{stem}_{counts[stem] + 1}"
        named[name] = endpoint._replace(name=name)
    return list(named.values())


def _iter_endpoints(document: Document, skipped: list[SkippedEntry]) -> Iterator[Endpoint]:
    for key, raw in document.resolve(document.data.get("paths")).items():
        path = to_string(key)
        if path.startswith("x-"):
            continue
        try:
            path_item = _resolve_object(document, raw)
        except DefinitionError as error:
            skipped.append(SkippedEntry(path, str(error)))
            continue
        operations = [(key, fields) for key, fields in path_item.items() if to_string(key).upper() in _METHODS]
        for method_key, fields in [*operations, *to_object(path_item.get("additionalOperations")).items()]:
            method = to_string(method_key).upper()
            try:
                if not HTTP_TOKEN.fullmatch(method):
                    raise DefinitionError("its method is not an HTTP token")
                fields = _resolve_object(document, fields)
                parameters = to_list(document.dereference(path_item.get("parameters")))
                parameters += to_list(document.dereference(fields.get("parameters")))
            except DefinitionError as error:
                skipped.append(SkippedEntry(f"{method} {path}", str(error)))
                continue
            servers = fields.get("servers") or path_item.get("servers") or document.data.get("servers")
            if document.is_swagger:
                servers = build_servers(document.data, fields)
            yield Endpoint(to_string(fields.get("operationId")).strip(), method, path, fields, parameters, servers)


def _resolve_object(document: Document, value: Any) -> JsonObject:
    if value and not to_object(value):
        raise DefinitionError("it is not an object")
    return document.resolve(value)


def _derive_name(endpoint: Endpoint) -> str:
    """`GET /pets/{id}` is named `get_pets_by_id`."""
    words = re.findall(r"[^\W_]+", PLACEHOLDER.sub(r" by \1 ", endpoint.path))
    return "_".join([endpoint.method.lower(), *words])
