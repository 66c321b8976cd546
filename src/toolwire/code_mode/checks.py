"""Find the mistakes in a program before any of it runs. Each message says what to write instead."""

import ast
import builtins
import warnings
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping

from toolwire.errors import ToolError
from toolwire.schema import find_closest_match
from toolwire.schema.names import build_property_wire_names
from toolwire.tools.tool import Tool

MODULE_NAMES = (
    "asyncio base64 bisect collections copy csv dataclasses datetime decimal fnmatch functools hashlib heapq io "
    "itertools json math operator random re statistics string time typing unicodedata"
)
_BUILTIN_NAMES = (
    "__name__ abs all any bin bool bytes chr complex dict divmod enumerate filter float format frozenset getattr "
    "hasattr hash hex id int isinstance issubclass iter len list map max min next object oct ord pow print property "
    "range repr reversed round set setattr slice sorted str sum tuple type zip ArithmeticError AssertionError "
    "AttributeError BaseException Exception ImportError IndexError KeyError LookupError NameError NotImplementedError "
    "OSError OverflowError PermissionError RuntimeError StopIteration TimeoutError TypeError UnicodeDecodeError "
    "UnicodeEncodeError ValueError ZeroDivisionError"
)
BUILTINS = frozenset(_BUILTIN_NAMES.split())
# The sandbox accepts the definition of any other special method, and then ignores it.
_SPECIAL_METHODS = "init post_init repr str eq hash call iter next contains getitem setitem enter exit add sub mul"
_ALTERNATIVES: dict[type[ast.AST], str] = {
    ast.Yield: "`yield` is not available. Build and return a list.",
    ast.YieldFrom: "`yield from` is not available. Build and return a list.",
    ast.AsyncWith: "`async with` is not available. Use asyncio.gather, which limits concurrency itself.",
    ast.AsyncFor: "`async for` is not available. Await the call, and use `for`.",
}
_VALUE_CONSUMERS = (
    *(ast.Expr, ast.Subscript, ast.Attribute, ast.For, ast.comprehension, ast.If, ast.While),
    *(ast.Compare, ast.BinOp, ast.AugAssign, ast.UnaryOp, ast.FormattedValue),
)
_MAX_CODE_SIZE = 200_000
_MAX_DEPTH = 120  # Rewriting is recursive.
_TOO_DEEP_TEXT = "The program is nested too deeply. Split its longest expression. Nothing ran."
_MAX_REPORTED_PROBLEMS = 10


class SyntaxTree:
    """A parsed program, with indexes of its nodes. Scopes are not told apart."""

    def __init__(self, code: str) -> None:
        self.root = _parse_code(code)
        self.nodes = list(ast.walk(self.root))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        depths: dict[ast.AST, int] = {self.root: 0}
        for child, parent in self.parents.items():
            depths[child] = depths.get(parent, 0) + 1
        if max(depths.values()) > _MAX_DEPTH:
            raise ToolError(_TOO_DEEP_TEXT)
        self.binding_counts: Counter[str] = Counter()
        self.loads: defaultdict[str, list[ast.Name]] = defaultdict(list)
        for node in self.nodes:
            match node:
                case ast.Name(ctx=ast.Load()):
                    self.loads[node.id].append(node)
                case ast.alias():
                    self.binding_counts[node.asname or node.name.partition(".")[0]] += 1
                case ast.Name(id=variable) | ast.arg(arg=variable) | ast.MatchMapping(rest=str(variable)):
                    self.binding_counts[variable] += 1
                case _ if isinstance(name := getattr(node, "name", None), str):  # A definition, a handler or a pattern.
                    self.binding_counts[name] += 1

    def find_ancestor(self, node: ast.AST, *types: type[ast.AST]) -> ast.AST | None:
        parent = self.parents.get(node)
        while parent is not None and not isinstance(parent, types):
            parent = self.parents.get(parent)
        return parent

    def is_unbound(self, node: ast.AST, names: Container[str]) -> bool:
        """Return whether `node` is one of `names`, and the program never assigns that name."""
        return isinstance(node, ast.Name) and node.id in names and node.id not in self.binding_counts


def check_program(tree: SyntaxTree, tools: Mapping[str, Tool], unknown_tool_hint: str) -> None:
    """Raise `ToolError` with the line of each problem. `tools` are keyed by identifier."""
    async_names = {node.name for node in tree.nodes if isinstance(node, ast.AsyncFunctionDef)}
    async_names = {name for name in async_names if tree.binding_counts[name] == 1} | {"asyncio.gather", "asyncio.sleep"}
    problems: dict[str, int] = {}
    for node in tree.nodes:
        messages = [_check_syntax(tree, node)]
        if isinstance(node, ast.Name) and node.id not in tree.binding_counts:
            messages.append(_check_name(tree, node, tools, unknown_tool_hint))
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
            name, is_tool = ast.unparse(node.func), tree.is_unbound(node.func, tools)
            if is_tool:
                messages += _check_arguments(node, name, tools[name])
            if (is_tool or name in async_names) and not _can_be_awaited(tree, node, tools, set()):
                messages.append(f"{name}(...) is not awaited. Write `await {name}(...)`, in parentheses before [ or .")
        for message in filter(None, messages):
            problems.setdefault(message, getattr(node, "lineno", 1))
    if problems:
        lines = [f"Line {problems[message]}: {message}" for message in sorted(problems, key=problems.__getitem__)]
        raise ToolError("\n".join([*lines[:_MAX_REPORTED_PROBLEMS], "Nothing ran."]))


