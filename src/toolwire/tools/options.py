"""Tool options and their validation."""

from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from typing import TYPE_CHECKING, Any, Concatenate, TypedDict, get_args

from toolwire.calls import PendingCall, Resumption, SuspensionPolicy, ToolKind
from toolwire.errors import DefinitionError
from toolwire.limits import Limits

if TYPE_CHECKING:
    from toolwire.dispatch.middleware import Execution
    from toolwire.tools.context import Context

type Hook[T] = Callable[Concatenate[T, ...], Any]
"""A sync or async function of a `T`, which may also have a parameter annotated with `Context`."""

type ToolFunction = Hook[Any] | Callable[..., Any]
"""Any callable. The first member gives a lambda's parameter a type."""


class ToolOptions(TypedDict, total=False):
    """The keyword arguments shared by `Tool`, `register` and the `tool` decorators."""

    name: str | None
    """Defaults to the function's name."""
    description: str | None
    """The description sent to the model. Defaults to the function's docstring."""
    label: str | None
    """The display name for a UI. Defaults to `name`."""
    tags: Iterable[str]
    """Keywords for search and for `subset`."""
    examples: Iterable[Mapping[str, Any]]
    """Example inputs for the model. Each must be valid."""
    defer_loading: bool | None
    """Whether the model discovers the tool only through search. None uses the registry's setting."""
    annotations: Mapping[str, Any] | None
    """MCP tool annotations, such as `{"readOnlyHint": True}`."""
    provider_options: Mapping[str, Mapping[str, Any]] | None
    """Extra fields for the tool's declaration, by provider."""

    bound_arguments: Mapping[str, Callable[[Context], object] | object] | None
    """Arguments that the model never sees, each a value or a function of the `Context`. "a.b" names a nested field."""
    instance_factory: Callable[[Context], object] | None
    """For an unbound method: receives the `Context`, and returns the instance or a context manager for it."""
    guard: Hook[Execution] | None
    """Receives an `Execution`, and raises `ToolError` to reject the call before approval, storage or execution."""
    timeout: float | timedelta | None
    """The maximum execution time of the function."""
    sequential: bool
    """Whether a call runs exclusively, after the preceding calls of its turn."""
    inline: bool
    """Whether async dispatch runs a sync function on the event loop's thread."""

    output_schema: Any
    """The result's JSON Schema or type. Answers to a client or interactive tool are validated against it."""
    get_result_schema: Callable[[], dict[str, Any] | None] | None
    """Returns the JSON Schema of the result after `format_result`, for code mode. It is not validated or exported."""
    format_result: Callable[[Any], Any] | None
    """Converts the return value to the value that is sent to the model."""
    max_result_size: int | None
    """The maximum size of the result text, in characters. Overrides the registry's limit."""

    when: Hook[Any] | None
    """Receives the validated input, and returns False if the call needs no approval."""
    approver: Callable[[PendingCall, Any], object] | None
    """Receives the pending call and the deciding user, and returns True to authorize the approval. May be async."""
    approval_description: str | Callable[[Any], str] | None
    """The text of the approval request, or a function that computes it from the validated input."""
    editable: bool
    """Whether the approver may edit the arguments."""
    rememberable: bool
    """Whether a web page, an MCP client or the command line may ask to remember an approval."""
    origin: str | None
    """Where the tool sends its calls, such as a server, method and path. An approval is valid only for this origin."""
    check_answer: Callable[[dict[str, Any], Any], object] | None
    """Receives the arguments and the front end's answer, and returns False or raises `ValueError` to reject it."""
    expires_in: float | timedelta | None
    """The time after which a pending call expires. Overrides the registry's setting."""

    suspendable: bool | SuspensionPolicy
    """Whether the function may return a `Suspension`. Its calls are then stored before they run."""
    on_resume: Hook[Resumption] | None
    """Receives a `Resumption` once a suspension has its answer, and returns the result or another suspension."""

    limits: Limits
    """The limits for a tool that is created outside a registry."""


class ToolChanges(ToolOptions, total=False):
    """The keyword arguments of `Tool.replace`, which are those of `Tool`."""

    input_schema: Any
    execute: ToolFunction | None
    kind: ToolKind
    needs_approval: bool


