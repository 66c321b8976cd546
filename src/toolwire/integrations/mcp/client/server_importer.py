"""Import the tools of MCP servers into a registry."""

import asyncio
import atexit
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from threading import Lock
from typing import Any, Self, Unpack

from toolwire._registry import ToolRegistry
from toolwire._utils.concurrency import start_thread
from toolwire._utils.log import log_failure
from toolwire.errors import DefinitionError, ToolwireError
from toolwire.integrations.mcp.client.config import ConfigFile, ConfigSource, ServerConfig
from toolwire.integrations.mcp.client.credentials import ServerCredentials
from toolwire.integrations.mcp.client.endpoint import ClientSettings, ServerEndpoint
from toolwire.integrations.mcp.client.remote_tools import RemoteTools
from toolwire.integrations.redaction import ValueProvider, Values
from toolwire.integrations.source import ImportedTools, ImportOptions, check_option_names
from toolwire.providers.tool_list_parser import SkippedEntry
from toolwire.tools.options import check_positive_int, parse_duration


class _ClientOptions(ImportOptions, total=False):
    """The options of every MCP import.

    Attributes:
        connect_timeout: Timeout in seconds for connecting to a server and listing its tools. Defaults to 60.
        max_timeout: The total duration up to which progress extends a call's `timeout`. Defaults to ten times that.
        max_response_size: The maximum size of one decompressed message, in bytes. Defaults to 128 MiB.
        max_sessions: The maximum number of users' sessions, and of their concurrent calls, for each server.
        client_options: Keyword arguments for the SDK's `Client`, such as `auth` or `elicitation_callback`.
    """

    connect_timeout: float
    max_timeout: float | timedelta
    max_response_size: int
    max_sessions: int
    client_options: Mapping[str, Any]


class ImportServersOptions(_ClientOptions, total=False):
    """The options of `import_servers`.

    Attributes:
        inputs: The values of `${input:id}` variables, by id.
        headers: By server name, as for `import_tools`. They are added to those of the server's entry.
        discovery_headers: By server name, as for `import_tools`.
    """

    inputs: Values
    headers: Mapping[str, ValueProvider]
    discovery_headers: Mapping[str, Values]


class ImportToolsOptions(_ClientOptions, total=False):
    """The options of `import_tools`.

    Attributes:
        env: Environment variables for a command, in addition to those that the SDK inherits.
        headers: HTTP headers for each request to a URL, or a sync or async function of a call's `Context`.
        discovery_headers: HTTP headers that are sent only for listing the tools.
    """

    env: Values
    headers: ValueProvider
    discovery_headers: Values


def import_tools(tools: ToolRegistry, server: Any, **options: Unpack[ImportToolsOptions]) -> ImportedTools:
    """Connect to an MCP server, register its tools, and keep them synchronized.

    `server` is a URL, a command, or any other target that the SDK's `Client` accepts.

    Raises:
        ServerUnavailable: Starting the server, connecting to it or listing its tools failed.
    """
    with _ServerImporter(tools, options, ImportToolsOptions) as importer:
        importer.add_unnamed_server(server, options)
        return importer.finish()


async def aimport_tools(tools: ToolRegistry, server: Any, **options: Unpack[ImportToolsOptions]) -> ImportedTools:
    """Async version of `import_tools`."""
    with _ServerImporter(tools, options, ImportToolsOptions) as importer:
        importer.add_unnamed_server(server, options)
        return await asyncio.to_thread(importer.finish)


def import_servers(
    tools: ToolRegistry, config: ConfigSource | ConfigFile, **options: Unpack[ImportServersOptions]
) -> ImportedTools:
    """Connect to several servers concurrently, and register their tools as `<server>_<tool>`.

    A server that fails is logged and listed in the result's `skipped` until a background retry succeeds.
    `config` is a desktop client's `mcpServers` JSON, as a dict or a file path. The commands in it are executed.
    """
    with _ServerImporter(tools, options, ImportServersOptions) as importer:
        importer.add_named_servers(config, options)
        return importer.finish()


async def aimport_servers(
    tools: ToolRegistry, config: ConfigSource | ConfigFile, **options: Unpack[ImportServersOptions]
) -> ImportedTools:
    """Async version of `import_servers`."""
    with _ServerImporter(tools, options, ImportServersOptions) as importer:
        importer.add_named_servers(config, options)
        return await asyncio.to_thread(importer.finish)


def _parse_settings(options: Mapping[str, Any]) -> ClientSettings:
    settings: dict[str, Any] = {}
    for name in options.keys() & {"connect_timeout", "max_timeout"}:
        settings[name] = parse_duration(options[name], name)
    for name in options.keys() & {"max_response_size", "max_sessions"}:
        check_positive_int(options[name], name)
        settings[name] = options[name]
    return ClientSettings(**settings)


