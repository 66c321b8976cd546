"""The input adapter for a tool with `bound_arguments`, which the application supplies and the model never sees."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property, reduce
from operator import getitem
from typing import Any, Self

from toolwire._utils.fields import get_fields
from toolwire._utils.json import is_json_equal
from toolwire.errors import DefinitionError, InvalidArguments, Problem
from toolwire.schema import Schema
from toolwire.schema.flatten import CONDITIONAL, ORIGIN, Flattener
from toolwire.schema.keywords import HINTS, Json, build_any_of, dump_json, omit_keywords, select_keywords
from toolwire.schema.paths import format_path
from toolwire.schema.root import has_open_root
from toolwire.tools.input_adapter import InputAdapter
from toolwire.tools.input_serializer import contains_secret, serialize_input
from toolwire.tools.signature import Signature

type KeyPath = tuple[str, ...]

_MISSING = sentinel("_MISSING")


class BoundInput(InputAdapter):
    """`schema` lacks the bound arguments. Each call has its own copy, from `with_values`, whose `build` adds them."""

    validates_objects = True
    values: dict[KeyPath, Any] | None = None
    """None until `with_values`. Until then, `build` returns the model's arguments unconverted."""

    def __init__(self, inner: InputAdapter, bound_arguments: Mapping[str, Any]) -> None:
        self.inner = inner
        self.has_decimals, self.rejects_rounding = inner.has_decimals, inner.rejects_rounding
        schema = inner.schema
        self.sources = {_parse_path(schema.json, name, schema.flattener): v for name, v in bound_arguments.items()}
        """The value or the function of each bound argument."""
        self.functions = {
            path: Signature(source).create_context_adapter()
            for path, source in self.sources.items()
            if callable(source)
        }
        super().__init__(self._remove_from_schema(schema))

    @cached_property
    def marked_schema(self) -> Schema:
        return self._remove_from_schema(self.inner.marked_schema)

    @cached_property
    def public_names(self) -> frozenset[str] | None:
        return self.inner.public_names

    def with_values(self, values: Mapping[KeyPath, Any]) -> Self:
        """Return the adapter for one call. `values` has at least the value of each of `functions`."""
        adapter = copy(self)
        adapter.values = self.sources | dict(values)
        return adapter

    def build(self, value: Any) -> Any:
        if paths := [path for path in self.sources if get_member(value, path) is not _MISSING]:
            raise InvalidArguments([Problem(format_path(path), "unknown name; leave it out") for path in paths])
        if self.values is None:
            return value
        arguments = self.add_values(value, reveal=True)
        try:
            # The marked schema also rejects a bound argument's aliases in an open object.
            if problems := self.inner.marked_schema.find_problems(arguments):
                # Only a rule that involves a bound argument can fail here, and its message would quote the value.
                raise InvalidArguments([Problem(problem.path, "this value is not allowed") for problem in problems])
            return self.inner.build(arguments)
        except InvalidArguments as error:
            for name in map(format_path, self.sources):
                if any(f"{problem.path}.".startswith((f"{name}.", f"{name}[")) for problem in error.problems):
                    # The model cannot correct it, and the problem's message may quote a secret.
                    raise DefinitionError(f"The bound value of {name!r} is not valid for that argument.") from None
            problems = [Problem(problem.path, self.mask_secrets(problem.message)) for problem in error.problems]
            raise InvalidArguments(problems) from None

    def build_from_objects(self, value: Any) -> Any:
        arguments = serialize_input(value, reveal=True)
        if problems := self.schema.find_problems(arguments):
            raise InvalidArguments(problems)
        return self.build(arguments)

    def with_defaults(self, built: Any) -> Any:
        return self.inner.with_defaults(built)

    def to_schema_names(self, built: Any) -> Any:
        return self.inner.to_schema_names(built)

    def get_hook_input(self, built: Any) -> Any:
        """A secret stays wrapped, so that a hook which logs or displays its input does not reveal it."""
        hook_input = self.inner.get_hook_input(built)
        for path, _, secret in self._locate_secrets(built):
            hook_input = _replace_field(hook_input, path, secret)
        return hook_input

    def get_function_input(self, built: Any, hook_input: Any) -> Any:
        for path, value, secret in self._locate_secrets(built):
            if reduce(_get_field, path, hook_input) is secret:
                hook_input = _replace_field(hook_input, path, value)
        return self.inner.get_function_input(built, hook_input)

    def _locate_secrets(self, built: Any) -> Iterator[tuple[KeyPath, Any, Any]]:
        """Yield `(path, value, secret)` for each secret. `path` has the names in `built`, and not their aliases."""
        for schema_path, secret in self.secrets.items():
            path, value = [], built
            for key in schema_path:
                if isinstance(value, dict):
                    names = self.to_schema_names({name: name for name in value}) if value is built else {}
                else:
                    value_type: type = type(value)
                    names = {field.input_name: field.name for field in get_fields(value_type) or ()}
                path.append(names.get(key, key))
                value = _get_field(value, path[-1])
            if value is not _MISSING:
                yield tuple(path), value, secret

    @property
    def secrets(self) -> dict[KeyPath, Any]:
        return {path: value for path, value in (self.values or {}).items() if contains_secret(value)}

    def mask_secrets(self, text: str) -> str:
        for secret in self.secrets.values():
            if isinstance(revealed := serialize_input(secret, reveal=True), str):
                text = text.replace(revealed, serialize_input(secret))
        return text

    def add_values(self, arguments: Any, *, reveal: bool) -> Any:
        """Return the JSON `arguments` with the bound values. Secrets are masked unless `reveal` is true."""
        for path, value in (self.values or {}).items():
            arguments = set_member(arguments, path, serialize_input(value, reveal=reveal))
        return arguments

    def check_unchanged(self, edited: Any, displayed: Any) -> None:
        """Raise `InvalidArguments` unless `edited` omits each bound argument, or has it as it was `displayed`."""
        for path in self.sources:
            value = get_member(edited, path)
            if value is not _MISSING and not is_json_equal(value, get_member(displayed, path)):
                raise InvalidArguments([Problem(format_path(path), "the application sets it, so it cannot be edited")])

    def _remove_from_schema(self, schema: Schema) -> Schema:
        json, flattener = schema.json, schema.flattener
        for path in self.sources:
            json = _remove_property(json, path, flattener)
        json = {"type": "object"} | json | select_keywords(schema.json, {"$defs"})
        local_times = flattener.allows_local_times
        return Schema(json, limits=schema.limits, generated=schema.generated, allows_local_times=local_times)


