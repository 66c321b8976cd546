"""Build an HTTP request from a tool's arguments, rejecting path, query and header injection."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, unquote_plus

from httpx2 import URL, Headers, InvalidURL, Request

from toolwire.errors import DefinitionError, ToolError
from toolwire.integrations.openapi.bodies import EncodedBody, FormEncoder, TextEncoder
from toolwire.integrations.openapi.endpoints import HTTP_TOKEN, PLACEHOLDER, READ_METHODS
from toolwire.integrations.openapi.operations import Operation, Parameter
from toolwire.integrations.openapi.routes import SLASH
from toolwire.integrations.openapi.styles import format_pair, serialize_pairs, serialize_simple
from toolwire.integrations.redaction import ConfigValue, reveal_secrets

_URL_PUNCTUATION = "/:@!$&'()*+,;=%"
_PATH_RESERVED = ":@!$&'()*+,="  # Some servers drop what follows a semicolon, and read "..;" as "..".
_COOKIE_SAFE = "!#$&'()*+/:<=>?@[]^`{|}"


def build_request(
    operation: Operation, arguments: dict[str, Any], server: URL, headers: Headers, params: list[tuple[str, str]]
) -> Request:
    """Return the request for `arguments`, which can't override the application's `headers` and `params`.

    Raises:
        ToolError: If an argument can't be sent as it is.
    """
    try:
        query = [quote(pair, safe=_URL_PUNCTUATION) for pair in operation.query]
        query += [f"{quote(name, '')}={quote(value, '')}" for name, value in params]
        query += _serialize_pairs(("query", "querystring"), operation, arguments, query)
        target = server.raw_path.decode().partition("?")[0].rstrip("/") + _build_path(operation, arguments)
        url = server.copy_with(raw_path=(f"{target}?{'&'.join(query)}" if query else target).encode())

        body = _encode_body(operation, arguments)
        headers = headers.copy()
        if body.content_type:
            headers["Content-Type"] = body.content_type
        _add_headers(headers, operation, arguments)
        _add_cookies(headers, operation, arguments)
        return Request(operation.method, url, headers=headers, content=body.content)
    except UnicodeEncodeError:
        raise ToolError("The arguments hold text that is not valid Unicode. Nothing was sent.") from None
    except InvalidURL:
        raise ToolError("The arguments are too long for a URL. Nothing was sent.") from None


def _build_path(operation: Operation, arguments: dict[str, Any]) -> str:
    values = {}
    for argument, parameter in operation.parameters.items():
        if parameter.location == "path":
            values[parameter.name] = _serialize_path_value(argument, parameter, arguments.get(argument))
    # The split alternates between literal text and placeholder names.
    parts = PLACEHOLDER.split(operation.path)
    parts[0::2] = [quote(literal, safe=_URL_PUNCTUATION) for literal in parts[0::2]]
    parts[1::2] = [values[name] for name in parts[1::2]]
    path = "".join(parts)
    if values and (route := operation.routes.find_other_route(path, operation.path)):
        raise ToolError(f"With these values, the URL fits another operation's path, {route}. Nothing was sent.")
    return path


def _serialize_path_value(argument: str, parameter: Parameter, value: Any) -> str:
    escape = parameter.style.create_escape(_PATH_RESERVED, safe="/" if parameter.slashes == "keep" else "")
    text = "" if value in (None, [], {}) else serialize_simple(parameter.name, value, parameter.style, escape)
    # Many servers decode %2F before they route, so escaping a slash is not enough to keep it harmless.
    segments = SLASH.split(unquote(text))
    if not any(segments):
        raise ToolError(f"{argument} is part of the URL's path, and can't be empty. Nothing was sent.")
    if "." in segments or ".." in segments:
        raise ToolError(f'{argument} is part of the URL\'s path, and can\'t hold "." or "..". Nothing was sent.')
    if len(segments) > 1 and parameter.slashes == "reject":
        raise ToolError(
            f"{argument} is one segment of the URL's path, and can't hold a slash "
            "unless the application passes allow_slashes=. Nothing was sent."
        )
    return text.lstrip("/")


def _serialize_pairs(
    locations: tuple[str, ...], operation: Operation, arguments: dict[str, Any], application_pairs: list[str]
) -> list[str]:
    """Return the model's `name=value` pairs for `locations`. They cannot override `application_pairs`."""
    application_names = {_get_pair_name(pair) for pair in application_pairs}
    result = []
    for argument, parameter in operation.parameters.items():
        value = arguments.get(argument)
        is_omitted = value is None and not parameter.is_required
        if parameter.location not in locations or is_omitted or parameter.name.lower() in application_names:
            continue
        pairs = _serialize_parameter(parameter, value)
        # An empty filter that is not sent would select everything.
        if not pairs and (parameter.is_required or operation.method not in READ_METHODS):
            raise ToolError(f"{argument} is empty, which the request can't express. Nothing was sent.")
        # The keys of an exploded object become names, so the model can choose those.
        for name in map(_get_pair_name, pairs):
            if name in application_names or operation.reserved.is_reserved(locations[0], name, operation.fields):
                raise ToolError(f"{argument} can't set {name!r:.100}. Nothing was sent.")
        result += pairs
    return result


