"""Redact an import's configured values from what a server sends back, since servers echo them.

Errors and logs hide every configured header, parameter and URL secret. A successful result is data, so it hides only
declared credentials, and configured parameters and URL secrets where they appear inside a URL.
"""

import logging
import re
from base64 import b64decode
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from copy import deepcopy
from functools import lru_cache
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import SecretStr

from toolwire.tools.context import Context

type ConfigValue = str | SecretStr
type Values = Mapping[str, ConfigValue]
type ValueProvider = Values | Callable[[Context[Any]], Values | Awaitable[Values]]
"""A mapping of headers or query parameters, or a function that returns one for each call."""
type Fields = Values | Iterable[tuple[str, ConfigValue]]

REDACTED = "[redacted]"

_CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie")
# These describe the message, and HTTP clients set them by default.
_PROTOCOL_HEADERS = ("accept", "accept-encoding", "connection", "content-length", "content-type", "host", "user-agent")
# Shorter strings occur by coincidence: a whole value, a part of a value or a word, and a segment of a URL's path.
_MIN_VALUE_LENGTH = 4
_MIN_PART_LENGTH = 8
_MIN_SEGMENT_LENGTH = 16

_URL = re.compile(r"https?:\\?/[^\s\"<>]+")
_QUERY_VALUE_OR_USERINFO = re.compile(r"([?&][^\s=?&]+=|://(?=[^/\s]*@))[^&@\s]*")
_ALPHANUMERIC_RUN = re.compile(r"[A-Za-z0-9]+")


def reveal_secret(value: ConfigValue) -> str:
    return value.get_secret_value() if isinstance(value, SecretStr) else value


def reveal_secrets(values: Values) -> dict[str, str]:
    """Return `values` with each `SecretStr` unwrapped."""
    return {name: reveal_secret(value) for name, value in values.items()}


