"""Register the operations of an OpenAPI service as tools."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Unpack

from httpx2 import URL

from toolwire._registry import ToolRegistry
from toolwire._utils.concurrency import run_awaitable
from toolwire._utils.ids import hash_parts
from toolwire._utils.log import log_warning
from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.api_client import ApiClient, OpenApiOptions
from toolwire.integrations.openapi.document import Document
from toolwire.integrations.openapi.endpoints import READ_METHODS, Endpoint, list_endpoints
from toolwire.integrations.openapi.fields import is_true, to_list, to_string
from toolwire.integrations.openapi.operations import Operation, OperationReader
from toolwire.integrations.openapi.responses import format_response
from toolwire.integrations.openapi.routes import RouteTable
from toolwire.integrations.openapi.schema_graph import SchemaGraph
from toolwire.integrations.openapi.schema_writer import write_schema
from toolwire.integrations.openapi.server_urls import ServerResolver, check_variable_names
from toolwire.integrations.openapi.spec_files import Spec, SpecFiles
from toolwire.integrations.openapi.swagger import build_servers
from toolwire.integrations.redaction import reveal_secrets
from toolwire.integrations.source import ImportedTools, ImportOptions, check_option_names
from toolwire.limits import Limits
from toolwire.providers.tool_list_parser import SkippedEntry
from toolwire.schema import Schema
from toolwire.tools.context import Context
from toolwire.tools.input_adapter import RawSchemaInput
from toolwire.tools.options import check_positive_int, normalize_tags
from toolwire.tools.tool import Tool

_DEFAULT_MAX_SCHEMA_SIZE = 500


class _OperationInput(RawSchemaInput):
    rejects_rounding = True


def import_openapi(tools: ToolRegistry, spec: Spec, **options: Unpack[OpenApiOptions]) -> ImportedTools:
    """Register a tool for each operation of an OpenAPI 3 or Swagger 2 service.

    Args:
        tools: The registry to add the tools to.
        spec: The parsed spec, or the path or URL of a JSON or YAML file.
        base_url: The base URL of every request. Overrides the spec's `servers`.
        headers: Sent with every request. May be a function, sync or async, of the call's `Context`.
        params: Query parameters for every request, such as an API key. May be a function too.
        client: An `httpx2.Client` or `httpx2.AsyncClient`, for its auth, proxy or transport. It is not closed.
        server_variables: Values for the variables in the spec's server URLs, overriding their defaults.
        timeout: Seconds for a whole request and its response. 60 by default.
        max_response_size: Bytes of a response's body. 10 MiB by default.
        max_schema_size: Subschemas expanded per tool. Deeper ones are validated only by the API. 500 by default.
        allow_slashes: The path parameters that may hold a slash, which is sent as %2F: their names, or True for all.
        unescaped_slashes: The path parameters whose slashes are sent as they are, selected like `allow_slashes`.
        trusted_origins: The servers besides the spec's main one that receive headers, parameters, cookies and auth.
        **options: Also those of `ImportOptions`. By default, all but GET, HEAD and OPTIONS need approval.

    Returns:
        A handle with the `tools`, the operations that were `skipped`, and `close()`.

    Raises:
        DefinitionError: If the spec can't be read, or has another version.
    """
    with _open_import(tools, options) as (api, imported):
        imported.update(*_build_tools(spec, api, options, tools.limits, run_awaitable))
        return imported


async def aimport_openapi(tools: ToolRegistry, spec: Spec, **options: Unpack[OpenApiOptions]) -> ImportedTools:
    """The async form of `import_openapi`. The spec is fetched and read without blocking the event loop."""
    with _open_import(tools, options) as (api, imported):
        loop = asyncio.get_running_loop()

        def run_on_loop(coroutine: Any) -> Any:
            return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

        imported.update(*await asyncio.to_thread(_build_tools, spec, api, options, tools.limits, run_on_loop))
        return imported


@contextmanager
def _open_import(tools: ToolRegistry, options: OpenApiOptions) -> Iterator[tuple[ApiClient, ImportedTools]]:
    check_option_names(options, OpenApiOptions)
    api = ApiClient(options)
    # ApiClient enforces the timeout itself, since only a write that times out has an unknown outcome.
    import_options: ImportOptions = {**options, "timeout": None}  # type: ignore[typeddict-unknown-key]
    try:
        yield api, ImportedTools(tools, import_options, disconnect=api.close)
    except BaseException:
        api.close()
        raise


def _build_tools(
    spec: Spec, api: ApiClient, options: OpenApiOptions, limits: Limits, run: Callable[[Any], Any]
) -> tuple[list[Tool], list[SkippedEntry]]:
    """Read `spec`. `run` blocks on a coroutine that fetches one of its files."""
    files = SpecFiles(spec, lambda url, is_root: run(api.fetch_spec(url, is_root)))
    document = files.document
    skipped: list[SkippedEntry] = []
    endpoints = list_endpoints(document, skipped)
    variables = reveal_secrets(options.get("server_variables") or {})
    check_variable_names(variables, [endpoint.servers for endpoint in endpoints])

    graph = SchemaGraph(document, omitted="readOnly")
    response_graph = SchemaGraph(document, omitted="writeOnly")
    servers = ServerResolver(api.base_url, api.client_url, files.url, variables)
    _check_servers(document, endpoints, servers, api)
    reserved = api.get_reserved_names(document)
    settings = api.list_settings(reserved)
    reader = OperationReader(
        document,
        graph,
        reserved,
        servers,
        RouteTable(endpoint.path for endpoint in endpoints),
        _parse_parameter_names(options.get("allow_slashes")),
        _parse_parameter_names(options.get("unescaped_slashes")),
    )
    max_schema_size = options.get("max_schema_size", _DEFAULT_MAX_SCHEMA_SIZE)
    check_positive_int(max_schema_size, "max_schema_size")
    tools = []
    for endpoint in _select_endpoints(endpoints, options):
        is_read = endpoint.method in READ_METHODS
        try:
            operation = reader.read(endpoint)
            schema = write_schema(graph, operation.schema, max_schema_size)
            tool = Tool(
                name=endpoint.name,
                description=_build_description(endpoint),
                input_schema=_OperationInput(Schema(schema, limits=limits, allows_local_times=True)),
                execute=_create_executor(api, operation),
                needs_approval=not is_read,
                annotations={"readOnlyHint": is_read},
                tags=_get_tags(endpoint),
                origin=_describe_origin(endpoint, operation.server, settings),
                format_result=format_response,
                get_result_schema=partial(operation.responses.write_result_schema, response_graph),
                limits=limits,
            )
        except DefinitionError as error:
            skipped.append(SkippedEntry(endpoint.name, str(error).removeprefix(f"Tool {endpoint.name!r}: ")))
        else:
            tools.append(tool)
    files.can_fetch = False  # Later, `run` would block an event loop.
    return tools, skipped


def _check_servers(document: Document, endpoints: list[Endpoint], servers: ServerResolver, api: ApiClient) -> None:
    """Trust the spec's top-level server, or without one, the only server. Log those that are missing or untrusted."""
    urls = {servers.resolve(endpoint.servers) for endpoint in endpoints}
    if None in urls:
        log_warning("The spec has no absolute server URL. Pass base_url=, with any path such as /api/v1.")
    top_level = build_servers(document.data, {}) if document.is_swagger else document.data.get("servers")
    has_one_origin = len({url and url.origin for url in urls}) == 1
    main_urls = urls if has_one_origin and (document.is_swagger or not top_level) else [servers.resolve(top_level)]
    api.trusted_urls += filter(None, main_urls)
    if hosts := sorted({url.host for url in urls if url is not None and not api.is_trusted(url)}):
        log_warning("Calls to %r are sent without credentials. To trust a server, pass trusted_origins=.", hosts)


