"""The docs' links resolve, and the reference has the signatures of the code."""

import ast
import inspect
import re
from annotationlib import Format
from collections import defaultdict
from copy import replace
from functools import cache
from pathlib import Path
from typing import get_args

import toolwire

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@cache
def read_prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page):
    headings = re.findall(r"^#+ (.+)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_relative_links_resolve():
    broken_links = []
    for page in PAGES:
        prose = re.sub(r"`[^`\n]*`", "", read_prose(page))
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert broken_links == []


def test_readme_links_to_every_page():
    readme = read_prose(ROOT / "README.md")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"](docs/{page.name})" not in readme] == []


def iter_declarations(body):
    """Yield the name and the normalized text of each function, field and type alias in `body`."""
    for node in body:
        match node:
            case ast.FunctionDef(decorator_list=[ast.Name("property")]):
                yield node.name, f"{node.name}: {ast.unparse(node.returns)}"
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield node.name, ast.unparse(replace(node, body=[ast.Pass()])).removesuffix("\n    pass")
            case ast.AnnAssign(target=ast.Name(name)):
                yield name, ast.unparse(node)
                yield name, ast.unparse(replace(node, value=None))
            case ast.TypeAlias(name=ast.Name(name)):
                yield name, ast.unparse(node)
            case ast.Assign(targets=[ast.Name(name)]):
                yield name, f"type {name} = {ast.unparse(node.value)}"


def iter_attributes(constructor):
    """Yield the instance attributes that `constructor` annotates, or assigns from a parameter of the same name."""
    parameters = {parameter.arg: parameter for parameter in constructor.args.args + constructor.args.kwonlyargs}
    for node in ast.walk(constructor):
        match node:
            case ast.AnnAssign(target=ast.Attribute(attr=name)):
                yield name, f"{name}: {ast.unparse(node.annotation)}"
            case ast.Assign(targets=[ast.Attribute(attr=name)], value=ast.Name(id)) if id == name and id in parameters:
                yield name, ast.unparse(parameters[name])


def iter_ancestors(class_name, bases_by_class):
    yield class_name
    for base in bases_by_class.get(class_name, ()):
        yield from iter_ancestors(base, bases_by_class)


def index_declarations(modules):
    """Map each name, as "function" or "Class.member", to the texts that declare it. Members are inherited."""
    index, members_by_class = defaultdict(list), defaultdict(list)
    classes = [node for module in modules for node in module.body if isinstance(node, ast.ClassDef)]
    bases_by_class = {node.name: set(map(ast.unparse, node.bases)) - {node.name} for node in classes}
    for module in modules:
        for name, text in iter_declarations(module.body):
            index[name].append(text)
    for node in classes:
        members_by_class[node.name] += iter_declarations(node.body)
        for method in node.body:
            if getattr(method, "name", None) == "__init__":
                members_by_class[node.name] += iter_attributes(method)
    for node in classes:
        index[node.name].append(f"class {node.name}{list(map(ast.unparse, node.type_params))}")
        for class_name in iter_ancestors(node.name, bases_by_class):
            for name, text in members_by_class[class_name]:
                index[f"{node.name}.{name}"].append(text)
    return index


@cache
def index_source():
    return index_declarations([ast.parse(path.read_bytes()) for path in ROOT.glob("src/toolwire/**/*.py")])


@cache
def index_reference():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    return index_declarations(list(map(ast.parse, re.findall(r"^```pyi\n(.*?)^```$", reference, re.DOTALL | re.M))))


def test_reference_signatures_match_source():
    source = index_source()
    stale = {name: source[name] for name, texts in index_reference().items() if not set(texts) <= set(source[name])}
    assert stale == {}


def test_reference_has_every_function_option_and_registry_method():
    source = index_source()
    interfaces = r"(ToolRegistry|Limits|PendingCall|(Tool|Import\w*|OpenApi)Options)\.[a-z]\w*"
    expected = {name for name, texts in source.items() if texts and re.fullmatch(interfaces, name)}
    expected |= {name for name in toolwire.__all__ if inspect.isfunction(getattr(toolwire, name))}
    async_forms = {name.replace(".", ".a") for name in expected}
    assert expected - async_forms - set(index_reference()) == set()


def list_parameter_names(method):
    names = []
    for name, parameter in inspect.signature(method, annotation_format=Format.FORWARDREF).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            (options,) = get_args(parameter.annotation)
            names += options.__optional_keys__
        else:
            names.append(name)
    return sorted(names)


def test_async_forms_take_parameters_of_sync_forms():
    methods = vars(toolwire.ToolRegistry)
    sync_forms = {name: list_parameter_names(methods[name]) for name in methods if f"a{name}" in methods}
    assert "settle" in sync_forms
    assert {name: list_parameter_names(methods[f"a{name}"]) for name in sync_forms} == sync_forms
