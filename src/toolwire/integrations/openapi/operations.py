"""Map an operation's parameters and request body to tool arguments."""

import re
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any, Literal

from httpx2 import URL

from toolwire._utils.log import log_warning
from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.bodies import BodyEncoder, select_body_encoder
from toolwire.integrations.openapi.credentials import ReservedNames
from toolwire.integrations.openapi.document import Document
from toolwire.integrations.openapi.endpoints import HTTP_TOKEN, PLACEHOLDER, Endpoint
from toolwire.integrations.openapi.fields import JsonObject, is_true, to_string
from toolwire.integrations.openapi.leaf_keywords import ANNOTATIONS
from toolwire.integrations.openapi.media_types import is_json
from toolwire.integrations.openapi.response_specs import ResponseSpec, read_responses
from toolwire.integrations.openapi.routes import RouteTable
from toolwire.integrations.openapi.schema_graph import SchemaGraph, SchemaNode
from toolwire.integrations.openapi.server_urls import ServerResolver
from toolwire.integrations.openapi.styles import Style
from toolwire.integrations.openapi.swagger import upgrade_operation

_DEFAULT_STYLES = {"path": "simple", "query": "form", "querystring": "form", "header": "simple", "cookie": "form"}
_LOCATIONS = tuple(_DEFAULT_STYLES)
_MULTI_SEGMENT_FIELDS = ("allowReserved", "x-ms-skip-url-encoding", "x-multi-segment")
_NEGATED_CLASS = re.compile(r"\[\^[^\]]*\]")
_PLAIN_OBJECT_KEYWORDS = ANNOTATIONS | {"type", "required", "additionalProperties"}


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    location: str
    style: Style
    is_required: bool
    default: Any = None
    """Sent for a header that the model omits."""
    slashes: Literal["reject", "escape", "keep"] = "reject"
    encoder: BodyEncoder | None = None
    """Encodes a `querystring` parameter."""


@dataclass(slots=True)
class Operation:
    """The data needed to build a request from a tool's arguments."""

    method: str
    server: URL | None
    path: str
    query: list[str]
    """Static query pairs embedded in the path, as in `/rest?method=search`."""
    fields: JsonObject
    responses: ResponseSpec
    reserved: ReservedNames
    routes: RouteTable
    parameters: dict[str, Parameter]
    """Keyed by argument name."""
    schema: JsonObject
    """The input schema, with `$ref`s into the document still unresolved."""
    body: BodyEncoder | None = None
    body_argument: str | None = None
    """The argument that holds the whole body. None if the body's fields are arguments themselves."""
    needs_body: bool = False


