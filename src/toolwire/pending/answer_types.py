"""An `answer_type` as JSON data, so that another process can convert the answer to it.

Classes are stored by name, and are looked up only among those already loaded. Nothing is imported or unpickled.
"""

import sys
from contextlib import suppress
from functools import reduce
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, TypeAliasType, Union, get_args, get_origin
from weakref import WeakValueDictionary

_local_classes: WeakValueDictionary[str, type] = WeakValueDictionary({"builtins:NoneType": NoneType})
"""The classes that this process has described, since one that is defined in a function has no importable name."""


def describe_type(annotation: Any) -> Any:
    """Return a class's name, `[origin, *arguments]` for a generic type, or None if JSON data needs no conversion."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if isinstance(annotation, TypeAliasType):
        return describe_type(annotation.__value__)
    if origin is Annotated:
        return describe_type(arguments[0])
    if isinstance(origin, type):
        return ["|" if isinstance(annotation, UnionType) else describe_type(origin), *map(describe_type, arguments)]
    if not isinstance(annotation, type):
        return "..." if annotation is ... else None
    name = f"{annotation.__module__}:{annotation.__qualname__}"
    _local_classes[name] = annotation
    return name


def resolve_type(description: Any) -> Any:
    """Reverse `describe_type`. A class that this process does not have becomes `Any`."""
    if isinstance(description, list):
        arguments = tuple(map(resolve_type, description[1:]))
        if description[0] == "|":
            return Union[arguments]  # noqa: UP007
        origin = resolve_type(description[0])
        return Any if origin is Any else GenericAlias(origin, arguments)
    if description in (None, "..."):
        return Any if description is None else ...
    module_name, _, path = description.partition(":")
    # The module that was `__main__` for the asking process is an ordinary import for others, and the reverse.
    for name in (module_name, "__main__"):
        with suppress(KeyError, AttributeError):
            found = _local_classes.get(description) or reduce(getattr, path.split("."), sys.modules[name])
            if isinstance(found, type):
                return found
    return Any
