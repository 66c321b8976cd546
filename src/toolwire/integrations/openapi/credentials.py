"""Decide which parameters belong to the application, and not to the model."""

import re
from collections.abc import Iterable
from contextlib import suppress

from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.document import Document
from toolwire.integrations.openapi.fields import JsonObject, to_list, to_object, to_string

# Headers that carry credentials, frame the message, or would send it to another operation.
_RESERVED_HEADERS = frozenset(
    {"authorization", "proxy-authorization", "cookie", "host", "accept", "accept-encoding", "content-type"}
    | {"content-length", "transfer-encoding", "connection", "upgrade", "expect", "te", "trailer"}
    | {"x-http-method-override", "x-http-method", "x-method-override", "x-original-url", "x-rewrite-url"}
    | {"forwarded", "x-forwarded-host"}
)
# Many specs list these as ordinary parameters, with no security scheme.
_COMMON_CREDENTIAL_NAME = re.compile(
    r"(x[-_])?(api[-_]?(key|token|secret)|(access|o?auth)[-_]?token|client[-_]?secret)"
)
_VENDOR_CREDENTIAL_HEADER = re.compile(
    r".*((api|subscription|secret)[-_]?key|(api|access|auth|private|security)[-_]?token|authorization|secret)"
)


class ReservedNames:
    """The query parameters, headers and cookies that the application sets, and the model can't."""

    def __init__(self, document: Document, application_names: Iterable[tuple[str, str]]) -> None:
        self._default_security = document.data.get("security")
        self._names = {(location, name.lower()) for location, name in application_names}
        self._names |= {("header", name) for name in _RESERVED_HEADERS}
        self._api_keys: dict[str, tuple[str, str]] = {}
        """The location and lowercase name of each API key, by the name of its security scheme."""
        for key, raw in document.get_components("securitySchemes", "securityDefinitions").items():
            with suppress(DefinitionError):
                scheme = document.resolve(raw)
                if "name" in scheme:
                    self._api_keys[key] = (to_string(scheme.get("in")).lower(), to_string(scheme["name"]).lower())

    def get_credential_names(self, location: str) -> set[str]:
        """Return the lowercase names of the API keys that any security scheme declares in `location`."""
        return {name for key_location, name in self._api_keys.values() if key_location == location}

    def is_reserved(self, location: str, name: str, operation: JsonObject) -> bool:
        """Return whether the parameter is reserved. An API key is, if `operation` may use its scheme."""
        name = name.lower()
        if location == "path":
            return False
        if location == "header" and _VENDOR_CREDENTIAL_HEADER.fullmatch(name):
            return True
        if (location, name) in self._names or _COMMON_CREDENTIAL_NAME.fullmatch(name):
            return True
        security = operation.get("security", self._default_security)
        schemes = self._api_keys if security is None else [key for item in to_list(security) for key in to_object(item)]
        return any(self._api_keys.get(scheme) == (location, name) for scheme in schemes)