@dataclass(frozen=True, slots=True)
class OperationReader:
    """Parses the operations of `document`."""

    document: Document
    graph: SchemaGraph
    reserved: ReservedNames
    servers: ServerResolver
    routes: RouteTable
    allow_slashes: bool | Container[str]
    unescaped_slashes: bool | Container[str]

    def read(self, endpoint: Endpoint) -> Operation:
        """Parse `endpoint`. Raise `DefinitionError` if no valid request can be built for it."""
        if self.document.is_swagger:
            fields = upgrade_operation(self.document, endpoint.fields, endpoint.parameters)
            endpoint = endpoint._replace(fields=fields, parameters=fields["parameters"])
        # Specs add a fragment to tell apart operations that share a path. It is never sent.
        path, _, query = endpoint.path.partition("#")[0].partition("?")
        declared = self._collect_parameters(endpoint, path)
        operation = Operation(
            method=endpoint.method,
            server=self.servers.resolve(endpoint.servers),
            path="/" + path.removeprefix("/"),
            query=_parse_path_query(query, declared),
            fields=endpoint.fields,
            responses=read_responses(self.document, endpoint.fields),
            reserved=self.reserved,
            routes=self.routes,
            parameters={},
            schema={"type": "object", "properties": {}, "required": [], "additionalProperties": False},
        )
        declared_names = {name for _, name in declared}
        for location, name in sorted(declared, key=lambda key: _LOCATIONS.index(key[0])):
            if self.reserved.is_reserved(location, name, endpoint.fields):
                continue
            argument = name
            if argument in operation.parameters:
                argument = _make_unique_name(f"{name}_{location}", declared_names | operation.parameters.keys())
            self._add_parameter(operation, argument, declared[location, name])
        self._add_body(operation, self.document.resolve(endpoint.fields.get("requestBody")))
        return operation

    def _collect_parameters(self, endpoint: Endpoint, path: str) -> dict[tuple[str, str], JsonObject]:
        """Return the parameters by location and name. The placeholders in `path` define the path parameters."""
        placeholders = PLACEHOLDER.findall(path)
        declared: dict[tuple[str, str], JsonObject] = {
            ("path", name): {"name": name, "in": "path"} for name in placeholders
        }
        for raw in endpoint.parameters:
            fields = self.document.resolve(raw)
            name = to_string(fields.get("name"))
            location = to_string(fields.get("in")).lower()
            if location == "path" and name not in placeholders:
                name = name.strip("+*")
                if name not in placeholders:
                    continue
            error = _get_parameter_error(name, location)
            if not error:
                declared[location, name] = fields | {"name": name, "in": location}
            elif is_true(fields.get("required")) or location in ("body", "formdata"):
                raise DefinitionError(error)
            else:
                log_warning("An optional parameter of %r is omitted: %r", f"{endpoint.method} {path}", error)
        return declared

    def _add_parameter(self, operation: Operation, argument: str, fields: JsonObject) -> None:
        name = fields["name"]
        location = fields["in"]
        style = Style.from_fields(fields, _DEFAULT_STYLES[location])
        source = fields.get("schema")
        content = self.document.resolve_content(fields)
        for media_type, media in content.items():
            source = media.get("schema")
            if is_json(media_type):
                style = Style("json", explode=False)
        if source is None:  # Swagger 2 wrote the schema's keywords into the parameter.
            source = {"type": "string"} | fields | {"required": None}

        parameter = Parameter(name, location, style, location == "path" or is_true(fields.get("required")))
        if location == "path":
            parameter = replace(parameter, slashes=self._get_slash_mode(operation.path, fields, source))
        elif location == "querystring":
            parameter = replace(parameter, encoder=select_body_encoder(content, self.graph))
        elif location == "header":
            node, annotations = self.graph.read(source)
            default = (node.keywords | annotations).get("default")
            if default not in (None, "", []) and str(default).isascii() and str(default).isprintable():
                parameter = replace(parameter, default=default, is_required=False)
        operation.parameters[argument] = parameter

        operation.schema["properties"][argument] = _build_argument_schema(source, fields)
        if parameter.is_required:
            operation.schema["required"].append(argument)

    def _get_slash_mode(self, path: str, fields: JsonObject, source: Any) -> Literal["reject", "escape", "keep"]:
        name = fields["name"]
        is_greedy = f"{{{name}}}" not in path  # It is written as {+name}, {name+} or {name*}.
        if is_greedy or any(is_true(fields.get(key)) for key in _MULTI_SEGMENT_FIELDS):
            return "keep"
        if _is_selected(self.unescaped_slashes, name):
            return "keep"
        keywords = self.graph.read(source).node.keywords
        declared = [keywords.get("enum"), keywords.get("const"), _NEGATED_CLASS.sub("", keywords.get("pattern", ""))]
        return "escape" if "/" in str(declared) or _is_selected(self.allow_slashes, name) else "reject"

    def _add_body(self, operation: Operation, fields: JsonObject) -> None:
        operation.body = select_body_encoder(self.document.resolve_content(fields), self.graph)
        if operation.body is None:
            return
        operation.needs_body = is_true(fields.get("required"))
        source = operation.body.get_schema()
        node = self.graph.read(source).node
        required = node.keywords.get("required", [])
        properties = node.properties

        # Flattened arguments cannot express an optional body that has required fields.
        is_all_or_none = required and not operation.needs_body
        if _is_plain_object(node) and not is_all_or_none and operation.parameters.keys().isdisjoint(properties):
            operation.schema["properties"] |= properties
            operation.schema["required"] += required
            return

        operation.body_argument = _make_unique_name("body", operation.parameters)
        operation.schema["properties"][operation.body_argument] = _build_argument_schema(source, fields)
        if operation.needs_body:
            operation.schema["required"].append(operation.body_argument)


def _is_selected(selector: bool | Container[str], name: str) -> bool:
    return selector if isinstance(selector, bool) else name in selector


def _build_argument_schema(source: Any, fields: JsonObject) -> JsonObject:
    """Return `source` with the annotations in `fields`. The argument is included even if `source` is `readOnly`."""
    annotations: JsonObject = {key: fields[key] for key in ("description", "deprecated", "example") if key in fields}
    return {"allOf": [source], "readOnly": False, **annotations}


def _get_parameter_error(name: str, location: str) -> str | None:
    if not name:
        return "a parameter has no name"
    if location not in _LOCATIONS:
        return f"the parameter {name!r:.100} is in {location!r:.40}, and not in the path, query, a header or a cookie"
    if location == "header" and not HTTP_TOKEN.fullmatch(name):
        return f"{name!r:.100} is not a valid header name"
    return None


def _parse_path_query(query: str, declared: dict[tuple[str, str], JsonObject]) -> list[str]:
    """Return the static pairs of `query`, and add those with a placeholder to `declared`."""
    static_pairs = []
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if PLACEHOLDER.fullmatch(value):
            declared.setdefault(("query", name), {"name": name, "in": "query", "required": True})
        else:
            declared.pop(("query", name), None)
            static_pairs.append(pair)
    return static_pairs


def _is_plain_object(node: SchemaNode) -> bool:
    """Return whether `node` only declares properties, so that they can be flattened into arguments."""
    return (
        bool(node.children)
        and all(child.keyword == "properties" for child in node.children)
        and node.keywords.keys() <= _PLAIN_OBJECT_KEYWORDS
        and node.keywords.get("type") in ("object", ["object", "null"])
        and not node.keywords.get("additionalProperties")
    )


def _make_unique_name(name: str, existing_names: Container[Any]) -> str:
    while name in existing_names:
        name += "_"
    return name
