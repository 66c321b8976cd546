"""Introspection of a callable: its name, docstring, input parameters and `Context` parameter."""

import inspect
import re
import sys
from annotationlib import Format, ForwardRef, call_evaluate_function
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from inspect import Parameter
from operator import or_
from types import FrameType, NoneType, SimpleNamespace
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

from toolwire.calls import Suspension
from toolwire.errors import DefinitionError
from toolwire.tools.context import Context
lazy from toolwire.tools.docstrings import get_own_docstring

type Invoke = Callable[[Any, Context[Any] | None], Any]

_CONTEXT_ANNOTATION = re.compile(r"""['"]?(?:Optional\[)?(?:toolwire\.)?Context\b(?P<subscript>\[)?""")
_NOT_A_CONTEXT = sentinel("_NOT_A_CONTEXT")
_NULLABLE_TYPES = (Any, object, NoneType, None)
_VARIADIC_KINDS = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class FunctionAdapter:
    """A user's function behind a uniform calling convention."""

    invoke: Invoke
    """Calls the function with a validated input, and with the context if `takes_context` is true."""
    is_async: bool
    takes_context: bool
    needs_context: bool
    """Whether the function declares a `Context[T]` whose `T` does not allow None."""
    reads_context: bool
    """False for `Context[None]`, which is only for features such as progress and cancellation."""
    function: Callable[..., Any]