class Redactor:
    """The configured values of one request or connection. A `SecretStr` is always a declared credential."""

    def __init__(self) -> None:
        self._values: set[str] = set()
        self._credentials: set[str] = set()
        self._path_secrets: set[str] = set()
        self._params: set[tuple[str, str]] = set()

    def with_bound_secrets(self, context: Context[Any]) -> Self:
        """Return a redactor that also has the secret bound arguments of the call of `context`, as credentials."""
        secrets = getattr(context._prepared and context._prepared.adapter, "secrets", {}).values()
        if not secrets:
            return self
        redactor = deepcopy(self)
        redactor.add_values(secret for secret in secrets if isinstance(secret, SecretStr))
        return redactor

    def add_values(self, values: Iterable[ConfigValue], *, is_credential: bool = False) -> None:
        """Register `values`, and the tokens inside them."""
        for value in values:
            secrets = _split_secret(str(reveal_secret(value)))
            self._values |= secrets
            if is_credential or isinstance(value, SecretStr):
                self._credentials |= secrets

    def add_headers(self, headers: Fields, credential_names: Container[str] = ()) -> None:
        """Register `headers`. `credential_names` are the lowercase names that security schemes declare."""
        for name, value in _iter_fields(headers):
            is_credential = name.lower() in _CREDENTIAL_HEADERS or name.lower() in credential_names
            if name.lower() not in _PROTOCOL_HEADERS:
                self.add_values([value], is_credential=is_credential)

    def add_params(self, params: Fields, credential_names: Container[str] = ()) -> None:
        """Register query parameters, like `add_headers`."""
        for name, value in _iter_fields(params):
            self.add_values([value], is_credential=name.lower() in credential_names)
            self._params.add((name, str(reveal_secret(value))))

    def add_url(self, url: str) -> None:
        """Register the password, the query parameters and the long path segments of a configured `url`."""
        parts = urlsplit(url)
        self.add_values([unquote(parts.password or parts.username or "")], is_credential=True)
        self.add_params(parse_qsl(parts.query))
        segments = [segment for segment in unquote(parts.path).split("/") if len(segment) >= _MIN_SEGMENT_LENGTH]
        self._path_secrets.update(segments)
        self.add_values([*segments, *(segment.partition(":")[2] for segment in segments)])

    def redact_error(self, text: str) -> str:
        """Redact every configured value from the `text` of an error or a log record."""
        return _replace_secrets(self._redact_params(text), self._values)

    def redact_result(self, value: Any) -> Any:
        """Redact a successful result, which is text, bytes or JSON data. `value` is not modified."""
        if isinstance(value, bytes):
            return self._redact_text(value.decode("latin-1")).encode("latin-1")
        secrets = self._credentials | self._path_secrets | {text for _, text in self._params}
        text = repr(value) if secrets else ""
        return self._redact_json(value) if any(_may_contain(text, secret) for secret in secrets) else value

    def _redact_json(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._redact_text(value)
        if isinstance(value, list):
            return [self._redact_json(member) for member in value]
        if isinstance(value, dict):
            return {self._redact_json(key): self._redact_json(member) for key, member in value.items()}
        return REDACTED if type(value) is int and str(value) in self._credentials else value

    @contextmanager
    def redact_logs(self) -> Iterator[None]:
        """Redact what the HTTP client logs in this context."""
        token = current_redactor.set(self)
        try:
            yield
        finally:
            current_redactor.reset(token)

    def _redact_text(self, text: str) -> str:
        if self._path_secrets:
            text = _URL.sub(lambda url: _replace_secrets(url[0], self._path_secrets), text)
        return _replace_secrets(self._redact_params(text), self._credentials)

    def _redact_params(self, text: str) -> str:
        for name, value in self._params:
            if value and _may_contain(text, f"{name}={value}"):
                prefix = f"(?:{_to_pattern('?')}|{_to_pattern('&')}){_to_pattern(f'{name}=')}"
                text = re.sub(rf"({prefix}){_to_pattern(value)}(?![\w-])", rf"\1{REDACTED}", text)
        return text


def _iter_fields(fields: Fields) -> Iterable[tuple[str, ConfigValue]]:
    return fields.items() if isinstance(fields, Mapping) else fields


def _split_secret(text: str) -> set[str]:
    """Return `text`, its token after a scheme, the value of each `name=value` in it, and Basic's password."""
    text = text.strip()
    scheme, _, token = text.partition(" ")
    parts = {token, *re.findall(r'[\w.-]="?([^\s",;]+)', text)} if "=" in text else {token}
    if scheme.lower() == "basic":
        with suppress(ValueError):
            credentials = b64decode(token).decode()
            user, _, password = credentials.partition(":")
            # An API key is often sent as the user's name, with an empty or one-letter password.
            parts |= {credentials, password if len(password) > 1 else user}
    parts = {part for part in parts if len(part) >= _MIN_PART_LENGTH}
    return parts | {text} if len(text) >= _MIN_VALUE_LENGTH else parts


def _replace_secrets(text: str, secrets: set[str]) -> str:
    """Replace `secrets` in one pass, longest first. A short one is replaced only as a whole word."""
    present = sorted((secret for secret in secrets if _may_contain(text, secret)), key=len, reverse=True)
    patterns = [
        _to_pattern(secret) if len(secret) >= _MIN_PART_LENGTH else rf"(?<!\w){_to_pattern(secret)}(?!\w)"
        for secret in present
    ]
    return re.sub("|".join(patterns), REDACTED, text) if patterns else text


def _may_contain(text: str, secret: str) -> bool:
    """A quick test that avoids compiling a pattern. No encoding changes letters and digits."""
    return all(run in text for run in _ALPHANUMERIC_RUN.findall(secret))


@lru_cache(maxsize=256)
def _to_pattern(secret: str) -> str:
    """Return a pattern for `secret` with any of its other characters escaped as in a URL, JSON or HTML."""

    def match_character(match: re.Match[str]) -> str:
        character = match[0]
        code = ord(character)
        percent_encoded = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
        literal = r"[ +]" if character == " " else re.escape(character)
        html_escaped = f"&(?:#0*{code}|#x0*{code:x}|[a-z]{{2,6}});"
        return rf"(?i:{percent_encoded}|{html_escaped}|\\{{1,4}}u{code:04x}|\\{{0,7}}{literal})"

    return re.sub(r"[^A-Za-z0-9]", match_character, secret)


current_redactor: ContextVar[Redactor | None] = ContextVar("current_redactor", default=None)
"""The redactor of the request that this task or thread is sending."""


def _redact_record(record: logging.LogRecord) -> bool:
    redactor = current_redactor.get()
    if redactor is not None:
        # A client's `auth` may add a key to the URL, which is logged before its value can be registered.
        record.msg = _QUERY_VALUE_OR_USERINFO.sub(rf"\1{REDACTED}", redactor.redact_error(record.getMessage()))
        record.args = ()
    return True


# httpx and the MCP SDK log URLs, and httpcore the headers of each response. Either may hold an API key.
for _logger in ("httpx2", "httpcore2.http11", "httpcore2.http2", "mcp.client.streamable_http", "mcp.client.sse"):
    logging.getLogger(_logger).addFilter(_redact_record)
