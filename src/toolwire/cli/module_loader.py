"""Load a registry or a context value from the user's Python code."""

import os
import sys
from contextlib import AbstractAsyncContextManager, AbstractContextManager, ExitStack, contextmanager
from importlib import import_module
from inspect import isasyncgen, isawaitable, isclass, isgenerator, isroutine
from operator import attrgetter
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

import toolwire
from toolwire import ToolRegistry
from toolwire.cli.terminal import UsageError, format_error
lazy from toolwire._utils.concurrency import run_awaitable


def load_registry(name: str) -> ToolRegistry:
    """Return the registry that `module:attribute` names, or the one that a module has."""
    value = _load_object(name)
    if isinstance(value, ModuleType):
        return _get_single_registry(value, name)
    if not isinstance(value, ToolRegistry):
        raise UsageError(f"{name} is a {type(value).__name__}, not a ToolRegistry.")
    return value


def load_context(name: str, resources: ExitStack) -> Any:
    """Return the value that `module:attribute` names. A function or a class is called for it.

    This happens before any call is decided, so a failing factory does not consume an approval.
    """
    if ":" not in name:
        raise UsageError(f"--context must be module:attribute, got {name!r}.")
    value = _load_object(name)
    if not (isroutine(value) or isclass(value)):
        return value
    try:
        return _enter_factory_result(value(), resources)
    except Exception as error:
        raise UsageError(f"--context {name} was called with no arguments, and failed: {format_error(error)}") from error


def _enter_factory_result(result: Any, resources: ExitStack) -> Any:
    """Await or enter a factory's `result`, and register its cleanup with `resources`."""
    if isawaitable(result):
        return run_awaitable(result)
    if isgenerator(result):
        return resources.enter_context(contextmanager(lambda: result)())
    if isinstance(result, AbstractContextManager):
        return resources.enter_context(result)
    if isasyncgen(result):
        resources.callback(lambda: run_awaitable(anext(result, None)))
        return run_awaitable(anext(result))
    if isinstance(result, AbstractAsyncContextManager):
        value = run_awaitable(result.__aenter__())
        resources.push(lambda *error: run_awaitable(result.__aexit__(*error)))
        return value
    return result


def _get_single_registry(module: ModuleType, name: str) -> ToolRegistry:
    registries = {attribute: registry for attribute, registry in _find_registries(module).items() if len(registry)}
    distinct = set(registries.values())
    if len(distinct) > 1:
        raise UsageError(f"{name} defines several registries. Name one, as in {name}:{min(registries)}.")
    if distinct:
        return distinct.pop()
    if not len(toolwire.registry):
        raise UsageError(f"{name} defines no tools.")
    return toolwire.registry


def _find_registries(module: ModuleType) -> dict[str, ToolRegistry]:
    return {attribute: value for attribute, value in vars(module).items() if isinstance(value, ToolRegistry)}


def _load_object(name: str) -> Any:
    # A Windows path contains a colon.
    if name.endswith(".py") or ":" not in name:
        return _import_source(name)
    source, _, attribute = name.rpartition(":")
    module = _import_source(source)
    if not attribute:
        return module
    try:
        return attrgetter(attribute)(module)
    except AttributeError as error:
        message = f"{source} has no attribute {attribute!r}."
        registries = _find_registries(module)
        if registries:
            message += f" Its registries: {', '.join(registries)}."
        raise UsageError(message) from error


def _import_source(source: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    if not source.endswith(".py"):
        return _import_module(source, source)
    path = Path(source).absolute()
    if not path.is_file():
        raise UsageError(f"There is no file {source}.")

    # A file in a package gets its real name, so that its relative imports work.
    directory, name = path.parent, path.stem
    while (directory / "__init__.py").exists():
        directory, name = directory.parent, f"{directory.name}.{name}"
    sys.path.insert(0, str(directory))

    module = _import_module(name, source)
    loaded_from = getattr(module, "__file__", None)
    if loaded_from is None or not path.samefile(loaded_from):
        raise UsageError(f"{source} has the name of a module that Python has already loaded. Rename it.")
    return module


def _import_module(name: str, source: str) -> ModuleType:
    try:
        return import_module(name)
    except (Exception, SystemExit) as error:
        is_missing = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        if is_missing or not all(name.split(".")):
            raise UsageError(
                f"There is no module or file {source!r}. A target is module:attribute or a file."
            ) from error
        raise UsageError(f"Importing {source} failed{_format_error_location(error)}: {format_error(error)}") from error


def _format_error_location(error: BaseException) -> str:
    """Return the last module-level line in the traceback, which is the user's code even if a library raised."""
    location = ""
    for frame, line in walk_tb(error.__traceback__):
        if frame.f_code.co_name == "<module>":
            location = f" at {Path(frame.f_code.co_filename).name}:{line}"
    return location
