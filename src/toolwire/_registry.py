"""`ToolRegistry`, the public facade. Each method delegates to the package that implements it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from datetime import datetime, timedelta
from functools import cache, partial
from os import PathLike
from typing import Any, Concatenate, Self, Unpack

lazy from sqlalchemy import Engine

from toolwire.bus import Bus
from toolwire.calls import Grant, PendingCall, Progress, ToolCall, ToolDisplay, ToolKind, ToolResult
from toolwire.dispatch.batch import wrap_calls
from toolwire.dispatch.dispatcher import Dispatcher, root_dispatchers
from toolwire.dispatch.middleware import Execution, Middleware
from toolwire.dispatch.name_repair import NameRepair
from toolwire.dispatch.prepared import ClientHandlers, DispatchOptions, TurnOptions
from toolwire.dispatch.turn import Turn
from toolwire.dispatch.turn_runner import NEUTRAL_FORMAT, TurnRunner
from toolwire.errors import CallPending, ProviderError
from toolwire.limits import DEFAULT_LIMITS, Limits
from toolwire.pending.decisions import SETTLE, Decision, Owner, Settlement, SettleOptions
from toolwire.providers import get_provider
from toolwire.search.tool_search import ToolSearch
from toolwire.storage.base import Store
from toolwire.storage.factory import open_store
from toolwire.tools.decorator import ToolDecorator, make_tool
from toolwire.tools.options import (
    ToolFunction,
    ToolOptions,
    check_positive_int,
    parse_duration,
    parse_required_duration,
)
from toolwire.tools.signature import Signature
from toolwire.tools.tool import Tool
from toolwire.toolset import Selection, ToolSet
lazy from toolwire._utils.concurrency import get_running_loop, run_blocking
lazy from toolwire.code_mode.extension import CodeMode
lazy from toolwire.export import ToolChoice, check_export, export_tools, get_tool_choice
lazy from toolwire.history import compact_history
lazy from toolwire.pagination.paginator import Paginator
lazy from toolwire.pending import grants, queries
lazy from toolwire.pending.flow import arun_flow, run_flow
lazy from toolwire.pending.manager import PendingCallManager
lazy from toolwire.pending.repository import TurnRepository
lazy from toolwire.schema import Finding
lazy from toolwire.tools.manifest import parse_manifest, to_manifest_entry


class ToolRegistry:
    """Tools to export to any provider, and the dispatch of the calls that come back.

    Durations are seconds or a `timedelta`. A method whose name starts with `a`, such as `adispatch_all`, is the async
    form of the one without it, and takes the same parameters.

    Args:
        store: Where turns persist: None (in memory), a SQLite or PostgreSQL URL or SQLAlchemy engine, or a `Store`.
        repair: Whether invalid arguments and tool names are repaired, where that is unambiguous.
        text_calls: Whether calls that an open model wrote as tagged text, such as `<tool_call>`, are parsed too.
        limits: The sizes above which a call is rejected or a result is truncated.
        middleware: Context managers around each run of a tool, outermost first.
        concurrency: How many of one turn's calls run at a time. By default that is one in sync dispatch, and all of
            them in async dispatch.
        timeout: How long a tool may run, unless it overrides this or is `inline`.
        defer_loading: Whether a model learns of a tool only by searching, unless the tool overrides this.
        native_search: Whether a provider that can load a deferred tool itself is asked to. Pass False for a model or a
            compatible server that can't, and it gets `call_tool` like the others.
        embed: The name or directory of a model2vec model, or a sync or async function from a list of texts to one
            vector each. Search then also ranks by meaning.
        page_results: Whether a truncated result is cached in the store, for the model to read the rest
            with the tool `read_result`.
        code_mode: Whether to add the tool `run_code`, with which a model calls the other tools from a sandboxed Python
            program. Needs the `code` extra.
        expires_in: How long a call is pending, unless its tool overrides this, and how long a result is cached.
        lease: How long a worker may fail to renew its lease before its running call counts as "unknown".
    """

    def __init__(
        self,
        store: Store | Engine | str | None = None,
        *,
        repair: bool = True,
        text_calls: bool = False,
        limits: Limits = DEFAULT_LIMITS,
        middleware: Iterable[Middleware] = (),
        concurrency: int | None = None,
        timeout: float | timedelta | None = None,
        defer_loading: bool = False,
        native_search: bool = True,
        embed: str | PathLike[str] | Callable[[list[str]], Any] | None = None,
        page_results: bool = False,
        code_mode: bool = False,
        expires_in: float | timedelta = timedelta(hours=24),
        lease: float | timedelta = 30,
    ) -> None:
        self.store: Store = open_store(store)
        self.limits = limits
        self.toolset = ToolSet(defer_loading=defer_loading)
        self._search = ToolSearch(self.toolset, embed, limits, repair=repair, native=native_search)
        self.toolset.extensions.append(self._search)
        if repair:
            self.toolset.extensions.append(NameRepair())
        self.bus: Bus = Bus()
        self.bus.subscribe(SETTLE, self._settle_from_bus)
        if concurrency is not None:
            check_positive_int(concurrency, "concurrency")
        lease_duration = parse_required_duration(lease, "lease")
        expiry_seconds = parse_required_duration(expires_in, "expires_in")
        self._paginator = Paginator(self.store, expiry_seconds, limits) if page_results else None
        if self._paginator:
            self.toolset.extensions.append(self._paginator)
        self._get_repository = cache(lambda: TurnRepository(self.store, lease_duration, expiry_seconds))
        self.dispatcher = Dispatcher(self.toolset, self.bus, limits, repair, parse_duration(timeout, "timeout"))
        root_dispatchers[self.dispatcher] = self.store
        self.runner = TurnRunner(self.dispatcher, self._create_manager, concurrency, text_calls)
        if code_mode:
            self.toolset.extensions.append(CodeMode(self.runner))
        for wrapper in middleware:
            self.use(wrapper)

    @property
    def timeout(self) -> float | None:
        """The seconds that a tool may run, unless it overrides them."""
        return self.dispatcher.timeout

    # Defining

    @property
    def tool(self) -> ToolDecorator:
        """Define and register in one step: `@tools.tool`, or `.server`, `.approval`, `.client` and `.interactive`."""
        return ToolDecorator(self.register, self.limits)

    def register(
        self,
        tool: Tool | ToolFunction,
        /,
        *,
        replace: bool = False,
        kind: ToolKind | None = None,
        input_schema: Any = None,
        **options: Unpack[ToolOptions],
    ) -> Tool:
        """Add a tool, and return it.

        Args:
            tool: A `Tool`, or any callable to make one from.
            replace: Whether it may replace a tool with the same name.
            kind: "server", "approval", "client" or "interactive".
            input_schema: A JSON Schema, a type or a `Validator`, to use in place of the callable's signature.
            **options: See `ToolOptions`.
        """
        created = make_tool(tool, {"kind": kind, "input_schema": input_schema, **options}, self.limits)
        return self.toolset.add(created, replace=replace)

    def unregister(self, name: str) -> None:
        """Remove a tool, or raise `UnknownTool`.

        Args:
            name: The tool's name.
        """
        self.toolset.remove(name)

    def clear(self) -> None:
        """Remove every tool."""
        for tool in self.toolset:
            self.toolset.remove(tool.name)

    def guard[**P, R](self, function: Callable[Concatenate[Execution, P], R]) -> Callable[Concatenate[Execution, P], R]:
        """Check every call before anything is asked, stored or run. Works as a decorator.

        Args:
            function: Sync or async. It takes an `Execution`, and rejects the call by raising or by returning False.
                The model reads the text of a `ToolError`.
        """
        self.dispatcher.add_guard(Signature(function).create_unary_adapter())
        return function

    def use[M: Middleware](self, middleware: M) -> M:
        """Add a middleware, inside those added before it. Works as a decorator.

        Args:
            middleware: Takes an `Execution`, and returns a sync or async context manager to run the tool in.
        """
        self.dispatcher.add_middleware(middleware)
        return middleware

    def subset(self, which: Selection | None = None, *, tags: str | Iterable[str] | None = None) -> Self:
        """Return a registry of only some tools, as they are now.

        It shares the store and the bus, and has this registry's guards and middleware. Those added to the subset apply
        to it alone.

        Args:
            which: Tools or their names, or a function that says whether a tool belongs.
            tags: Keeps only the tools that have at least one of these tags.
        """
        subset = copy(self)
        subset.toolset = self.toolset.select(which, tags)
        subset.dispatcher = self.dispatcher.create_subset(subset.toolset)
        subset.runner = TurnRunner(
            subset.dispatcher, subset._create_manager, self.runner.concurrency, self.runner.text_calls
        )
        subset.toolset.extensions = [extension.create_subset(subset.runner) for extension in self.toolset.extensions]
        return subset

    # Looking up

    def __contains__(self, tool: object) -> bool:
        name = tool.name if isinstance(tool, Tool) else tool
        return name in self.toolset

    def __len__(self) -> int:
        return len(self.toolset)

    def __getitem__(self, name: str) -> Tool:
        return self.toolset[name]

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.toolset)

    def __repr__(self) -> str:
        return f"<ToolRegistry of {len(self)} tools>"

    def search(self, query: str, limit: int = 5) -> list[Tool]:
        """Return the tools that best match a query, best first, whether they are deferred or not.

        Args:
            query: What the tool should do, or its name.
            limit: The most tools to return.
        """
        return self._search.search(self.toolset, query, limit)

    async def asearch(self, query: str, limit: int = 5) -> list[Tool]:
        """The async form of `search`."""
        return await self._search.asearch(self.toolset, query, limit)

    def get_tool_kind(self, name: str) -> ToolKind | None:
        """Return a tool's kind, or None if there is no such tool.

        Args:
            name: The tool's name.
        """
        tool = self.toolset.get(name)
        return tool.kind if tool else None

    def get_tool_display(self, name: str) -> ToolDisplay:
        """Return how a UI names a tool.

        Args:
            name: The tool's name, or the one that a model calls it by. An unknown one is its own label.
        """
        builtins = {tool.name: tool for tool in self.toolset.builtins}
        tool = self.toolset.find(name) or builtins.get(name)
        return tool.display if tool else ToolDisplay(name)

    def get_interactive_tool_names(self) -> list[str]:
        """Return the names of the tools that a person answers."""
        return [tool.name for tool in self if tool.kind == "interactive"]

    def manifest(self) -> list[dict[str, Any]]:
        """Return the tools' names, kinds, displays and schemas, as JSON data."""
        return [to_manifest_entry(tool) for tool in self]

    @classmethod
    def from_manifest(cls, data: Any, **settings: Any) -> Self:
        """Return a registry that looks up, exports and validates, but can't run its tools.

        Args:
            data: What `manifest` returned.
            **settings: Arguments for the registry.
        """
        tools = cls(**settings)
        for tool in parse_manifest(data, tools.limits):
            tools.register(tool)
        return tools

    # Exporting

    def export(
        self, provider: str, *, strict: bool = False, cache: bool = False, dialect: Mapping[str, Any] | None = None
    ) -> list[Any]:
        """Return fresh JSON data for the SDK's `tools=`.

        Args:
            provider: The wire format, such as "openai" or "anthropic".
            strict: Whether to use the provider's strict mode for each tool that can.
            cache: Whether to add the provider's prompt cache marker, where it has one.
            dialect: Overrides for what toolwire knows of the provider's rules.
        """
        return export_tools(self.toolset, provider, strict, dialect, cache)

    def to_openai(self, *, strict: bool = False) -> list[Any]:
        """Export for Chat Completions.

        Args:
            strict: As for `export`.
        """
        return self.export("openai", strict=strict)

    def to_anthropic(self, *, strict: bool = False, cache: bool = False) -> list[Any]:
        """Export for the Messages API.

        Args:
            strict: As for `export`.
            cache: As for `export`.
        """
        return self.export("anthropic", strict=strict, cache=cache)

    def to_gemini(self, *, strict: bool = False) -> list[Any]:
        """Export for Gemini's `generateContent`.

        Args:
            strict: As for `export`.
        """
        return self.export("gemini", strict=strict)

    def check(self, provider: str, *, strict: bool = False, dialect: Mapping[str, Any] | None = None) -> list[Finding]:
        """Return what an export rewrites, or leaves to be enforced locally, and why.

        Args:
            provider: As for `export`.
            strict: As for `export`.
            dialect: As for `export`.
        """
        return check_export(self.toolset, provider, strict, dialect)

    def tool_choice(self, provider: str, choice: ToolChoice, *, required: bool = False) -> Any:
        """Return the value for the SDK's tool choice parameter.

        Args:
            provider: The wire format.
            choice: "auto", "none" or "required"; the one tool that the model must call; or a list of the only tools, or
                their names, that it may call.
            required: Whether the model must call one of the tools in a list.
        """
        return get_tool_choice(self.toolset, provider, choice, required)

    # Dispatching

    def call(self, name: str, input: Any, *, context: Any = None, owner: str | None = None) -> Any:
        """Validate, run and return the value. Unlike dispatch, it repairs nothing, and it raises.

        Args:
            name: The tool's name.
            input: Its arguments, which may hold values of the declared types.
            context: What guards, middleware and the tool get as `Context.value`.
            owner: What they get as `Context.owner`.
        """
        call, options = ToolCall(None, str(name), input), DispatchOptions(context, owner, is_direct=True)
        return _unwrap_result(self.runner.run_call(call, get_provider(NEUTRAL_FORMAT), options))

    async def acall(self, name: str, input: Any, *, context: Any = None, owner: str | None = None) -> Any:
        """The async form of `call`."""
        call, options = ToolCall(None, str(name), input), DispatchOptions(context, owner, is_direct=True)
        return _unwrap_result(await self.runner.arun_call(call, get_provider(NEUTRAL_FORMAT), options))

    def dispatch(
        self,
        provider: str,
        block: Any,
        *,
        context: Any = None,
        owner: str | None = None,
        metadata: Any = None,
        conversation_id: str | None = None,
    ) -> ToolResult:
        """Take one call block to its result. Prefer `dispatch_all`: only a whole response shows a truncated call.

        Args:
            provider: The wire format.
            block: One call, as a wire dict or the SDK's object.
            context: As for `dispatch_all`.
            owner: As for `dispatch_all`.
            metadata: As for `dispatch_all`.
            conversation_id: As for `dispatch_all`.
        """
        wire_format = get_provider(provider)
        try:
            call = wire_format.read_call(block)
        except ProviderError as error:
            call = self.runner.parse_other_call(wire_format, block, error)
        return self.runner.run_call(
            call, wire_format, DispatchOptions(context, owner, metadata, None, None, None, conversation_id)
        )

    async def adispatch(
        self,
        provider: str,
        block: Any,
        *,
        context: Any = None,
        owner: str | None = None,
        metadata: Any = None,
        conversation_id: str | None = None,
    ) -> ToolResult:
        """The async form of `dispatch`."""
        wire_format = get_provider(provider)
        try:
            call = wire_format.read_call(block)
        except ProviderError as error:
            call = self.runner.parse_other_call(wire_format, block, error)
        return await self.runner.arun_call(
            call, wire_format, DispatchOptions(context, owner, metadata, None, None, None, conversation_id)
        )

    def dispatch_all(
        self,
        provider: str,
        response: Any,
        *,
        context: Any = None,
        owner: str | None = None,
        metadata: Any = None,
        key: str | None = None,
        client_handlers: ClientHandlers | None = None,
        concurrency: int | None = None,
        conversation_id: str | None = None,
    ) -> Turn:
        """Validate and run the calls in a response. Nothing that a model sends raises.

        Args:
            provider: The wire format.
            response: A whole response, an assistant message or a `Stream`, as wire data or the SDK's object.
            context: What guards, middleware and tools get as `Context.value`.
            owner: Whose conversation this is. Only they can see and decide its pending calls.
            metadata: The application's own JSON data, for `Turn.metadata`. The model never sees it.
            key: Names the turn, which is then stored. If this owner has one under that key already, it is returned and
                nothing runs.
            client_handlers: By name, functions that answer client tools at once.
            concurrency: Overrides the registry's.
            conversation_id: The scope of remembered approvals.
        """
        runner, wire_format = self.runner, get_provider(provider)
        options = DispatchOptions(context, owner, metadata, key, client_handlers, concurrency, conversation_id)
        return runner.run_turn(wire_format, runner.parse_response(wire_format, response), options)

    async def adispatch_all(self, provider: str, response: Any, **options: Unpack[TurnOptions]) -> Turn:
        """The async form of `dispatch_all`."""
        runner, wire_format = self.runner, get_provider(provider)
        parsed_response = runner.parse_response(wire_format, response)
        return await runner.arun_turn(wire_format, parsed_response, DispatchOptions(**options))

    def dispatch_calls(
        self,
        calls: Iterable[ToolCall],
        *,
        text: str = "",
        provider: str = NEUTRAL_FORMAT,
        **options: Unpack[TurnOptions],
    ) -> Turn:
        """Validate and run calls that came in no provider's format, such as from a framework or a queue.

        Args:
            calls: The calls of one turn, such as `ToolCall("1", "add", {"a": 1})`.
            text: What the model said beside them, for `Turn.text`.
            provider: The format of `result.block` and `turn.result_messages`. MCP's by default.
            **options: The keyword arguments of `dispatch_all`.
        """
        return self.runner.run_turn(get_provider(provider), wrap_calls(list(calls), text), DispatchOptions(**options))

    async def adispatch_calls(
        self,
        calls: Iterable[ToolCall],
        *,
        text: str = "",
        provider: str = NEUTRAL_FORMAT,
        **options: Unpack[TurnOptions],
    ) -> Turn:
        """The async form of `dispatch_calls`."""
        return await self.runner.arun_turn(
            get_provider(provider), wrap_calls(list(calls), text), DispatchOptions(**options)
        )

    def compact_history(
        self, provider: str, messages: Iterable[Any], *, max_size: int, owner: str | None = None
    ) -> list[Any]:
        """Return a new list of at most `max_size` characters where possible, with the oldest results as stubs.

        Args:
            provider: The provider whose format `messages` is in.
            messages: The history, as wire dicts or SDK objects. It is not mutated.
            max_size: The limit on the length of the history as `json.dumps` writes it.
            owner: With `page_results`, who may read the replaced results through `read_result`.
        """
        save = partial(self._paginator.save_results, owner=owner) if self._paginator else None
        return compact_history(provider, messages, max_size, save)

    async def acompact_history(
        self, provider: str, messages: Iterable[Any], *, max_size: int, owner: str | None = None
    ) -> list[Any]:
        """The async form of `compact_history`."""
        return await run_blocking(lambda: self.compact_history(provider, messages, max_size=max_size, owner=owner))

    # Pending calls

    def settle(
        self,
        id: str,
        decision: Decision,
        *,
        owner: Owner = None,
        by: str | None = None,
        context: Any = None,
        resume: bool = True,
    ) -> Turn:
        """Decide a pending call. The first decision wins, and a repeated one gets the recorded outcome.

        Args:
            id: The `PendingCall`'s id.
            decision: `Approve`, `Deny`, `Answer`, `Interrupt` or `Fail`.
            owner: The turn's owner, or `ANY_OWNER`. Someone whom the tool's `approver` allows need not give it.
            by: Who decides, for the `approver` and the record. It is the owner if left out.
            context: What the tool and its middleware get as `Context.value`.
            resume: Pass False if you won't resume the conversation. `just_finished` is then kept for the next
                caller.
        """
        return self.settle_all([id], decision, owner=owner, by=by, context=context, resume=resume)[0]

    async def asettle(self, id: str, decision: Decision, **options: Unpack[SettleOptions]) -> Turn:
        """The async form of `settle`."""
        return (await self.asettle_all([id], decision, **options))[0]

    def settle_all(self, ids: Iterable[str], decision: Decision, **options: Unpack[SettleOptions]) -> list[Turn]:
        """Decide many pending calls, and return their distinct turns. If one is not allowed, nothing changes.

        Args:
            ids: The `PendingCall`s' ids, from any number of turns.
            decision: The decision for each of them.
            **options: The keyword arguments of `settle`.
        """
        return run_flow(self._create_manager().settle(ids, decision, **options))

    async def asettle_all(self, ids: Iterable[str], decision: Decision, **options: Unpack[SettleOptions]) -> list[Turn]:
        """The async form of `settle_all`."""
        return await arun_flow(self._create_manager().settle(ids, decision, **options))

    def pending(
        self,
        owner: Owner = None,
        *,
        by: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[PendingCall]:
        """Return the calls that wait for a decision or a job, oldest first.

        Args:
            owner: Whose calls, or `ANY_OWNER`. With `by`, omit it for everyone's.
            by: List only what this person may decide: the calls whose `approver` allows them, and their own calls
                that have no `approver`.
            metadata: List only the calls whose metadata contains these items.
            limit: The size of a page.
            after: The id of the last call of the previous page. If its turn has been pruned, `UnknownCall` is raised.
        """
        return run_flow(queries.list_pending_calls(self._create_manager(), owner, by, metadata, limit, after))

    async def apending(
        self,
        owner: Owner = None,
        *,
        by: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[PendingCall]:
        """The async form of `pending`."""
        return await arun_flow(queries.list_pending_calls(self._create_manager(), owner, by, metadata, limit, after))

    def get_pending_call(self, id: str, owner: Owner = None, *, by: str | None = None) -> PendingCall:
        """Return one pending call. Raises `UnknownCall` if it is another owner's, or is no longer pending.

        Args:
            id: The `PendingCall`'s id.
            owner: As for `pending`.
            by: Who asks. Raises `NotAllowed` unless they own the call or its `approver` allows them.
        """
        return run_flow(queries.get_pending_call(self._create_manager(), id, owner, by))

    async def aget_pending_call(self, id: str, owner: Owner = None, *, by: str | None = None) -> PendingCall:
        """The async form of `get_pending_call`."""
        return await arun_flow(queries.get_pending_call(self._create_manager(), id, owner, by))

    def report_progress(
        self,
        id: str,
        done: float | None = None,
        total: float | None = None,
        message: str | None = None,
        *,
        owner: Owner = None,
    ) -> None:
        """Report a job's progress from any process. It is published, and stored as `PendingCall.progress`.

        Args:
            id: The job's `ctx.pending_id`.
            done: The amount of work completed.
            total: The total amount of work, if known.
            message: A human-readable status message.
            owner: The turn's owner, or `ANY_OWNER`.
        """
        run_flow(self._create_manager().report_progress(id, Progress(done, total, message), owner))

    async def areport_progress(
        self,
        id: str,
        done: float | None = None,
        total: float | None = None,
        message: str | None = None,
        *,
        owner: Owner = None,
    ) -> None:
        """The async form of `report_progress`."""
        await arun_flow(self._create_manager().report_progress(id, Progress(done, total, message), owner))

    def list_grants(self, owner: Owner = None) -> list[Grant]:
        """Return the remembered approvals that have not expired.

        Args:
            owner: The owner of their conversations, or `ANY_OWNER`.
        """
        return grants.list_grants(self.store, owner)

    async def alist_grants(self, owner: Owner = None) -> list[Grant]:
        """The async form of `list_grants`."""
        return await run_blocking(partial(self.list_grants, owner))

    def revoke_grant(self, id: str, owner: Owner = None) -> None:
        """Delete a remembered approval, or raise `UnknownCall`.

        Args:
            id: The `Grant`'s id.
            owner: The owner of its conversation, or `ANY_OWNER`.
        """
        grants.revoke_grant(self.store, id, owner)

    async def arevoke_grant(self, id: str, owner: Owner = None) -> None:
        """The async form of `revoke_grant`."""
        await run_blocking(partial(self.revoke_grant, id, owner))

    def history(self, owner: Owner = None, since: datetime | None = None) -> list[ToolResult]:
        """Return the results of the stored calls, oldest first. Pending calls are included.

        Args:
            owner: Whose calls, or `ANY_OWNER`.
            since: List only the calls that were made at this time or later.
        """
        return run_flow(queries.list_results(self._create_manager(), owner, since))

    async def ahistory(self, owner: Owner = None, since: datetime | None = None) -> list[ToolResult]:
        """The async form of `history`."""
        return await arun_flow(queries.list_results(self._create_manager(), owner, since))

    def unresumed(self, owner: Owner = None) -> list[Turn]:
        """Return the finished turns that nobody has resumed, oldest first. To take one, reload it with `turn`.

        Args:
            owner: Whose turns, or `ANY_OWNER`.
        """
        return run_flow(queries.list_unresumed_turns(self._create_manager(), owner))

    async def aunresumed(self, owner: Owner = None) -> list[Turn]:
        """The async form of `unresumed`."""
        return await arun_flow(queries.list_unresumed_turns(self._create_manager(), owner))

    def turn(self, id: str, owner: Owner = None, *, resume: bool = True, context: Any = None) -> Turn:
        """Reload a stored turn.

        Args:
            id: The turn's id.
            owner: Its owner, or `ANY_OWNER`.
            resume: As for `settle`.
            context: As for `settle`, for a suspended call that is resumed by this read.
        """
        return run_flow(self._create_manager().get_turn(id, owner, resume, context))

    async def aturn(self, id: str, owner: Owner = None, *, resume: bool = True, context: Any = None) -> Turn:
        """The async form of `turn`."""
        return await arun_flow(self._create_manager().get_turn(id, owner, resume, context))

    def cancel(self, turn_id: str, owner: Owner = None) -> Turn:
        """Cancel a turn's pending calls. A running call, or a job, continues to its result.

        Args:
            turn_id: The turn's id.
            owner: Its owner, or `ANY_OWNER`.
        """
        return run_flow(self._create_manager().cancel(turn_id, owner))

    async def acancel(self, turn_id: str, owner: Owner = None) -> Turn:
        """The async form of `cancel`."""
        return await arun_flow(self._create_manager().cancel(turn_id, owner))

    async def wait(
        self, turn_id: str, owner: Owner = None, *, timeout: float | None = None, context: Any = None
    ) -> Turn:
        """Return the turn once every call has its result, whichever process settles it.

        Args:
            turn_id: The turn's id.
            owner: Its owner, or `ANY_OWNER`.
            timeout: The seconds after which `TimeoutError` is raised.
            context: As for `turn`.
        """
        return await self._create_manager().wait(turn_id, owner, timeout, context)

    def unknown(self, owner: Owner = None) -> list[ToolResult]:
        """Return the stored calls whose outcome is unknown, for an operator to look into.

        Args:
            owner: Whose calls, or `ANY_OWNER`.
        """
        return run_flow(queries.list_unknown_results(self._create_manager(), owner))

    async def aunknown(self, owner: Owner = None) -> list[ToolResult]:
        """The async form of `unknown`."""
        return await arun_flow(queries.list_unknown_results(self._create_manager(), owner))

    def record_outcome(
        self, id: str, value: Any = None, *, error: str | None = None, owner: Owner = None, context: Any = None
    ) -> Turn:
        """Replace an "unknown" with what really happened.

        Args:
            id: The result's `stored_id`.
            value: What the tool would have returned.
            error: In place of a value, what to tell the model about a failure.
            owner: The turn's owner, or `ANY_OWNER`.
            context: As for `turn`.
        """
        return run_flow(self._create_manager().record_outcome(id, value, error, owner, context))

    async def arecord_outcome(
        self, id: str, value: Any = None, *, error: str | None = None, owner: Owner = None, context: Any = None
    ) -> Turn:
        """The async form of `record_outcome`."""
        return await arun_flow(self._create_manager().record_outcome(id, value, error, owner, context))

    def prune(self, older_than: float | timedelta = timedelta(days=30)) -> int:
        """Delete old turns, and return their number. A turn with an unknown outcome is kept.

        Args:
            older_than: How long ago a turn must have finished or expired.
        """
        return run_flow(self._create_manager().prune(older_than))

    async def aprune(self, older_than: float | timedelta = timedelta(days=30)) -> int:
        """The async form of `prune`."""
        return await arun_flow(self._create_manager().prune(older_than))

    def _create_manager(self) -> PendingCallManager:
        return PendingCallManager(self._get_repository(), self.dispatcher, self.runner.concurrency)

    def _settle_from_bus(self, request: Settlement) -> object:
        settle = self.asettle if get_running_loop() else self.settle
        return settle(
            request.id, request.decision, owner=request.owner, by=request.by, context=request.context, resume=False
        )


def _unwrap_result(result: ToolResult) -> Any:
    """Return the function's value, or raise its exception. A value that could not be stored is still returned."""
    if result.status == "pending":
        raise CallPending(f"Tool {result.name!r} has suspended. Settle the error's result.pending.", result)
    if result.error is not None and result.value is None:
        raise result.error
    return result.value
