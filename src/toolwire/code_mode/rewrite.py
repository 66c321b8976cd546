"""Rewrite a program so that, in the sandbox, it gives the value that it gives in CPython or else an error."""

import ast
import builtins
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from io import StringIO
from itertools import chain
from types import FunctionType
from typing import Any, NamedTuple

from toolwire.code_mode.checks import BUILTINS, SyntaxTree
from toolwire.errors import ToolError

_HEADER = """
import runtime as _runtime
from runtime import lazy_zip as zip, lazy_enumerate as enumerate, lazy_reversed as reversed
from runtime import has_attribute as hasattr, get_attribute as getattr
"""
_PATCHED_MODULES = {name: f"patched_{name}" for name in ("asyncio", "dataclasses", "re")}
_EXHAUSTING_FUNCTIONS = frozenset({"dict", "frozenset", "list", "max", "min", "set", "sorted", "sum", "tuple"})
_ORDER_SENSITIVE_FUNCTIONS = {
    *("batched", "chain", "combinations", "deque", "enumerate", "extend", "filter", "fromkeys", "groupby", "islice"),
    *("iter", "list", "map", "max", "min", "permutations", "product", "sorted", "tuple", "zip", "zip_longest"),
    *("accumulate", "Counter", "cycle", "dropwhile", "nlargest", "nsmallest", "pairwise", "reduce", "takewhile"),
}
_KEY_FUNCTIONS = frozenset({"groupby", "max", "min", "nlargest", "nsmallest", "sort", "sorted"})
_TYPES = (str, bytes, int, float, list, tuple, dict, set, frozenset, range, Counter, defaultdict, deque, Decimal)
_OTHER_TYPES: tuple[type, ...] = (
    *(bool, date, datetime, time, timedelta, re.Match, StringIO, FunctionType),
    *(map, filter, chain, type({}.keys()), type({}.values()), type({}.items())),
)
_CPYTHON_TYPES = {cls.__name__: cls for cls in (*_TYPES, *_OTHER_TYPES)} | {"compile": re.Pattern}


class RewrittenProgram(NamedTuple):
    source: str
    original_lines: dict[int, int]
    """The program's line for each statement of `source`, or 0 for a generated one."""
    cpython_attributes: set[str]
    """The attributes, such as "str.lower", that the program mentions and that CPython has."""
    is_concurrent: bool
    """False if no two calls can be in flight together. Each then takes one message to the sandbox, not two."""
    reads_clock: bool


def rewrite_program(tree: SyntaxTree, tool_identifiers: Iterable[str]) -> RewrittenProgram:
    """Return the source for the sandbox. `tree` is modified."""
    candidates = {getattr(node, field, None) for node in tree.nodes for field in ("attr", "name", "module")}
    candidates |= {node.value for node in tree.nodes if isinstance(node, ast.Constant)}
    names = {name for name in candidates if isinstance(name, str) and name.isidentifier()}
    rewriter = _Rewriter(tree, names)
    attributes = {f"{key}.{name}" for key, cls in _CPYTHON_TYPES.items() for name in names if hasattr(cls, name)}
    attributes |= {f"{cls.name}.{name}" for name, classes in rewriter.properties.items() for cls in classes}

    header = _HEADER
    if "format" in names or "format" in tree.loads or any(getattr(node, "format_spec", None) for node in tree.nodes):
        header += "import formatting as _formatting\nformat = _formatting.format_value\n"
    header += "".join(f"{name} = _runtime.create_tool({name!r})\n" for name in tool_identifiers)
    # Unless an earlier line assigns it, the sandbox reads `id` in [id for id in ids] as the built-in function.
    for name in sorted(tree.binding_counts.keys() & vars(builtins).keys() - {"__name__"}):
        header += f"{name} = {name if name in BUILTINS - {'property'} else None}\n"
    header += "import patched_asyncio as asyncio\n" if "asyncio" in tree.loads else ""
    header += "import dates as _dates\n" if "datetime" in names else ""
    header += "from set_order import order_set as _order_set, compute_hash as hash" if rewriter.uses_hashes else ""
    body = [*_parse_statements(header, 0), *_iter_import_checks(tree), *rewriter.visit(tree.root).body]
    if not isinstance(last := body[-1], ast.Expr):
        body.append(last := ast.Expr(ast.Constant(None), lineno=0))
    last.value = _call_runtime("finish_program", last.value)
    module = ast.Module(body)

    source = ast.unparse(module)
    statements = [
        [node for node in ast.walk(root) if isinstance(node, ast.stmt)] for root in (ast.parse(source), module)
    ]
    lines = {new.lineno: old.lineno for new, old in zip(*statements, strict=True)}
    is_concurrent = not names.isdisjoint(["gather", "create_task"])
    return RewrittenProgram(source, lines, attributes, is_concurrent, not names.isdisjoint(["time", "datetime"]))