class Signature:
    """The signature of a function, a method, a partial or a callable object."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise DefinitionError(f"expected a function, got {type(function).__name__}")
        self.function = function
        try:
            self._signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
        except ValueError:  # Some builtins have no signature.
            self._signature = inspect.signature(lambda *arguments: None)

        target, self.bound_names = unwrap_callable(function)
        self.doc = _get_docstring(target)
        self._target = inspect.unwrap(_get_called_function(target))

        declared = self._signature.parameters
        self.parameters = {name: parameter for name, parameter in declared.items() if name not in self.bound_names}
        first = next(iter(self.parameters), "")
        self.is_unbound_method = first in ("self", "cls") and _is_in_class_body(function)
        if self.is_unbound_method:
            del self.parameters[first]

        self._annotations: dict[str, Any] = {}
        self._context_names: list[str] = []
        self._needs_context = False
        self._reads_context = False
        for name in list(self.parameters):
            self._extract_context_parameter(name)

    def get_annotation(self, name: str) -> Any:
        """Resolve the annotation of parameter `name`, or "return". Unused annotations are never resolved."""
        if name in self._annotations:
            return self._annotations[name]
        if name == "return":
            location, raw_annotation = "the return type", self._signature.return_annotation
        else:
            location, raw_annotation = f"parameter {name!r}", self.parameters[name].annotation
        try:
            annotation = self._resolve(raw_annotation)
        except Exception as error:
            text = getattr(raw_annotation, "__forward_arg__", raw_annotation)
            raise DefinitionError(f"{location}: cannot resolve the annotation {text!r} ({error})") from None
        if name == "return" and Suspension in (members := _list_union_members(annotation)):
            # A suspension is not a result, so it is no part of the output schema.
            annotation = reduce(or_, [member for member in members if member is not Suspension] or [Any])
        self._annotations[name] = annotation
        return annotation

    def create_keyword_adapter(self) -> FunctionAdapter:
        """Return an adapter that unpacks the validated dict into the function's parameters."""
        function = self.function
        context_names = self._context_names
        is_positional = _requires_positional_arguments(function)
        last_kind = Parameter.POSITIONAL_OR_KEYWORD if is_positional else Parameter.POSITIONAL_ONLY
        is_unbound = self.is_unbound_method
        declared = list(self._signature.parameters.values())[is_unbound:]
        positional = [parameter for parameter in declared if parameter.kind <= last_kind]
        if not positional and not context_names and not is_unbound:
            return self._create_adapter(lambda arguments, _: function(**arguments))

        def invoke_function(arguments: dict[str, Any], context: Context[Any] | None) -> Any:
            keywords = arguments | dict.fromkeys(context_names, context)
            positional_values = [keywords.pop(parameter.name, parameter.default) for parameter in positional]
            return (_bind_method(function, context) if is_unbound else function)(*positional_values, **keywords)

        return self._create_adapter(invoke_function)

    def create_unary_adapter(self) -> FunctionAdapter:
        """Return an adapter that passes the validated input as the function's only argument."""
        function = self.function
        context_names = self._context_names
        parameters = list(self.parameters.values())
        if not parameters or any(_is_required(parameter) for parameter in parameters[1:]):
            raise DefinitionError(
                f"{get_callable_name(function) or 'the function'}({', '.join(self.parameters)}) must accept the "
                "validated input as its one argument, and may also accept a parameter annotated with Context"
            )
        first = parameters[0]
        if first.kind is Parameter.VAR_KEYWORD:
            raise DefinitionError("the validated input is passed as one argument, which **kwargs cannot receive")
        if first.kind is Parameter.VAR_POSITIONAL:
            return self._create_adapter(lambda value, context: function(value, **dict.fromkeys(context_names, context)))
        if not context_names and not self.is_unbound_method and first.kind is not Parameter.KEYWORD_ONLY:
            return self._create_adapter(lambda value, _: function(value))
        invoke_with_keywords = self.create_keyword_adapter().invoke
        return self._create_adapter(lambda value, context: invoke_with_keywords({first.name: value}, context))

    def create_context_adapter(self) -> FunctionAdapter:
        """Return an adapter that passes the `Context` as the function's only argument, whatever its annotation."""
        function = self.function
        try:
            self._signature.bind(None)
        except TypeError:
            name = get_callable_name(function) or "the function"
            raise DefinitionError(f"{name} must accept a Context as its one argument") from None
        reads_context = self._reads_context or not self._context_names
        return replace(self._create_adapter(lambda _, context: function(context)), reads_context=reads_context)

    def _create_adapter(self, invoke: Invoke) -> FunctionAdapter:
        is_async = _is_async(self.function)
        takes_context = bool(self._context_names)
        return FunctionAdapter(invoke, is_async, takes_context, self._needs_context, self._reads_context, self.function)

    def _resolve(self, raw_annotation: Any) -> Any:
        if raw_annotation is Parameter.empty:
            return Any
        if type(raw_annotation) is type:
            return raw_annotation
        holder = SimpleNamespace(__annotations__={"annotation": raw_annotation})
        module_globals = getattr(self._target, "__globals__", {})
        try:
            hints = get_type_hints(holder, module_globals, include_extras=True)
        except NameError:
            hints = get_type_hints(holder, module_globals, _get_enclosing_locals(self._target), include_extras=True)
        return hints["annotation"]

    def _extract_context_parameter(self, name: str) -> None:
        """If parameter `name` is annotated with `Context`, move it from `parameters` to `_context_names`."""
        try:
            annotation = self.get_annotation(name)
        except DefinitionError:  # The application's type is often imported only for type checkers.
            annotation = self.parameters[name].annotation
        for value_type in map(_get_context_value_type, _list_union_members(annotation)):
            if value_type is not _NOT_A_CONTEXT:
                self._needs_context = not any(member in _NULLABLE_TYPES for member in _list_union_members(value_type))
                self._reads_context = value_type not in (None, NoneType)
                self._context_names.append(name)
                del self.parameters[name]
                return


def _bind_method(function: Callable[..., Any], context: Context[Any] | None) -> Any:
    """Return `function` bound to the call's instance, or the override of it in that instance's class."""
    assert context is not None
    instance, name = context._instance, get_callable_name(function) or ""
    if any(vars(cls).get(name) is function for cls in type(instance).__mro__):
        return getattr(instance, name)
    return partial(function, instance)


