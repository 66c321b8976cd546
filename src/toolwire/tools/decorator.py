"""Create a tool from a function, with the `tools.tool` decorators or `register`."""

from collections.abc import Callable
from contextlib import suppress
from inspect import ismethod
from typing import Any, Unpack, overload

from toolwire.calls import ToolKind
from toolwire.limits import Limits
from toolwire.tools.options import ToolFunction, ToolOptions
from toolwire.tools.signature import unwrap_callable
from toolwire.tools.tool import Tool

type AnyFunction = Callable[..., Any]

_OPTIONS_ATTRIBUTE = "__toolwire_options__"


def make_tool(source: Tool | AnyFunction, options: dict[str, Any], limits: Limits) -> Tool:
    """Return the tool that `register` adds for `source`. Options that are None are ignored."""
    changes = {option: value for option, value in options.items() if value is not None}
    if not isinstance(source, Tool):
        return Tool(**{"limits": limits, **_get_decorator_options(source), **changes, "execute": source})
    return source.replace(**changes) if changes else source


def _get_decorator_options(function: AnyFunction) -> dict[str, Any]:
    """Return the options that `function` was decorated with, so that bound methods and partials inherit them."""
    target, _ = unwrap_callable(function)
    return dict(getattr(function, _OPTIONS_ATTRIBUTE, None) or getattr(target, _OPTIONS_ATTRIBUTE, {}))


class _Decorator:
    _defining_option = "execute"
    """The option that defines a complete tool, so that no function is decorated."""

    def __init__(self, register: Callable[..., Tool], limits: Limits, kind: ToolKind) -> None:
        self._register = register
        self._limits = limits
        self._kind = kind

    def _apply(self, function: Any = None, *, replace: bool, options: dict[str, Any]) -> Any:
        options = {**options, "kind": self._kind}
        if function is not None:
            return self._decorate(function, replace, options)
        if options.get("execute") is not None or options.get(self._defining_option) is not None:
            return self._define(options, replace)
        return lambda function: self._decorate(function, replace, options)

    def _decorate(self, function: Any, replace: bool, options: dict[str, Any]) -> Any:
        target = function.__func__ if isinstance(function, classmethod | staticmethod) else function
        previous_options = _get_decorator_options(target)
        previous_kind = previous_options.get("kind", "server")
        tool_options = options
        if ismethod(target):  # A bound method inherits the options from its class body.
            tool_options = previous_options | options
            if self._kind == "server":
                tool_options["kind"] = previous_kind
        self._define(tool_options | {"execute": target}, replace)
        if self._kind != "server" or previous_kind == "server":  # Never downgrade the recorded kind to server.
            with suppress(AttributeError, TypeError, ValueError):  # Methods and builtins have no writable attributes.
                setattr(target, _OPTIONS_ATTRIBUTE, options)
        return function

    def _define(self, options: dict[str, Any], replace: bool) -> Tool:
        return self._register(Tool(**{"limits": self._limits, **options}), replace=replace)


class ServerToolDecorator(_Decorator):
    """The decorator for server and approval tools."""

    @overload
    def __call__[F: AnyFunction](
        self, function: F, /, *, replace: bool = False, **options: Unpack[ToolOptions]
    ) -> F: ...
    @overload
    def __call__(
        self, *, execute: ToolFunction, input_schema: Any = None, replace: bool = False, **options: Unpack[ToolOptions]
    ) -> Tool: ...
    @overload
    def __call__[F: AnyFunction](
        self, *, input_schema: Any = None, replace: bool = False, **options: Unpack[ToolOptions]
    ) -> Callable[[F], F]: ...
    def __call__(self, *function: Any, replace: bool = False, **options: Any) -> Any:
        """Define and register a tool. A decorated function is returned unchanged.

        Args:
            function: The function to decorate. If `execute=` is passed instead, the `Tool` is returned.
            replace: Whether to replace a registered tool with the same name.
            **options: `input_schema`, and the `ToolOptions`.
        """
        return self._apply(*function, replace=replace, options=options)


class ClientToolDecorator(_Decorator):
    """The decorator for client and interactive tools."""

    _defining_option = "input_schema"

    @overload
    def __call__[F: AnyFunction](
        self, function: F, /, *, replace: bool = False, **options: Unpack[ToolOptions]
    ) -> F: ...
    @overload
    def __call__(self, *, input_schema: Any, replace: bool = False, **options: Unpack[ToolOptions]) -> Tool: ...
    @overload
    def __call__[F: AnyFunction](
        self, *, replace: bool = False, **options: Unpack[ToolOptions]
    ) -> Callable[[F], F]: ...
    def __call__(self, *function: Any, replace: bool = False, **options: Any) -> Any:
        """Define and register a tool that a front end answers.

        Args:
            function: The function whose signature defines the schemas. It is never called. If `input_schema=` is
                passed instead, the `Tool` is returned.
            replace: Whether to replace a registered tool with the same name.
            **options: The `ToolOptions`.
        """
        return self._apply(*function, replace=replace, options=options)


class ToolDecorator(ServerToolDecorator):
    """Defines and registers a tool in one step. Called directly, it creates a server tool."""

    def __init__(self, register: Callable[..., Tool], limits: Limits) -> None:
        super().__init__(register, limits, "server")
        self.server = ServerToolDecorator(register, limits, "server")
        self.approval = ServerToolDecorator(register, limits, "approval")
        self.client = ClientToolDecorator(register, limits, "client")
        self.interactive = ClientToolDecorator(register, limits, "interactive")