def _parse_parameter_names(names: bool | Iterable[str] | None) -> bool | tuple[str, ...]:
    return names if isinstance(names, bool) else normalize_tags(names)


def _describe_origin(endpoint: Endpoint, server: URL | None, settings: list[str]) -> str:
    """Identify where a call goes. Any part of a server's URL may be secret, so it is given as a digest."""
    base_url = "" if server is None else str(server.copy_with(userinfo=b"", query=None)).rstrip("/")
    return f"{endpoint.method} {endpoint.path} on server {hash_parts(base_url, *settings)[:12]}"


def _select_endpoints(endpoints: list[Endpoint], options: OpenApiOptions) -> list[Endpoint]:
    """If `only` lists names, return just the endpoints named by an option, to avoid parsing a large spec."""
    if not isinstance(options.get("only"), Collection):
        return endpoints
    names = set()
    for selector in (options.get("only"), options.get("approval"), options.get("defer_loading")):
        if isinstance(selector, str):
            names.add(selector)
        elif isinstance(selector, Collection):
            names.update(selector)
        elif isinstance(selector, Iterator):  # The iterator is already exhausted, so its names are unknown.
            return endpoints
    selected = [endpoint for endpoint in endpoints if endpoint.name in names]
    # If a name is misspelled, the suggestion needs all of them.
    return endpoints if len(selected) < len(names) else selected


def _create_executor(api: ApiClient, operation: Operation) -> Callable[..., Any]:
    # With `Context[None]`, a call can be approved without a context.
    context_type: Any = Context[Any] if api.reads_context else Context[None]

    async def call_operation(arguments: dict[str, Any], context: context_type) -> Any:
        return await api.call(operation, arguments, context)

    return call_operation


def _build_description(endpoint: Endpoint) -> str:
    summary = to_string(endpoint.fields.get("summary")).strip()
    details = to_string(endpoint.fields.get("description")).strip()
    if details.startswith(summary):
        summary = ""
    description = f"{summary}\n\n{details}".strip() or f"{endpoint.method} {endpoint.path}"
    return f"Deprecated. {description}" if is_true(endpoint.fields.get("deprecated")) else description


def _get_tags(endpoint: Endpoint) -> list[str]:
    return [name for tag in to_list(endpoint.fields.get("tags")) if (name := to_string(tag).strip())]