def _get_context_value_type(annotation: Any) -> Any:
    """Return the `T` of `Context[T]`, which may be unresolved, or `_NOT_A_CONTEXT` for any other annotation."""
    if annotation is Context:
        return Any
    if get_origin(annotation) is Context:
        return get_args(annotation)[0]
    text = annotation.__forward_arg__ if isinstance(annotation, ForwardRef) else annotation
    match = _CONTEXT_ANNOTATION.match(text) if isinstance(text, str) else None
    if match is None:
        return _NOT_A_CONTEXT
    return text if match["subscript"] else Any


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind not in _VARIADIC_KINDS


def unwrap_callable(function: Callable[..., Any]) -> tuple[Any, set[str]]:
    """Return the callable inside any partials and decorators, and the keyword names that the partials bind."""
    bound_names: set[str] = set()
    target: Any = function
    while True:
        if isinstance(target, partial):
            bound_names.update(target.keywords)
            target = target.func
        elif hasattr(target, "__wrapped__"):
            target = target.__wrapped__
        else:
            return target, bound_names


def _get_called_function(target: Any) -> Any:
    """Return a class's `__init__`, a callable object's `__call__`, or a function itself."""
    if inspect.isroutine(target):
        return target
    if inspect.isclass(target):
        return target.__init__
    return type(target).__call__


def _get_docstring(target: Any) -> str | None:
    """Return the docstring of `target`, ignoring any that a library generated."""
    if inspect.isroutine(target):
        return inspect.getdoc(target)
    method = _get_called_function(target)
    is_from_library = hasattr(target, "__pydantic_fields__") or hasattr(target, "__attrs_attrs__")
    has_library_constructor = inspect.isclass(target) and is_from_library
    if inspect.isfunction(method) and method.__doc__ and not has_library_constructor:
        return method.__doc__
    return get_own_docstring(target)


def get_callable_name(function: Callable[..., Any]) -> str | None:
    """Return a callable's name, or None for a lambda."""
    target, _ = unwrap_callable(function)
    name: str = getattr(function, "__name__", None) or getattr(target, "__name__", type(target).__name__)
    return None if name == "<lambda>" else name


def _is_async(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    candidates = (function, type(function).__call__)
    return any(map(inspect.iscoroutinefunction, candidates)) or any(map(inspect.isasyncgenfunction, candidates))


def _requires_positional_arguments(function: Any) -> bool:
    """Return whether a decorator of `function` forwards only `*args`, or is `singledispatch`."""
    while hasattr(function, "__wrapped__"):
        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        takes_only_args = flags & inspect.CO_VARARGS and not flags & inspect.CO_VARKEYWORDS
        if takes_only_args or hasattr(function, "dispatch"):
            return True
        function = function.__wrapped__
    return False


def _is_in_class_body(function: Any) -> bool:
    scope = getattr(function, "__qualname__", "").rpartition(".")[0]
    return bool(scope) and not scope.endswith("<locals>") and not inspect.ismethod(function)


def _list_union_members(annotation: Any) -> list[Any]:
    """Return the members of a union, unwrapping type aliases and `Annotated`."""
    origin = get_origin(annotation)
    if isinstance(annotation, TypeAliasType):
        return _list_union_members(call_evaluate_function(annotation.evaluate_value, Format.FORWARDREF))
    if origin is Annotated:
        return _list_union_members(get_args(annotation)[0])
    if origin is Union:
        return [member for argument in get_args(annotation) for member in _list_union_members(argument)]
    return [annotation]


def _get_enclosing_locals(function: Any) -> dict[str, Any]:
    """Return the locals of the active frames that enclose `function`, to resolve its postponed annotations."""
    code = getattr(function, "__code__", None)
    names = {parameter.__name__: parameter for parameter in getattr(function, "__type_params__", ())}
    frame: FrameType | None = sys._getframe()
    while frame and code:
        if any(constant is code for constant in frame.f_code.co_consts):
            names = {**frame.f_locals, **names}
            code = frame.f_code
        frame = frame.f_back
    return names
