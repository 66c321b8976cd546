"""Parse the MCP server configuration of VS Code, Cursor, Claude and Gemini CLI."""

import json
import os
import shlex
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from mcp import StdioServerParameters
from pydantic import AliasChoices, AliasPath, BaseModel, BeforeValidator, Field, SecretStr, ValidationError
lazy import json5
lazy from dotenv import dotenv_values

from toolwire._utils.log import log_warning
from toolwire.errors import DefinitionError
from toolwire.integrations.mcp.client.config_variables import VariableExpander
from toolwire.integrations.mcp.client.endpoint import ServerEndpoint
from toolwire.integrations.redaction import ConfigValue
from toolwire.integrations.tool_lists import find_servers

type ConfigSource = Mapping[str, Any] | str | os.PathLike[str]

_PROJECT_DIRECTORIES = (".vscode", ".cursor", ".gemini")
_INCLUDE_KEYS = ("includeTools", "enabledTools", "tools")
# Cline and Roo Code write these keys, and give `timeout` in seconds.
_CLINE_KEYS = frozenset({"autoApprove", "alwaysAllow", "transportType"})
_MIN_TIMEOUT_MILLISECONDS = 100
# These describe a server, or configure only the client's own user interface.
_INERT_KEYS = _CLINE_KEYS | {"name", "description", "version", "gallery", "icon", "dev", "comment", "_comment"}


def _coerce_scalar_to_str(value: Any) -> Any:
    """Accept an unquoted number or boolean, such as a port, where a string is expected."""
    if isinstance(value, bool | int | float):
        return json.dumps(value)
    return value


type _CoercedStr = Annotated[str, BeforeValidator(_coerce_scalar_to_str)]


class ServerConfig(BaseModel, extra="allow"):
    """One server entry, with the field aliases of the common clients.

    Only the CLI uses `openapi`: the path or URL of an OpenAPI document, with `url` as the service's base URL.
    """

    command: str = ""
    args: list[_CoercedStr] = []
    env: dict[str, _CoercedStr | None] = {}
    env_file: str = Field(default="", validation_alias="envFile")
    cwd: str = ""
    url: str = Field(default="", validation_alias=AliasChoices("httpUrl", "url", "serverUrl"))
    headers: dict[str, _CoercedStr] = {}
    transport: str = Field(default="", validation_alias=AliasChoices("type", "transport", "transportType"))
    openapi: str = ""
    timeout: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    """In seconds, once `ConfigFile.parse_entry` has returned."""
    is_sandboxed: bool = Field(default=False, validation_alias="sandboxEnabled")
    included_tools: list[str] | None = Field(default=None, validation_alias=AliasChoices(*_INCLUDE_KEYS))
    excluded_tools: list[str] = Field(default=[], validation_alias="excludeTools")
    disabled_tools: list[str] = Field(default=[], validation_alias="disabledTools")
    disabled: bool = False
    enabled: bool = True
    _used_inputs: list[ConfigValue] = []

    def allows(self, tool_name: str) -> bool:
        if _is_listed(tool_name, self.excluded_tools + self.disabled_tools):
            return False
        return self.included_tools is None or _is_listed(tool_name, self.included_tools)

    def get_api_headers(self) -> dict[str, ConfigValue]:
        """Return `headers`, with each value that contains a password input as a `SecretStr`."""
        passwords = [value.get_secret_value() for value in self._used_inputs if isinstance(value, SecretStr)]
        return {
            name: SecretStr(value) if any(password in value for password in passwords) else value
            for name, value in self.headers.items()
        }

    def create_endpoint(self) -> ServerEndpoint:
        if self.openapi:
            raise DefinitionError("the entry has an 'openapi' field; import it with import_openapi")
        if self.command and not (self.url and self.transport.lower().endswith(("http", "sse"))):
            env = {name: value for name, value in self.env.items() if value is not None}
            server = StdioServerParameters(command=self.command, args=self.args, env=env, cwd=self.cwd or None)
            return ServerEndpoint(server, secrets=self._used_inputs)
        uses_sse = self.transport == "sse"
        endpoint = ServerEndpoint(self.url, headers=self.headers, uses_sse=uses_sse, secrets=self._used_inputs)
        if not endpoint.is_http:
            raise DefinitionError("the entry must have a 'command', or a 'url' that starts with http:// or https://")
        return endpoint

    def expand_variables(self, expander: VariableExpander, workspace: Path) -> None:
        self.cwd = expander.expand_path(self.cwd)
        if not (self.args or os.name == "nt" or _is_program(expander.expand_path(self.command), workspace / self.cwd)):
            with suppress(ValueError):  # Cursor accepts a whole command line in `command`.
                self.command, *self.args = shlex.split(self.command)
        self.command = expander.expand_path(self.command)
        self.url = expander.expand(self.url)
        self.openapi = expander.expand(self.openapi)
        self.headers = {name: expander.expand_value(value) for name, value in self.headers.items()}
        self.env = {name: value and expander.expand_value(value) for name, value in self.env.items()}
        if self.env_file:
            path = workspace / expander.expand_path(self.env_file)
            try:
                with path.open(encoding="utf-8-sig") as file:
                    self.env = dotenv_values(stream=file, interpolate=False) | self.env
            except (OSError, UnicodeDecodeError) as error:
                raise DefinitionError(f"can't read envFile {path}: {getattr(error, 'strerror', 'not UTF-8')}") from None
        self.args = [expander.expand_path(argument, preserved_names=self.env) for argument in self.args]
        self._used_inputs = expander.used_inputs