_OPTION_NAMES = ToolChanges.__optional_keys__
_KINDS_BY_OPTION = {
    "approval_description": ("approval",),
    "when": ("approval",),
    "approver": ("approval",),
    "editable": ("approval",),
    "check_answer": ("client", "interactive"),
    "rememberable": ("approval",),
    "suspendable": ("server", "approval"),
    "on_resume": ("server", "approval"),
    "instance_factory": ("server", "approval"),
}
_SYNC_CALLBACK_PARAMETERS = {
    "check_answer": "(arguments, answer)",
    "format_result": "(value)",
}


def check_options(options: Mapping[str, Any]) -> None:
    """Raise `DefinitionError` if an option is unknown, has the wrong type or does not apply to the tool's kind."""
    kind = options["kind"]
    if kind not in get_args(ToolKind):
        raise DefinitionError(f"kind must be {' or '.join(map(repr, get_args(ToolKind)))}, got {kind!r}")
    for option, value in options.items():
        if option not in _OPTION_NAMES:
            raise DefinitionError(f"unknown option {option!r}")
        if value is None:
            continue
        kinds = _KINDS_BY_OPTION.get(option)
        if kinds and kind not in kinds and value is not False:
            raise DefinitionError(f"{option}= applies only to {' and '.join(kinds)} tools, got kind={kind!r}")
        _check_value(option, value)
    can_wait = kind != "server" or options.get("suspendable") or options.get("on_resume")
    if options.get("expires_in") is not None and not can_wait:
        raise DefinitionError("expires_in= applies only to tools that can wait, got kind='server' without suspendable=")
    if options.get("inline") and options.get("timeout"):
        raise DefinitionError("timeout= cannot be combined with inline=True, since an inline call is uninterruptible")


def _check_value(option: str, value: Any) -> None:
    is_sync_function = callable(value) and not iscoroutinefunction(value)
    if option in ("description", "label", "origin") and not isinstance(value, str):
        raise DefinitionError(f"{option} must be str, got {type(value).__name__}")
    if option == "approval_description" and not (isinstance(value, str) or is_sync_function):
        raise DefinitionError(f"{option} must be str or a sync function of the input, got {type(value).__name__}")
    if option in _SYNC_CALLBACK_PARAMETERS and not is_sync_function:
        raise DefinitionError(f"{option} must be a sync function of {_SYNC_CALLBACK_PARAMETERS[option]}")
    if option == "approver" and not callable(value):
        raise DefinitionError("approver must be a function of (call, by)")
    if option == "bound_arguments" and not (isinstance(value, Mapping) and all(type(name) is str for name in value)):
        raise DefinitionError('bound_arguments must be a mapping such as {"tenant": value_or_function}')
    if option == "instance_factory" and (isgeneratorfunction(value) or isasyncgenfunction(value)):
        raise DefinitionError(
            "instance_factory is a generator: decorate it with @contextmanager or @asynccontextmanager"
        )
    if option == "max_result_size":
        check_positive_int(value, option)
    if option == "provider_options" and not _is_mapping_of_mappings(value):
        raise DefinitionError('provider_options must be a mapping such as {"anthropic": {"field": value}}')


def _is_mapping_of_mappings(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(inner, Mapping) for inner in value.values())


def check_positive_int(value: object, option: str) -> None:
    if type(value) is not int or value < 1:
        raise DefinitionError(f"{option} must be a positive int, got {value!r}")


def parse_duration(duration: float | timedelta | None, option: str) -> float | None:
    return None if duration is None else parse_required_duration(duration, option)


def parse_required_duration(duration: float | timedelta, option: str) -> float:
    """Return `duration` in seconds. Raises `DefinitionError`, naming `option`, unless it is positive."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not (isinstance(value, int | float) and 0 < value < 1e10):
        raise DefinitionError(f"{option} must be a positive number of seconds or a timedelta, got {duration!r}")
    return value


def normalize_tags(tags: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return the unique `tags` in order. A single string is one tag."""
    if tags is None:
        return ()
    if isinstance(tags, str):
        return (tags,)
    tag_list = list(tags) if isinstance(tags, Iterable) else [tags]
    if not all(isinstance(tag, str) for tag in tag_list):
        raise DefinitionError(f"tags must be str or an iterable of str, got {tags!r}")
    if isinstance(tags, set | frozenset):  # Set order varies by process, and exports must be deterministic.
        tag_list.sort()
    return tuple(dict.fromkeys(tag_list))
