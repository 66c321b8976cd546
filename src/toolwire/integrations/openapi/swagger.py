"""Convert the parts of a Swagger 2 operation to their OpenAPI 3 form. Schemas are read as they are."""

from contextlib import suppress
from typing import Any

from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.document import Document
from toolwire.integrations.openapi.fields import JsonObject, is_true, to_list, to_object, to_string
from toolwire.integrations.openapi.media_types import FORM, MULTIPART, strip_media_type_parameters

_DELIMITED_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}


def build_servers(data: JsonObject, operation: JsonObject) -> list[str]:
    """Return the server URLs of `operation`. A missing host or scheme is that of the spec's own URL."""
    host = to_string(data.get("host")).rstrip("/")
    path = "/" + to_string(data.get("basePath")).lstrip("/")
    if not host or "://" in host:
        return [host + path]
    schemes = to_list(operation.get("schemes") or data.get("schemes"))
    return [f"{scheme}://{host}{path}" for scheme in schemes] or [f"//{host}{path}"]


def upgrade_operation(document: Document, operation: JsonObject, parameters: list[Any]) -> JsonObject:
    """Return `operation` with `parameters`, `requestBody` and `responses` as OpenAPI 3 writes them."""
    consumes = list(map(to_string, to_list(operation.get("consumes", document.data.get("consumes")))))
    produces = list(map(to_string, to_list(operation.get("produces", document.data.get("produces")))))
    upgraded: JsonObject = operation | {"parameters": [], "responses": {}}

    form_fields = {}
    for parameter in map(document.resolve, parameters):
        if parameter.get("in") == "body":
            upgraded["requestBody"] = parameter | {"content": _build_content(consumes, parameter)}
        elif parameter.get("in") == "formData":
            form_fields[to_string(parameter.get("name"))] = parameter
        else:
            upgraded["parameters"].append(parameter | _get_style_fields(parameter))
    if form_fields:
        upgraded["requestBody"] = _build_form_body(form_fields, consumes)

    for status, raw in to_object(operation.get("responses")).items():
        with suppress(DefinitionError):
            response = document.resolve(raw)
            upgraded["responses"][status] = response | {"content": _build_content(produces, response)}
    return upgraded


def _build_content(media_types: list[str], fields: JsonObject) -> JsonObject:
    default = ["application/json"] if "schema" in fields else []
    return {media_type: {"schema": fields.get("schema")} for media_type in media_types or default}


def _get_style_fields(parameter: JsonObject) -> JsonObject:
    if parameter.get("type") != "array":
        return {}
    items = to_object(parameter.get("items"))
    item_style = _convert_collection_format(items) if items.get("type") == "array" else None
    return _convert_collection_format(parameter) | {"x-item-style": item_style}


def _convert_collection_format(array: JsonObject) -> JsonObject:
    collection_format = to_string(array.get("collectionFormat"))
    return {"style": _DELIMITED_STYLES.get(collection_format), "explode": collection_format == "multi"}


def _build_form_body(fields: dict[str, JsonObject], consumes: list[str]) -> JsonObject:
    required = [name for name, field in fields.items() if is_true(field.get("required"))]
    properties = {name: field.get("schema") or field | {"required": None} for name, field in fields.items()}
    files = {
        name
        for name, field in fields.items()
        if "file" in (field.get("type"), to_object(field.get("items")).get("type"))
    }
    media = {
        "schema": {"type": "object", "properties": properties, "required": required},
        "encoding": {name: _get_style_fields(field) for name, field in fields.items() if name not in files},
    }
    media_types = set(map(strip_media_type_parameters, consumes))
    is_multipart = files or (MULTIPART in media_types and FORM not in media_types)
    return {"required": bool(required), "content": {MULTIPART if is_multipart else FORM: media}}
