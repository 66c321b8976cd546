"""The provider-independent, immutable definition of a tool."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Unpack

from toolwire._utils.json import to_json_data
from toolwire._utils.text import replace_surrogates
from toolwire.calls import PendingCall, SuspensionPolicy, ToolDisplay, ToolKind
from toolwire.errors import DefinitionError, InvalidArguments
from toolwire.limits import DEFAULT_LIMITS
from toolwire.tools.input_adapter import InputAdapter
from toolwire.tools.options import ToolChanges, ToolFunction, ToolOptions, check_options, normalize_tags, parse_duration
from toolwire.tools.signature import FunctionAdapter, Signature, get_callable_name
lazy from toolwire.tools.bound_input import BoundInput
lazy from toolwire.tools.docstrings import parse_docstring
lazy from toolwire.tools.input_sources import create_input_adapter
lazy from toolwire.tools.signature_input import SignatureInput

_ANY_OBJECT_SCHEMA = {"type": "object", "additionalProperties": True}
_CLIENT_KINDS = ("client", "interactive")
_VERBATIM_OPTIONS = (
    *("name", "kind", "defer_loading", "execute", "guard", "format_result", "max_result_size"),
    *("when", "approver", "approval_description", "check_answer", "origin", "on_resume", "get_result_schema"),
    "instance_factory",
)


@dataclass(frozen=True, init=False, eq=False, repr=False, slots=True, weakref_slot=True)
class Tool:
    """A tool that can be exported to any provider. Use `replace` to create a modified copy.

    Args:
        input_schema: A JSON Schema dict, a type or a `Validator`. `execute` then receives the validated input as its
            only argument. By default, the schema is derived from the signature of `execute`.
        execute: The function to run.
        kind: "server", "approval", "client" or "interactive".
        needs_approval: Equivalent to `kind="approval"`.
        **options: See `ToolOptions`. Each is also an attribute.
    """

    name: str
    description: str
    kind: ToolKind
    display: ToolDisplay
    tags: tuple[str, ...]
    examples: tuple[Mapping[str, Any], ...]
    defer_loading: bool | None
    annotations: Mapping[str, Any] | None
    provider_options: Mapping[str, Mapping[str, Any]]

    execute: Callable[..., Any] | None
    bound_arguments: Mapping[str, Any]
    instance_factory: Callable[..., Any] | None
    guard: Callable[..., Any] | None
    timeout: float | None
    sequential: bool
    inline: bool
    get_result_schema: Callable[[], dict[str, Any] | None] | None
    format_result: Callable[[Any], Any] | None
    max_result_size: int | None

    when: Callable[..., Any] | None
    approver: Callable[[PendingCall, Any], object] | None
    approval_description: str | Callable[[Any], str] | None
    editable: bool
    check_answer: Callable[[dict[str, Any], Any], object] | None
    expires_in: float | None
    rememberable: bool
    origin: str | None
    on_resume: Callable[..., Any] | None
    suspension_policy: SuspensionPolicy | None
    """None unless the tool is `suspendable`."""

    input: InputAdapter
    output: InputAdapter | None
    signature: Signature | None
    function_adapter: FunctionAdapter | None
    """The adapter for `execute`. None if this process cannot execute the tool."""
    guard_adapter: FunctionAdapter | None
    when_adapter: FunctionAdapter | None
    resume_adapter: FunctionAdapter | None
    needs_check: bool
    """Whether `Dispatcher.check_call` has work to do, even in a registry that has no guards."""
    _options: Mapping[str, Any]
    """The constructor arguments, for `replace`."""

    def __init__(
        self,
        *,
        input_schema: Any = None,
        execute: ToolFunction | None = None,
        kind: ToolKind = "server",
        needs_approval: bool = False,
        **options: Unpack[ToolOptions],
    ) -> None:
        name = _resolve_name(options.get("name"), execute)
        if needs_approval:
            if kind not in ("server", "approval"):
                raise DefinitionError(f"Tool {name!r}: kind must be 'approval' with needs_approval=True, got {kind!r}")
            kind = "approval"
        arguments = {**options, "name": name, "kind": kind, "input_schema": input_schema, "execute": execute}
        try:
            check_options(arguments)
            fields = _compute_fields(arguments)
        except DefinitionError as error:
            raise DefinitionError(f"Tool {name!r}: {error}") from error.__cause__
        for field, value in fields.items():
            object.__setattr__(self, field, value)

    def __repr__(self) -> str:
        return f"Tool(name={self.name!r}, kind={self.kind!r})"

    @property
    def needs_approval(self) -> bool:
        return self.kind == "approval"

    @property
    def suspendable(self) -> bool:
        return self.suspension_policy is not None

    @property
    def input_schema(self) -> dict[str, Any]:
        """A copy of the JSON Schema that calls are validated against."""
        schema: dict[str, Any] = to_json_data(self.input.schema.json)
        return schema

    @property
    def output_schema(self) -> dict[str, Any] | None:
        """A copy of the JSON Schema of the result, if the tool has one."""
        if self.output is None:
            return None
        schema: dict[str, Any] = to_json_data(self.output.schema.json)
        return schema

    @property
    def has_explicit_output(self) -> bool:
        """Whether `output_schema=` was passed, as opposed to derived from a return annotation."""
        return self._options.get("output_schema") is not None

    def replace(self, **changes: Unpack[ToolChanges]) -> Tool:
        """Return a copy with `changes` applied.

        Args:
            **changes: Any of the constructor's arguments.
        """
        arguments: dict[str, Any] = {**self._options, **changes}
        return Tool(**arguments)

    def __replace__(self, **changes: Unpack[ToolChanges]) -> Tool:
        return self.replace(**changes)


def _resolve_name(name: Any, execute: Any) -> str:
    if execute is not None and not callable(execute):
        raise DefinitionError(f"Tool {name or execute!r}: expected a function. Pass a name as name=.")
    if name is None and execute is not None:
        name = get_callable_name(execute)
    if not isinstance(name, str) or not name.strip():
        raise DefinitionError(f"A tool needs a name: pass a non-empty str as name=, got {name!r}.")
    return name


def _compute_fields(options: dict[str, Any]) -> dict[str, Any]:
    """Return the value of each `Tool` field for the constructor arguments `options`."""
    signature = None if options["execute"] is None else Signature(options["execute"])
    docstring = parse_docstring(signature.doc if signature else None)
    input_adapter = full_adapter = _create_input_adapter(options, signature, docstring.parameters)
    if options["kind"] in _CLIENT_KINDS:  # The client runs the displayed arguments.
        input_adapter = copy(full_adapter)
        input_adapter.masks_passwords = False
    if bound_arguments := frozendict(options.get("bound_arguments") or {}):
        input_adapter = BoundInput(input_adapter, bound_arguments)

    description = options.get("description")
    if description is None:
        description = docstring.description or input_adapter.schema.json.get("description", "")
    # A lone surrogate, as in a spec with a truncated emoji, would make the export of every tool fail.
    description = replace_surrogates(description)

    # These are copied, so that `replace` never reads an object that the user has since mutated or exhausted.
    copied_options = {
        "bound_arguments": bound_arguments,
        "tags": normalize_tags(options.get("tags")),
        "examples": _validate_examples(options.get("examples") or (), input_adapter),
        "annotations": _to_frozen_json(options.get("annotations"), "annotations"),
        "provider_options": _to_frozen_json(options.get("provider_options") or {}, "provider_options"),
    }
    output_adapter = _create_output_adapter(options, signature)
    adapters = {"input_schema": full_adapter, "output_schema": output_adapter}
    explicit_adapters = {name: adapter for name, adapter in adapters.items() if options.get(name) is not None}
    function_adapter = _add_instance_factory(_create_function_adapter(options, signature), options)
    suspension_policy = _get_suspension_policy(options)
    has_check = bound_arguments or suspension_policy or options.get("guard") is not None

    return {
        **copied_options,
        **{name: options.get(name) for name in _VERBATIM_OPTIONS},
        **{name: bool(options.get(name)) for name in ("sequential", "inline", "editable", "rememberable")},
        **{name: parse_duration(options.get(name), name) for name in ("timeout", "expires_in")},
        "description": description,
        "display": _create_display(options, description),
        "input": input_adapter,
        "output": output_adapter,
        "signature": signature,
        "function_adapter": function_adapter,
        "guard_adapter": _create_hook_adapter(options.get("guard")),
        "when_adapter": _create_hook_adapter(options.get("when")),
        "resume_adapter": _add_instance_factory(_create_hook_adapter(options.get("on_resume")), options),
        "suspension_policy": suspension_policy,
        "needs_check": bool(has_check) or options["kind"] != "server" or function_adapter is None,
        "_options": frozendict(options | copied_options | explicit_adapters),
    }


def _create_input_adapter(
    options: dict[str, Any], signature: Signature | None, descriptions: dict[str, str]
) -> InputAdapter:
    limits = options.get("limits", DEFAULT_LIMITS)
    if options["input_schema"] is not None:
        return create_input_adapter(options["input_schema"], limits)
    if signature is not None:
        return SignatureInput(signature, descriptions, limits)
    return create_input_adapter(_ANY_OBJECT_SCHEMA, limits)


def _create_output_adapter(options: dict[str, Any], signature: Signature | None) -> InputAdapter | None:
    source = options.get("output_schema")
    if source is None and signature is not None and options["kind"] in _CLIENT_KINDS:
        return_type = signature.get_annotation("return")
        if return_type is not Any and return_type is not object:
            source = return_type
    if source is None:
        return None
    try:
        return create_input_adapter(source, options.get("limits", DEFAULT_LIMITS), arguments=False)
    except DefinitionError as error:
        raise DefinitionError(f"output schema: {error}") from error.__cause__


def _create_display(options: dict[str, Any], description: str) -> ToolDisplay:
    label = options.get("label") or options["name"]
    if options["kind"] != "approval":
        return ToolDisplay(label)
    text = options.get("approval_description")
    return ToolDisplay(label, text if text and not callable(text) else description)


def _create_function_adapter(options: dict[str, Any], signature: Signature | None) -> FunctionAdapter | None:
    has_factory = options.get("instance_factory") is not None
    if has_factory and not (signature and signature.is_unbound_method):
        raise DefinitionError("instance_factory= applies only to an unbound method, as in register(Service.method)")
    if signature is None or (signature.is_unbound_method and not has_factory) or options["kind"] in _CLIENT_KINDS:
        return None
    return signature.create_keyword_adapter() if options["input_schema"] is None else signature.create_unary_adapter()


def _add_instance_factory(adapter: FunctionAdapter | None, options: dict[str, Any]) -> FunctionAdapter | None:
    """Return `adapter` with the factory's need for a context, so that a call waits for a process that has one."""
    if adapter is None or options.get("instance_factory") is None:
        return adapter
    factory = Signature(options["instance_factory"]).create_context_adapter()
    needs_context = adapter.needs_context or factory.needs_context
    return replace(adapter, needs_context=needs_context, reads_context=adapter.reads_context or factory.reads_context)