class _ServerImporter:
    """Synchronize a registry with a set of servers. Exiting the `with` block with an exception disconnects them."""

    def __init__(self, registry: ToolRegistry, options: _ClientOptions, options_type: type) -> None:
        check_option_names(options, options_type)
        self._imported = ImportedTools(registry, options, self._disconnect)
        self._registry = registry
        self._settings = _parse_settings(options)
        self._servers_by_tool_name: dict[str, str | None] = {}
        self._client_options = options.get("client_options") or {}
        self._servers: dict[str | None, RemoteTools] = {}  # The server of `import_tools` has the key None.
        self._failures: dict[str, SkippedEntry] = {}
        self._retrying_names: list[str] = []
        self._disabled_names: list[str] = []
        self._is_registered = False
        self._lock = Lock()
        atexit.register(self._imported.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            # Close on a thread: a canceled async import may still be registering tools, and must not block.
            start_thread(self._imported.close)

    def add_unnamed_server(self, server: Any, options: ImportToolsOptions) -> None:
        endpoint = ServerEndpoint(server, options.get("env") or {})
        self._connect(None, endpoint, ServerConfig(), options.get("headers"), options.get("discovery_headers"))

    def add_named_servers(self, source: ConfigSource | ConfigFile, options: ImportServersOptions) -> None:
        file = source if isinstance(source, ConfigFile) else ConfigFile(source, options.get("inputs") or {})
        headers, discovery_headers = options.get("headers") or {}, options.get("discovery_headers") or {}
        for option, value in {"headers": headers, "discovery_headers": discovery_headers}.items():
            if callable(value) or not value.keys() <= file.entries.keys():
                raise DefinitionError(
                    f"{option}= must be a dict whose keys are among the server names {list(file.entries)}, "
                    "so that no server receives the credentials of another."
                )
        for name in file.entries:
            try:
                config = file.parse_entry(name)
                if config is None:
                    self._disabled_names.append(name)
                else:
                    self._connect(
                        name, config.create_endpoint(), config, headers.get(name), discovery_headers.get(name)
                    )
            except DefinitionError as error:
                self._failures[name] = SkippedEntry(name, str(error))

    def finish(self) -> ImportedTools:
        """Wait for all servers to connect, then register their tools in configuration order."""
        for name, server in self._servers.items():
            try:
                server.connection.wait_until_open()
            except ToolwireError as error:
                if name is None:
                    raise
                self._failures[name] = SkippedEntry(name, str(error))
                self._retrying_names.append(name)
        with self._lock:
            self._update_registry()
            self._is_registered = True
        for name in list(self._retrying_names):
            self._servers[name].connection.retry_in_background()
        return self._imported

    def _connect(
        self,
        name: str | None,
        endpoint: ServerEndpoint,
        config: ServerConfig,
        headers: ValueProvider | None,
        discovery_headers: Values | None,
    ) -> None:
        endpoint = replace(endpoint, client_options=self._client_options, settings=self._settings)
        credentials = ServerCredentials(endpoint, headers or {}, discovery_headers or {})
        self._servers[name] = RemoteTools(name, credentials, config, self._registry, self._on_tools_changed)

    def _on_tools_changed(self) -> None:
        with self._lock:
            if not self._is_registered:
                return
            try:
                self._import_recovered_servers()
                self._update_registry()
            except Exception as error:  # Raised by the application's `only` or `approval` callback.
                log_failure(error, "Failed to reimport an MCP server's tools after they changed")

    def _import_recovered_servers(self) -> None:
        """Import the servers whose initial connection failed and whose retry has succeeded."""
        for name in [name for name in self._retrying_names if self._servers[name].listing is not None]:
            self._retrying_names.remove(name)
            del self._failures[name]
            try:
                self._update_registry()
            except DefinitionError as error:  # A misspelled `approval` name would leave its tool without approval.
                self._failures[name] = SkippedEntry(name, str(error))
                self._servers[name].connection.start_closing()

    def _update_registry(self) -> None:
        available_tools = []
        skipped = list(self._failures.values())
        instructions = []
        for name, server in self._servers.items():
            if name in self._failures:
                continue
            snapshot = server.snapshot
            skipped += snapshot.skipped
            for tool in snapshot.tools:
                # The servers `db` and `db_prod` can both yield `db_prod_query`. The name never moves between them.
                first_server = self._servers_by_tool_name.setdefault(tool.name, name)
                if first_server == name:
                    available_tools.append(tool)
                else:
                    skipped.append(SkippedEntry(tool.name, f"the name belongs to a tool of the server {first_server}"))
            if snapshot.instructions:
                instructions.append(snapshot.instructions if name is None else f"## {name}\n{snapshot.instructions}")
        self._imported.instructions = "\n\n".join(instructions)
        unlisted = tuple(f"{name}_" for name in [*self._failures, *self._disabled_names])
        self._imported.update(available_tools, skipped, unlisted_prefixes=unlisted)

    def _disconnect(self) -> None:
        for server in self._servers.values():
            server.connection.start_closing()
        for server in self._servers.values():
            server.connection.wait_until_closed()
        atexit.unregister(self._imported.close)
