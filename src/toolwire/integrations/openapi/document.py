"""An OpenAPI document: version check, and `$ref` resolution within it and to its other files."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urljoin

from toolwire._utils.json_pointer import split_pointer
from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.fields import JsonObject, to_object, to_string

_MAX_REFERENCE_CHAIN = 100


class Document:
    """A parsed OpenAPI 3 or Swagger 2 document. `data` is never mutated.

    Args:
        data: The content of the root file.
        uri: The location of the root file, or "" if it has none.
        load_file: Returns the content of the file at a URI, or raises `DefinitionError`.
    """

    def __init__(self, data: Any, uri: str, load_file: Callable[[str], Any]) -> None:
        if not isinstance(data, Mapping) or ("openapi" not in data and "swagger" not in data):
            raise DefinitionError("This is not an OpenAPI document: it has no `openapi` or `swagger` field.")
        self.is_swagger = "openapi" not in data
        version = to_string(data["swagger" if self.is_swagger else "openapi"])
        if version.partition(".")[0] != ("2" if self.is_swagger else "3"):
            raise DefinitionError(f"Only OpenAPI 3 and Swagger 2 can be imported, got version {version!r:.40}.")
        if not isinstance(data.get("paths") or {}, Mapping):
            raise DefinitionError("The `paths` of this OpenAPI document is not an object.")
        self.data = dict(data)
        self._uri = uri
        self._load_file = load_file
        self._has_identifiers = not self.is_swagger and not version.startswith("3.0")
        self._resources: dict[str, Any] = {uri: self.data}
        """Files, and schemas with an `$id` or an `$anchor`, by URI."""
        self._bases_by_id: dict[int, tuple[str, str]] = {}
        """For each object that holds a reference, the URI of the nearest `$id` and that of the file."""
        self._targets: dict[tuple[str, str, str], Any] = {}
        if self._has_identifiers:
            self._index_file(self.data, uri)

    def get_components(self, name: str, swagger_name: str) -> JsonObject:
        """Return `components[name]`, or the top-level field `swagger_name` of a Swagger document."""
        components = to_object(self.data.get("components"))
        return to_object(self.data.get(swagger_name) if self.is_swagger else components.get(name))

    def lookup(self, reference: str, holder: object) -> Any:
        """Return the target of `reference`, a field of `holder`. Raise `DefinitionError` if there is none."""
        base_uri, file_uri = self._bases_by_id.get(id(holder), (self._uri, self._uri))
        key = (reference, base_uri, file_uri)
        if key not in self._targets:
            try:
                self._targets[key] = self._find_target(*key)
            except DefinitionError:
                raise
            except LookupError, TypeError, ValueError, RecursionError:
                raise DefinitionError(f"the reference {reference!r:.200} does not resolve") from None
        return self._targets[key]

    def resolve(self, value: Any) -> JsonObject:
        """Return a path item, parameter, body or response, with any chain of `$ref`s to it followed."""
        fields = to_object(value)
        for _ in range(_MAX_REFERENCE_CHAIN):
            if "$ref" not in fields:
                return fields
            siblings = dict(fields)
            reference = to_string(siblings.pop("$ref"))
            value = self.lookup(reference, value)
            fields = to_object(value) | siblings
        raise DefinitionError(f"the reference {reference!r:.200} is circular")

    def dereference(self, value: Any) -> Any:
        """Return the target of `value` if it is a reference, and otherwise `value`."""
        reference = to_object(value).get("$ref")
        return self.lookup(reference, value) if isinstance(reference, str) else value

    def resolve_content(self, fields: JsonObject) -> dict[str, JsonObject]:
        """Return the Media Type Objects of a parameter, body or response, by media type."""
        return {to_string(key): self.resolve(media) for key, media in to_object(fields.get("content")).items()}

    def _find_target(self, reference: str, base_uri: str, file_uri: str) -> Any:
        location, _, fragment = reference.partition("#")
        if base_uri != file_uri:
            # Many specs add an `$id`, but still write references relative to the file.
            with suppress(LookupError):
                return self._find_fragment(_join_uri(base_uri, location), fragment)
        uri = _join_uri(file_uri, location)
        if uri not in self._resources:
            self._index_file(self._load_file(uri), uri)
        return self._find_fragment(uri, fragment)

    def _find_fragment(self, uri: str, fragment: str) -> Any:
        target = self._resources.get(f"{uri}#{fragment}")
        if target is None:
            target = self._resources[uri]
            for token in split_pointer("/" + unquote(fragment).removeprefix("/") if fragment else ""):
                # Split specs replace whole sections, such as `components.schemas`, by a reference.
                target = _get_member(target if token in to_object(target) else self.dereference(target), token)
        return target

    def _index_file(self, data: Any, file_uri: str) -> None:
        """Record the identifiers in `data`, and the base URIs of its references."""
        visited_ids = set()
        stack = [(data, file_uri)]
        while stack:
            value, base_uri = stack.pop()
            if id(value) in visited_ids:
                continue
            visited_ids.add(id(value))
            if isinstance(value, dict):
                base_uri = self._index_object(value, base_uri, file_uri)
                value = list(value.values())
            if isinstance(value, list):
                stack += [(member, base_uri) for member in value if isinstance(member, dict | list)]
        self._resources[file_uri] = data

    def _index_object(self, fields: JsonObject, base_uri: str, file_uri: str) -> str:
        """Return the base URI within `fields`."""
        identifier = fields.get("$id") or fields.get("$self")
        if self._has_identifiers and isinstance(identifier, str) and not identifier.startswith("#"):
            with suppress(ValueError):
                base_uri = _join_uri(base_uri, identifier.rstrip("#"))
                self._resources.setdefault(base_uri, fields)
        if isinstance(anchor := fields.get("$anchor") or fields.get("$dynamicAnchor"), str):
            self._resources[f"{base_uri}#{anchor}"] = fields
        if "$ref" in fields or "mapping" in fields:
            self._bases_by_id[id(fields)] = (base_uri, file_uri)
        return base_uri


def _join_uri(base_uri: str, location: str) -> str:
    return urljoin(base_uri, location) if location else base_uri


def _get_member(container: Any, key: str) -> Any:
    if isinstance(container, Mapping) and key in container:
        return container[key]
    # An array index, or a status code that a YAML loader parsed as an integer.
    return container[int(key)]