def _get_pair_name(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0]).lower()


def _serialize_parameter(parameter: Parameter, value: Any) -> list[str]:
    if parameter.encoder is not None:
        is_query_text = isinstance(parameter.encoder, FormEncoder | TextEncoder)
        text = quote(parameter.encoder.encode(value).content or b"", _URL_PUNCTUATION if is_query_text else "")
        return list(filter(None, text.split("&")))

    escape = parameter.style.create_escape()
    if parameter.location == "cookie" and parameter.style.name == "cookie":
        escape = partial(_validate_cookie_value, parameter.name)
    elif parameter.location == "cookie":
        escape = parameter.style.create_escape("", _COOKIE_SAFE)
    return [format_pair(*pair) for pair in serialize_pairs(parameter.name, value, parameter.style, escape)]


def _validate_cookie_value(name: str, text: str) -> str:
    """Return `text` unchanged, because a server does not decode a value in the `cookie` style."""
    if quote(text, _COOKIE_SAFE + "%") != text:
        raise ToolError(
            f"{name} is sent as an unescaped cookie, and must be printable ASCII without a space, comma, semicolon, "
            "double quote or backslash. Nothing was sent."
        )
    return text


def validate_headers(headers: Mapping[str, ConfigValue]) -> dict[str, str]:
    """Validate and strip `headers`. The HTTP library's own error would include the possibly secret value."""
    checked = {}
    for name, value in reveal_secrets(headers).items():
        if not isinstance(name, str) or not HTTP_TOKEN.fullmatch(name):
            raise DefinitionError("headers= contains an invalid header name.")
        if not isinstance(value, str) or not _is_header_value(value.strip()):
            raise DefinitionError(f"The header {name!r} must be one line of ASCII text.")
        checked[name] = value.strip()
    return checked


def _is_header_value(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _add_headers(headers: Headers, operation: Operation, arguments: dict[str, Any]) -> None:
    if headers.get("Accept", "*/*") == "*/*":
        headers["Accept"] = operation.responses.accept
    for argument, parameter in operation.parameters.items():
        value = parameter.default if arguments.get(argument) is None else arguments[argument]
        if parameter.location != "header" or (value is None and not parameter.is_required):
            continue
        text = serialize_simple(parameter.name, value, parameter.style, str)
        if not _is_header_value(text):
            raise ToolError(f"{argument} is sent as a header, and must be one line of ASCII text. Nothing was sent.")
        headers.setdefault(parameter.name, text.strip())


def _add_cookies(headers: Headers, operation: Operation, arguments: dict[str, Any]) -> None:
    cookies = [cookie.strip() for cookie in headers.get("Cookie", "").split(";") if cookie]
    cookies += _serialize_pairs(("cookie",), operation, arguments, cookies)
    if cookies:
        headers["Cookie"] = "; ".join(cookies)


def _encode_body(operation: Operation, arguments: dict[str, Any]) -> EncodedBody:
    if operation.body is None:
        return EncodedBody()
    if operation.body_argument is None:
        value: Any = {name: member for name, member in arguments.items() if name not in operation.parameters}
        is_present = bool(value)
    else:
        value = arguments.get(operation.body_argument)
        is_present = value is not None
    return operation.body.encode(value) if is_present or operation.needs_body else EncodedBody()