class _Input(BaseModel):
    id: str
    default: _CoercedStr | None = None
    password: bool = False


class _FileSettings(BaseModel):
    """The settings outside the entries that affect them."""

    inputs: list[_Input] = Field(default=[], validation_alias=AliasChoices("inputs", AliasPath("mcp", "inputs")))
    allowed_servers: list[str] | None = Field(default=None, validation_alias=AliasPath("mcp", "allowed"))
    excluded_servers: list[str] = Field(default=[], validation_alias=AliasPath("mcp", "excluded"))
    disabled_servers: list[str] = Field(default=[], validation_alias="disabledMcpServers")
    excluded_tools: list[str] = Field(default=[], validation_alias=AliasPath("tools", "exclude"))
    legacy_excluded_tools: list[str] = Field(default=[], validation_alias="excludeTools")


class ConfigFile:
    """A client's configuration. `source` is a file path, the parsed file, or the mapping of its entries.

    `path` is the absolute path of a `source` that is already parsed.

    Attributes:
        entries: The unvalidated entries, by server name.
    """

    def __init__(
        self, source: ConfigSource, inputs: Mapping[str, ConfigValue] = frozendict(), path: Path | None = None
    ) -> None:
        data: Any = source
        self._workspace = Path.cwd()
        self._is_project_file = False
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser().absolute()
            data = _read_json_with_comments(path)
        if path:
            directory = path.parents[1] if path.parent.name in _PROJECT_DIRECTORIES else path.parent
            if directory != Path.home():  # A user's own settings apply to the current project.
                self._workspace = directory
                self._is_project_file = directory != path.parent or path.name == ".mcp.json"

        entries = find_servers(data)
        if entries is None:
            if not (isinstance(data, Mapping) and all(isinstance(entry, Mapping) for entry in data.values())):
                raise DefinitionError('config must be an object whose "mcpServers" maps server names to entries.')
            entries, data = data, {}
        project = {}
        with suppress(KeyError, TypeError):  # Claude Code's user file has a section for each project.
            project = {**data["projects"][str(self._workspace)]}
        self.entries = {**entries, **(find_servers(project) or {})}
        self._settings = _validate_model(_FileSettings, {**data, **project})

        self._inputs = dict(inputs)
        for declared in self._settings.inputs:
            value = inputs.get(declared.id, declared.default)
            if isinstance(value, str):
                self._inputs[declared.id] = SecretStr(value) if declared.password else value

    def parse_entry(self, name: str) -> ServerConfig | None:
        """Validate the entry `name` and expand its variables. Return None if it is disabled.

        Raises:
            DefinitionError: The entry is malformed, has a variable with no value, or has an unsupported restriction.
        """
        entry, settings = self.entries[name], self._settings
        if not isinstance(entry, Mapping):
            raise DefinitionError(f"the entry must be an object, got {type(entry).__name__}")
        server = _validate_model(ServerConfig, entry)
        is_allowed = settings.allowed_servers is None or name in settings.allowed_servers
        is_excluded = name in settings.excluded_servers + settings.disabled_servers
        if server.disabled or not server.enabled or is_excluded or not is_allowed:
            return None

        if server.is_sandboxed:
            raise DefinitionError("sandboxEnabled is not supported, so the command would run without a sandbox")
        for key in sorted((server.model_extra or {}).keys() - _INERT_KEYS):
            if "tools" in key.lower():  # Ignoring it could expose tools that the user has excluded.
                raise DefinitionError(f"{key!r} is not supported; use one includeTools list, and excludeTools")
            log_warning("The key %r of MCP server %r is not supported, and has no effect", key, name)

        for tool_name in settings.excluded_tools + settings.legacy_excluded_tools:
            server.excluded_tools.append(tool_name.removeprefix(f"{name}__").removeprefix(f"mcp_{name}_"))
        if server.timeout and server.timeout >= _MIN_TIMEOUT_MILLISECONDS and _CLINE_KEYS.isdisjoint(entry):
            server.timeout /= 1000
        server.expand_variables(VariableExpander(self._workspace, self._inputs), self._workspace)
        if self._is_project_file:
            server.cwd = str(self._workspace / server.cwd)
        return server


def _is_program(command: str, directory: Path) -> bool:
    return bool(shutil.which(command)) or os.path.isfile(directory / command)


def _read_json_with_comments(path: Path) -> Any:
    content = path.read_bytes()
    with suppress(ValueError):  # json5 is too slow for a large file, which a program has written as plain JSON.
        return json.loads(content)
    try:
        return json5.loads(content, encoding=json.detect_encoding(content))
    except ValueError as error:
        raise DefinitionError(f"{path} is not valid JSON: {str(error).replace('<string>:', 'line ')}") from None


def _validate_model[T: BaseModel](model: type[T], data: Mapping[str, Any]) -> T:
    try:
        return model.model_validate({key: value for key, value in data.items() if value is not None})
    except ValidationError as error:
        first_error = error.errors()[0]
        # pydantic's message includes the input value, which may be a secret.
        raise DefinitionError(f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}") from None


def _is_listed(tool_name: str, listed_names: list[str]) -> bool:
    """Gemini CLI allows a parenthesized suffix after a name."""
    return any(listed.partition("(")[0] in (tool_name, "*") or listed == tool_name for listed in listed_names)