def omit_bound_arguments(adapter: InputAdapter, arguments: Any) -> Any:
    return reduce(omit_member, adapter.sources, arguments) if isinstance(adapter, BoundInput) else arguments


def get_member(data: Any, path: KeyPath) -> Any:
    with suppress(LookupError, TypeError):
        return reduce(getitem, path, data)
    return _MISSING


def set_member(data: Any, path: KeyPath, value: Any) -> Any:
    """Return a copy of `data` with `value` at `path`. An omitted parent is created."""
    if not path:
        return value
    parent = data if isinstance(data, dict) else {}
    return parent | {path[0]: set_member(parent.get(path[0]), path[1:], value)}


def omit_member(data: Any, path: KeyPath) -> Any:
    if get_member(data, path) is _MISSING:
        return data
    return set_member(data, path[:-1], omit_keywords(get_member(data, path[:-1]), path[-1]))


def _get_field(container: Any, name: str) -> Any:
    return container.get(name, _MISSING) if isinstance(container, dict) else getattr(container, name, _MISSING)


def _replace_field(container: Any, path: KeyPath, value: Any) -> Any:
    """Return a copy of a dict or an instance, which may be frozen, with `value` at `path`. No validator runs."""
    if not path:
        return value
    value = _replace_field(_get_field(container, path[0]), path[1:], value)
    if isinstance(container, dict):
        return container | {path[0]: value}
    container = copy(container)
    object.__setattr__(container, path[0], value)
    return container


def _list_object_branches(node: Json, flattener: Flattener) -> list[Json]:
    return [branch for branch in flattener.get_branches(node) if branch.get("type", "object") == "object"]


def _parse_path(node: Json, name: str, flattener: Flattener) -> KeyPath:
    """Return the keys of `name`, in which a dot separates nested fields unless it is part of a property's name."""
    branches = _list_object_branches(node, flattener)
    parent, _, rest = name.partition(".")
    members = [branch.get("properties", {}) for branch in branches]
    if rest and all(parent in properties and name not in properties for properties in members):
        return parent, *_parse_path(build_any_of([properties[parent] for properties in members]), rest, flattener)
    if not branches or not all(name in branch.get("properties", ()) or has_open_root(branch) for branch in branches):
        raise DefinitionError(f"bound_arguments names {name!r}, which the input schema does not always have")
    return (name,)


def _remove_property(node: Json, path: KeyPath, flattener: Flattener) -> Json:
    """Return `node` without the property at `path`, and without any other keyword that refers to it."""
    name, branches = path[0], []
    for branch in _list_object_branches(node, flattener):
        properties, required = dict(branch.get("properties", {})), branch.get("required", [])
        if len(path) > 1:
            properties[name] = _remove_property(properties[name], path[1:], flattener)
        else:
            properties.pop(name, None)
            required = [other for other in required if other != name]
        rules = omit_keywords(branch, ORIGIN, CONDITIONAL, "minProperties", "properties", "required")
        members = {"type": "object", "properties": properties} | ({"required": required} if required else {})
        branches.append(members | _omit_references(rules, name))
    return build_any_of(branches) | _omit_references(select_keywords(node, HINTS), name)


def _omit_references(keywords: Json, name: str) -> Json:
    return {keyword: value for keyword, value in keywords.items() if dump_json(name) not in dump_json(value)}