def _iter_import_checks(tree: SyntaxTree) -> Iterator[ast.stmt]:
    """Yield an import of each module member that the program uses, so that a missing one fails before any call."""
    modules = {} if "asyncio" in tree.binding_counts else {"asyncio": "asyncio"}
    for node in tree.nodes:
        if isinstance(node, ast.Import):
            modules |= {alias.asname or alias.name: alias.name for alias in node.names}
    for node in tree.nodes:
        match node:
            case ast.ImportFrom(module=str(module)) if module != "__future__":
                members = [alias.name for alias in node.names]
            case ast.Attribute(value=ast.Name(id=name)) if name in modules and tree.binding_counts[name] <= 1:
                module, members = modules[name], [node.attr]
            case _:
                continue
        imports = ", ".join(f"{member} as _member" for member in members)
        yield from _parse_statements(f"from {_PATCHED_MODULES.get(module, module)} import {imports}", node.lineno)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, tree: SyntaxTree, names: set[str]) -> None:
        self._tree = tree
        self._names = names
        self._imported_names = {
            node.asname or node.name: node.name for node in tree.nodes if isinstance(node, ast.alias)
        }
        self.uses_hashes = not tree.loads.keys().isdisjoint(["set", "frozenset", "hash"]) or any(
            isinstance(node, ast.Set | ast.SetComp) for node in tree.nodes
        )
        self.properties: defaultdict[str, list[ast.ClassDef]] = defaultdict(list)
        for node in tree.nodes:
            match node, tree.parents.get(node):
                case ast.FunctionDef(decorator_list=[ast.Name(id="property")]) as getter, ast.ClassDef() as cls:
                    self.properties[getter.name].append(cls)
                    getter.name, getter.decorator_list = f"_property_{getter.name}", []

    def visit(self, node: ast.AST) -> Any:
        is_iterated = self.uses_hashes and self._is_iterated(node)
        rewritten = super().visit(node)
        return ast.Call(ast.Name("_order_set"), [rewritten]) if is_iterated else rewritten

    def _is_iterated(self, node: ast.AST) -> bool:
        match self._tree.parents.get(node):
            case ast.For(iter=iterable) | ast.comprehension(iter=iterable) | ast.Starred(iterable, ast.Load()):
                return node is iterable
            case ast.Assign([ast.Tuple() | ast.List()], iterable) | ast.AugAssign(op=ast.Add(), value=iterable):
                return node is iterable
            case ast.Call(function, arguments, keywords) if node in arguments:
                name = self._resolve_name(function)
                is_compared = name in ("min", "max", "sorted") and (len(arguments) > 1 or not keywords)
                is_initial_value = (name, arguments.index(node)) in (("fromkeys", 1), ("reduce", 2))
                is_iterable = not (is_compared or is_initial_value or isinstance(node, ast.Starred))
                return name in _ORDER_SENSITIVE_FUNCTIONS and is_iterable
        return False

    def _resolve_name(self, function: ast.expr) -> str | None:
        """Return the name that `function` has in its module or class, or None if the program defines it."""
        if isinstance(function, ast.Name):
            return self._imported_names.get(
                function.id, None if function.id in self._tree.binding_counts else function.id
            )
        return function.attr if isinstance(function, ast.Attribute) else None

    def visit_Import(self, node: ast.Import) -> ast.AST:
        node.names = [ast.alias(_PATCHED_MODULES.get(old.name, old.name), old.asname or old.name) for old in node.names]
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST | None:
        node.module = _PATCHED_MODULES.get(node.module or "", node.module)
        return None if node.module == "__future__" else node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        self.generic_visit(node)
        if self._tree.find_ancestor(node, ast.FunctionDef, ast.AsyncFunctionDef) is None:
            node.value = _call_runtime("finish_program", node.value or ast.Constant(None))
        return node

    def visit_ExceptHandler(self, node: ast.ExceptHandler) -> ast.AST:
        self.generic_visit(node)
        node.type, node.name = node.type or ast.Name("BaseException"), node.name or "_error"
        node.body[:0] = _parse_statements(f"_runtime.reraise_unsupported({node.name})", node.lineno)
        return node

    def visit_Delete(self, node: ast.Delete) -> Iterator[ast.AST]:
        for target in map(self.visit, node.targets):
            statement: ast.stmt = ast.Delete([target])
            if isinstance(target, ast.Subscript) and isinstance(target.slice, ast.Slice):
                statement = statement if target.slice.step else ast.Assign([target], ast.List())
            elif isinstance(target, ast.Subscript):
                statement = ast.Expr(_call_runtime("delete_item", target.value, target.slice))
            yield ast.copy_location(statement, node)

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        if node.format_spec is None or node.conversion != -1:
            return node
        return ast.FormattedValue(
            ast.Call(_fill_template("_formatting.format_value"), [node.value, node.format_spec]), -1
        )

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Attribute(cls, "fromisoformat" | "strptime" as method)) if "datetime" in self._names:
                node.func, node.args = _fill_template(f"_dates.call_{method}"), [cls, *node.args]
            case ast.Call(function) if self._resolve_name(function) == "timedelta" and "datetime" in self._names:
                node.func = _fill_template("_dates.call_timedelta")
            case ast.Call(function, [value]) if self._resolve_name(function) == "dumps" and "namedtuple" in self._names:
                node.args = [_call_runtime("convert_named_tuples", value)]
            case ast.Call(ast.Attribute(template, "format")) if not self._tree.is_unbound(template, ["str"]):
                node.func, node.args = _fill_template("_formatting.call_format"), [template, *node.args]
            case ast.Call(ast.Attribute(container, "extend" | "update" as method), [ast.GeneratorExp() as items], []):
                add = _fill_template(f"lambda container, items: container.{method}(items)")
                return _call_runtime("add_items", self.visit(container), add, self.visit(items))
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if (parent := self._tree.parents.get(node)) is None:  # It is generated.
            return node
        is_callback = self._is_callback(node)
        self.generic_visit(node)
        is_property = node.attr in self.properties and getattr(parent, "func", None) is not node
        if (is_property or node.attr == "__class__") and isinstance(node.ctx, ast.Load):
            return _call_runtime("get_attribute", node.value, ast.Constant(node.attr))
        # The sandbox can call a method of a built-in type, but cannot pass it, as in max(totals, key=totals.get).
        if self._tree.is_unbound(node.value, ["str"]) and not node.attr.startswith(("_", "maketrans")):
            return _fill_template(f"lambda text, *args: text.{node.attr}(*args)")
        if is_callback and any(hasattr(cls, node.attr) for cls in _TYPES):
            return _fill_template(f"(lambda value: lambda *args: value.{node.attr}(*args))({{}})", node.value)
        return node

    def _is_callback(self, node: ast.Attribute) -> bool:
        parent = self._tree.parents[node]
        match parent, self._tree.parents.get(parent):
            case ast.Call(func=function, args=[first, *_]), _ if first is node:
                return self._tree.is_unbound(function, ["map", "filter"])
            case ast.keyword(arg="key"), ast.Call(func=function):
                return ast.unparse(function).rpartition(".")[2] in _KEY_FUNCTIONS
        return False

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        """The sandbox evaluates a generator expression eagerly, which is correct only if it is exhausted at once."""
        self.generic_visit(node)
        match self._tree.parents[node]:
            case ast.Starred() | ast.Call(func=ast.Attribute(attr="join")):
                return node
            case ast.Call(func=function, args=[_]) if self._tree.is_unbound(function, _EXHAUSTING_FUNCTIONS):
                return node
        if any(isinstance(child, ast.NamedExpr) for child in ast.walk(node)):
            raise ToolError(f"Line {node.lineno}: `:=` is not available in this generator. Use a loop. Nothing ran.")
        iterator = node.elt
        for loop in reversed(node.generators):
            step = ast.ListComp(iterator, [ast.comprehension(loop.target, _fill_template("[_loop_item]"), loop.ifs, 0)])
            iterator = _call_runtime("flat_map", _fill_template("lambda _loop_item: {}", step), loop.iter)
            if loop is not node.generators[-1]:
                iterator = _call_runtime("flatten", iterator)
        return iterator


def _parse_statements(source: str, line: int) -> list[ast.stmt]:
    statements = ast.parse(source).body
    for statement in statements:
        statement.lineno = line
    return statements


def _fill_template(template: str, *operands: ast.expr) -> ast.expr:
    return ast.parse(template.format(*(f"({ast.unparse(operand)})" for operand in operands)), mode="eval").body


def _call_runtime(name: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name("_runtime"), name), list(arguments))