def _parse_code(code: str) -> ast.Module:
    if len(code) > _MAX_CODE_SIZE:
        raise ToolError(f"The program is longer than {_MAX_CODE_SIZE} characters. Nothing ran.")
    warnings.filterwarnings("ignore", category=SyntaxWarning, module="toolwire_program")
    try:
        return ast.parse(code, module="toolwire_program")
    except SyntaxError as error:
        raise ToolError(
            f"Line {error.lineno or 1}: SyntaxError: {error.msg}\n{(error.text or '').strip()[:200]}\n"
            'Write plain Python. Pass an argument whose name is no identifier as **{"from": value}. Nothing ran.'
        ) from None
    except RecursionError, MemoryError:
        raise ToolError(_TOO_DEEP_TEXT) from None


def _check_syntax(tree: SyntaxTree, node: ast.AST) -> str | None:
    match node:
        case ast.Import() | ast.ImportFrom():
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [str(node.module)]
            for name in set(names).difference(MODULE_NAMES.split(), ["__future__"]):
                return f"{name} cannot be imported. The modules are: {MODULE_NAMES}."
        case ast.alias(name="*"):
            return "`import *` is not available. Import each name."
        case ast.ClassDef() if any(tree.is_unbound(base, BUILTINS - {"object"}) for base in node.bases):
            return "A class cannot derive from a built-in type. Use that type itself, such as ValueError."
        case ast.FunctionDef(name=name) if name.startswith("__") and name.endswith("__"):
            if name.strip("_") not in _SPECIAL_METHODS.split():
                return f"{name} is not available. Write an ordinary method."
        # These would also discard the error for a feature that the sandbox lacks.
        case ast.Try(finalbody=[*_, ast.Return()]):
            return "`return` in `finally` is not available. Catch the exception with `except`, and return after it."
        case ast.Return(value=value) if value and ast.unparse(value) not in ("False", "None"):
            if getattr(tree.find_ancestor(node, ast.FunctionDef, ast.AsyncFunctionDef), "name", None) == "__exit__":
                return "`__exit__` cannot suppress an exception. Catch it with `except`."
        case ast.Await():
            scope = tree.find_ancestor(node, ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.GeneratorExp)
            if isinstance(scope, ast.GeneratorExp) and node not in ast.walk(scope.generators[0].iter):
                return "`await` cannot be used in a generator expression. Use a list comprehension: [await ...]."
            if isinstance(scope, ast.FunctionDef | ast.Lambda):
                return "`await` needs an `async def` function. Write one, and await its calls."
    return _ALTERNATIVES.get(type(node))


def _check_name(tree: SyntaxTree, node: ast.Name, tools: Mapping[str, Tool], unknown_tool_hint: str) -> str | None:
    name = node.id
    if name in tools or name in BUILTINS or name == "asyncio":
        return None
    if name in MODULE_NAMES.split():
        return f"{name} is not defined. Write `import {name}`."
    if hasattr(builtins, name):
        return f"{name} is not available in this sandbox."
    if suggestion := find_closest_match(name, [*tools, *tree.binding_counts]):
        return f"There is no tool or variable named {name}. Did you mean {suggestion}?"
    hint = unknown_tool_hint or f"The tools are: {', '.join(tools)[:500]}."
    return f"There is no tool or variable named {name}. {hint}"


def _check_arguments(call: ast.Call, name: str, tool: Tool) -> Iterator[str]:
    schema = tool.input.schema.json
    parameters = schema.get("properties", {})
    usage = f"{name}({', '.join(f'{parameter}=...' for parameter in parameters)})"
    if call.args:
        yield f"Tools take only keyword arguments. Write {usage}."
        return
    # The export shows a wire name for a parameter that some provider rejects, and dispatch accepts both.
    names_by_wire_name = {wire_name: name for name, wire_name in build_property_wire_names(parameters).items()}
    given = [names_by_wire_name.get(keyword.arg, keyword.arg) for keyword in call.keywords if keyword.arg]
    if schema.get("additionalProperties") is False and "patternProperties" not in schema:
        yield from (f"{name} has no parameter {key}. Write {usage}." for key in given if key not in parameters)
    if len(given) == len(call.keywords):
        yield from (f"{name} requires {key}. Write {usage}." for key in schema.get("required", ()) if key not in given)


def _can_be_awaited(
    tree: SyntaxTree, node: ast.AST, tools: Mapping[str, Tool], visited: set[str], is_collection: bool = False
) -> bool:
    """Return False if the coroutine, or collection of them, in `node` is certainly dropped or used as its result."""
    match parent := tree.parents[node]:
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            if name in visited:
                return True
            visited.add(name)
            return any(_can_be_awaited(tree, use, tools, visited, is_collection) for use in tree.loads[name])
        case ast.keyword():
            return _can_be_awaited(tree, parent, tools, visited, is_collection)
        case ast.ListComp() | ast.GeneratorExp() | ast.List():
            return _can_be_awaited(tree, parent, tools, visited, is_collection=True)
        case ast.Call(func=function):
            consumers = ("all", "any", "len", "max", "min", "print", "str", "sum") if is_collection else BUILTINS
            return not (tree.is_unbound(function, consumers) or tree.is_unbound(function, tools))
    return not isinstance(parent, ast.Expr if is_collection else _VALUE_CONSUMERS)
