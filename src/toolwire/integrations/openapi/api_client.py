"""The client for one HTTP API: its credentials, timeout and response size limit."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from httpx2 import URL, AsyncClient, Client, Headers, Request

from toolwire._utils.concurrency import start_thread
from toolwire.errors import DefinitionError, ToolError
from toolwire.integrations.openapi.credentials import ReservedNames
from toolwire.integrations.openapi.document import Document
from toolwire.integrations.openapi.operations import Operation
from toolwire.integrations.openapi.requests import build_request, validate_headers
from toolwire.integrations.openapi.responses import parse_response, to_tool_error
from toolwire.integrations.openapi.server_urls import parse_url
from toolwire.integrations.openapi.spec_files import MAX_SPEC_SIZE
from toolwire.integrations.openapi.transport import RequestFailure, RequestSender, create_default_client
from toolwire.integrations.redaction import (
    ConfigValue,
    Fields,
    Redactor,
    ValueProvider,
    Values,
    reveal_secret,
    reveal_secrets,
)
from toolwire.integrations.source import ImportOptions
from toolwire.tools.context import Context
from toolwire.tools.options import check_positive_int, normalize_tags, parse_duration


class OpenApiOptions(ImportOptions, total=False):
    """The keyword arguments of `import_openapi`, which describes them."""

    base_url: ConfigValue | None
    headers: ValueProvider | None
    params: ValueProvider | None
    client: Client | AsyncClient | None
    server_variables: Values | None
    trusted_origins: Iterable[str]
    max_response_size: int
    max_schema_size: int
    allow_slashes: bool | Iterable[str]
    unescaped_slashes: bool | Iterable[str]


class ApiClient:
    """Fetches an API's spec, and calls its operations."""

    def __init__(self, options: OpenApiOptions) -> None:
        self._headers = options.get("headers") or {}
        self._params = options.get("params") or {}
        self._server_variables = options.get("server_variables") or {}
        timeout = parse_duration(options.get("timeout", 60), "timeout")
        max_response_size = options.get("max_response_size", 10 * 1024 * 1024)
        check_positive_int(max_response_size, "max_response_size")
        self._static_headers = validate_headers(_get_static_values(self._headers))
        self._static_params = reveal_secrets(_get_static_values(self._params))

        base_url = options.get("base_url")
        self.base_url = None if base_url is None else _parse_option_url(reveal_secret(base_url), "base_url")
        self.trusted_urls = [
            _parse_option_url(url, "trusted_origins") for url in normalize_tags(options.get("trusted_origins"))
        ]
        """The application's headers, parameters, cookies and auth are sent only to the origins of these."""

        client = options.get("client")
        if not isinstance(client, Client | AsyncClient | None):
            type_name = f"{type(client).__module__}.{type(client).__name__}"
            raise DefinitionError(f"client= must be an httpx2.Client or httpx2.AsyncClient, got {type_name}.")
        self._owns_client = client is None
        self._client = client or create_default_client()
        self.client_url = parse_url(str(self._client.base_url))
        self.trusted_urls += filter(None, [self.base_url or self.client_url])
        self._sender = RequestSender(self._client, timeout, max_response_size)

    @property
    def reads_context(self) -> bool:
        return callable(self._headers) or callable(self._params)

    def close(self) -> None:
        if self._owns_client and isinstance(self._client, Client):
            self._client.close()

    def is_trusted(self, url: URL) -> bool:
        return any(url.origin == trusted.origin for trusted in self.trusted_urls)

    def list_settings(self, reserved: ReservedNames) -> list[str]:
        """Return the static headers and parameters, which may select a tenant, without the declared credentials."""
        headers, params = _get_static_values(self._headers), _get_static_values(self._params)
        redactor = Redactor()
        _add_secrets(redactor, reserved, headers.items(), params.items())
        pairs = [*reveal_secrets(headers).items(), *self._static_params.items()]
        return sorted(f"{name.lower()}={redactor.redact_result(str(value))}" for name, value in pairs)

    def get_reserved_names(self, document: Document) -> ReservedNames:
        """Return the spec's credential names, and the names that the client and the static options set."""
        names = [("header", name) for name in (*self._client.headers, *self._static_headers)]
        names += [("query", name) for name in (*self._client.params, *self._static_params)]
        names += [("cookie", name) for name in self._client.cookies]
        if self.base_url is not None:
            names += [("query", name) for name in self.base_url.params]
        return ReservedNames(document, names)

    async def fetch_spec(self, url: URL, is_root: bool) -> tuple[bytes, URL]:
        """Return the body at `url` and its URL after redirects. Send credentials only to the API's origin."""
        api_url = self.base_url or self.client_url
        is_same_origin = api_url is not None and api_url.origin == url.origin
        if is_same_origin:
            params = url.params.merge(self._static_params)
            request = self._client.build_request("GET", url, headers=self._static_headers, params=params)
        else:
            request = Request("GET", url)
        # Do not pool the connection: an async client may later be used on a different event loop.
        request.headers["Connection"] = "close"
        redactor = Redactor()
        redactor.add_url(str(api_url or ""))
        display_url = redactor.redact_error(str(url.copy_with(userinfo=b"", query=None)))
        redactor.add_headers(request.headers)
        redactor.add_url(str(request.url))

        sender = replace(
            self._sender,
            max_size=MAX_SPEC_SIZE,
            uses_auth=is_same_origin,
            follows_any_redirect=is_root and not is_same_origin,
        )
        try:
            buffered = await sender.send(request, redactor)
        except RequestFailure as error:
            raise DefinitionError(f"Can't fetch {display_url}: the server {error}.") from None
        status = buffered.response.status_code
        if not buffered.response.is_success:
            message = f"Can't fetch {display_url}: HTTP {status}."
            if status in (401, 403) and not is_same_origin:
                message += " Credentials are sent for a spec only if it has the origin of base_url=."
            raise DefinitionError(message)
        if buffered.is_too_large:
            raise DefinitionError(f"Can't fetch {display_url}: it is larger than {MAX_SPEC_SIZE:,} bytes.")
        return bytes(buffered.body), buffered.response.url.copy_with(query=None)

    async def call(self, operation: Operation, arguments: dict[str, Any], context: Context[Any]) -> Any:
        """Send the request for one tool call, and return its result."""
        server = operation.server
        if server is None:
            raise ToolError("The spec names no server for this operation. The application has to pass base_url=.")
        redactor = Redactor().with_bound_secrets(context)
        redactor.add_url(str(server))
        redactor.add_values(self._server_variables.values())

        sender, params = self._sender, server.params
        if self.is_trusted(server):
            user_headers = await _resolve_values(self._headers, context)
            user_params = await _resolve_values(self._params, context)
            redactor.add_headers(user_headers)
            redactor.add_params(user_params)
            headers = self._build_headers(user_headers, operation, server)
            params = params.merge(self._client.params).merge(reveal_secrets(user_params))
        else:
            sender = replace(sender, uses_auth=False)
            headers = Headers({"User-Agent": self._client.headers.get("User-Agent", "toolwire")})
        request = build_request(operation, arguments, server, headers, params.multi_items())
        _add_secrets(redactor, operation.reserved, headers.multi_items(), params.multi_items())

        headers_before, params_before = set(request.headers.multi_items()), set(request.url.params.multi_items())
        try:
            buffered = await sender.send(request, redactor)
        except RequestFailure as error:
            raise to_tool_error(error, operation.method) from None

        # The client's `auth` and its hooks add their credentials while the request is being sent.
        sent = buffered.first_request
        added_headers = set(sent.headers.multi_items()) - headers_before
        _add_secrets(redactor, operation.reserved, added_headers, set(sent.url.params.multi_items()) - params_before)
        return parse_response(buffered, operation.responses, redactor)

    def _build_headers(self, user_headers: Values, operation: Operation, server: URL) -> Headers:
        headers = self._client.headers.copy()
        headers.update(validate_headers(user_headers))
        # The client's jar is shared by all users, so it is not used beside one user's credentials.
        if self._client.cookies and not self.reads_context:
            url = server.copy_with(path=server.path.rstrip("/") + operation.path)
            cookie = Request("GET", url, cookies=self._client.cookies).headers.get("Cookie")
            if cookie:
                headers.setdefault("Cookie", cookie)
        return headers


def _add_secrets(redactor: Redactor, reserved: ReservedNames, headers: Fields, params: Fields) -> None:
    redactor.add_headers(headers, reserved.get_credential_names("header"))
    redactor.add_params(params, reserved.get_credential_names("query"))


def _parse_option_url(text: str, option: str) -> URL:
    url = parse_url(str(text))
    if url is None:
        raise DefinitionError(f"{option}= must be an absolute URL, starting with http:// or https://.")
    return url


def _get_static_values(values: ValueProvider) -> Values:
    if callable(values):
        return {}
    if not isinstance(values, Mapping):
        raise DefinitionError(f"headers= and params= must be a dict or a function, got {type(values).__name__}.")
    return values


async def _resolve_values(values: ValueProvider, context: Context[Any]) -> Values:
    if not callable(values):
        return values
    # A sync function may block, for example to refresh a token.
    result = await asyncio.wrap_future(start_thread(lambda: values(context)))
    return await result if isawaitable(result) else result