def _get_suspension_policy(options: dict[str, Any]) -> SuspensionPolicy | None:
    suspendable = options.get("suspendable")
    if isinstance(suspendable, SuspensionPolicy):
        return suspendable
    return SuspensionPolicy() if suspendable or options.get("on_resume") else None


def _create_hook_adapter(function: Callable[..., Any] | None) -> FunctionAdapter | None:
    return None if function is None else Signature(function).create_unary_adapter()


def _validate_examples(examples: Any, adapter: InputAdapter) -> Any:
    """Return a frozen copy of `examples`, or raise `DefinitionError` if one is invalid."""
    frozen_examples = _to_frozen_json([examples] if isinstance(examples, Mapping) else list(examples), "examples")
    for index, example in enumerate(frozen_examples):
        if problems := adapter.schema.find_problems(to_json_data(example)):
            raise DefinitionError(f"examples[{index}] is not valid: {InvalidArguments(problems)}")
    return frozen_examples


def _to_frozen_json(value: Any, option: str) -> Any:
    try:
        return _freeze_json(to_json_data(value))
    except ValueError as error:
        raise DefinitionError(f"{option} must be JSON serializable ({error})") from error


def _freeze_json(data: Any) -> Any:
    if isinstance(data, dict):
        return frozendict({key: _freeze_json(value) for key, value in data.items()})
    return tuple(map(_freeze_json, data)) if isinstance(data, list) else data
