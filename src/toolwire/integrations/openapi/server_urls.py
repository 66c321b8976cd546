"""Resolve the base URL of an operation."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from httpx2 import URL, InvalidURL

from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.fields import to_list, to_object, to_string

_VARIABLE = re.compile(r"\{([^{}]*)\}")
_HOST_WITHOUT_SCHEME = re.compile(r"//|([\w-]+\.)+[a-z]{2,}(:[0-9]+)?(/|$)")


def parse_url(text: str) -> URL | None:
    """Return `text` as a URL if it is an absolute HTTP or HTTPS URL, and otherwise None."""
    try:
        url = URL(text)
    except InvalidURL:
        return None
    return url if url.scheme in ("http", "https") and url.host else None


def check_variable_names(variables: Mapping[str, str], server_lists: list[Any]) -> None:
    """Raise `DefinitionError` for an undeclared name in `variables`, since a typo would misdirect requests."""
    urls = {_get_url(server) for servers in server_lists for server in to_list(servers)}
    known = {name for url in urls for name in _VARIABLE.findall(url)}
    for name in variables:
        if name not in known:
            raise DefinitionError(f"server_variables= names {name!r}, but the spec declares {sorted(known)}.")


def _get_url(server: Any) -> str:
    return to_string(to_object(server).get("url", server)).strip()


@dataclass(frozen=True)
class ServerResolver:
    """Selects a base URL from `base_url`, the client's URL or the spec's `servers`, in that order."""

    base_url: URL | None
    client_url: URL | None
    spec_url: URL | None
    variables: Mapping[str, str]
    _cache: dict[tuple[str, ...], URL | None] = field(default_factory=dict)

    def resolve(self, servers: Any) -> URL | None:
        """Return the base URL for an operation's `servers`, or None if none is usable."""
        if self.base_url is not None:
            return self.base_url
        candidates = tuple(self._substitute_variables(server) for server in to_list(servers)) or ("/",)
        if candidates not in self._cache:
            self._cache[candidates] = self._select_url(candidates)
        return self._cache[candidates]

    def _substitute_variables(self, server: Any) -> str:
        declared = to_object(to_object(server).get("variables"))

        def get_value(match: re.Match[str]) -> str:
            variable = to_object(declared.get(match[1]))
            values = [self.variables.get(match[1]), variable.get("default"), *to_list(variable.get("enum")), match[0]]
            return next(to_string(value) for value in values if value is not None)

        return _VARIABLE.sub(get_value, _get_url(server))

    def _select_url(self, candidates: tuple[str, ...]) -> URL | None:
        if self.client_url is not None:
            is_path = re.fullmatch(r"(/[\w.~-]+)+/?", candidates[0])
            if is_path and self.client_url.path == "/":
                return self.client_url.copy_with(path=candidates[0])
            return self.client_url
        for candidate in candidates:
            https_url = re.sub("^http:", "https:", candidate)
            url = self._to_absolute_url(https_url if https_url in candidates else candidate)
            if url is not None:
                return url
        return None

    def _to_absolute_url(self, text: str) -> URL | None:
        if "{" in text:
            return None
        if self.spec_url is not None:
            try:
                return parse_url(str(self.spec_url.join(text or "/")))
            except InvalidURL, ValueError:
                return None
        if _HOST_WITHOUT_SCHEME.match(text):
            return parse_url(f"https://{text.removeprefix('//')}")
        return parse_url(text)
