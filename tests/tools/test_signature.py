import asyncio
import functools
import json
from dataclasses import dataclass
from datetime import date
from enum import IntEnum
from typing import Annotated, NotRequired, TypedDict, Unpack

import attrs
import msgspec
import pytest
from pydantic import BaseModel, Field

from tests.payloads import make_call_block
from toolwire import Context, DefinitionError, NotRunnable, ToolRegistry


@pytest.fixture
def tools():
    return ToolRegistry()


def dispatch_call(tools, name, arguments, **options):
    return tools.dispatch("openai", make_call_block(name, arguments), **options)


def get_properties(tool):
    return tool.input_schema["properties"]


@pytest.mark.parametrize(
    "name",
    ["model_config", "_x", "args", "kwargs", "config", "self", "callbacks", "run_manager", "title", "schema", "ctx"],
)
def test_signature_any_parameter_name_is_exported_and_passed(tools, name):
    namespace = {}
    exec(f"def f(n: int, {name}: str): return {name}", namespace)
    tools.register(namespace["f"])
    assert list(tools.to_anthropic()[0]["input_schema"]["properties"]) == ["n", name]
    assert dispatch_call(tools, "f", {"n": 1, name: "here"}).text == "here"


def test_decorator_on_method_binds_when_instance_is_registered(tools):
    class Store:
        def __init__(self, prefix):
            self.prefix = prefix

        @tools.tool(label="Lookup")
        def get(self, k: str) -> str:
            return self.prefix + k

    assert list(get_properties(tools["get"])) == ["k"]
    with pytest.raises(NotRunnable, match="instance"):
        dispatch_call(tools, "get", {"k": "a"})
    tools.register(Store("1").get)
    tools.register(Store("2").get, name="other")
    assert [dispatch_call(tools, name, {"k": "a"}).text for name in ("get", "other")] == ["1a", "2a"]
    assert tools.get_tool_display("get").label == "Lookup"


def test_decorator_approval_kind_is_inherited_by_methods_partials_and_other_registries(tools):
    class Bank:
        @tools.tool.approval
        def pay(self, amount: int, to: str): ...

    def create_refund(amount: int): ...

    tools.tool(Bank().pay)
    tools.tool.approval(create_refund)
    ToolRegistry().tool(create_refund)
    other = ToolRegistry()
    assert tools["pay"].kind == other.register(create_refund).kind == "approval"
    assert other.register(Bank().pay).kind == "approval"
    assert other.register(functools.partial(Bank().pay, to="x"), name="pay_x").kind == "approval"


def fetch_weather(city: str, token: str, units: str = "C"):
    """Fetch the weather.

    Args:
        city: Where.
        token: The secret.
    """
    return f"{city} {token} {units}"


def test_signature_partial_uses_function_name_and_hides_bound_keywords(tools):
    tool = tools.register(functools.partial(fetch_weather, token="T0KEN"))
    assert (tool.name, tool.description, list(get_properties(tool))) == (
        "fetch_weather",
        "Fetch the weather.",
        ["city", "units"],
    )
    assert "T0KEN" not in json.dumps(tools.manifest())
    assert dispatch_call(tools, "fetch_weather", {"city": "Porto"}).text == "Porto T0KEN C"
    rejected = dispatch_call(tools, "fetch_weather", {"city": "Porto", "token": "mine"})
    assert rejected.status == "error"
    assert "T0KEN" not in rejected.text


def test_signature_nested_partials_bind_positional_arguments(tools):
    tools.register(functools.partial(functools.partial(fetch_weather, "Faro"), token="T"))
    assert dispatch_call(tools, "fetch_weather", {"units": "F"}).text == "Faro T F"


def test_signature_bound_keyword_cannot_be_overridden_through_kwargs(tools):
    def search_items(q: str, **extra):
        return extra

    tools.register(functools.partial(search_items, token="T"))
    assert dispatch_call(tools, "search_items", {"q": "a"}).value == {"token": "T"}
    assert dispatch_call(tools, "search_items", {"q": "a", "token": "mine"}).status == "error"


def test_signature_callable_object_uses_class_name_and_docstring(tools):
    class Doubler:
        """Double a number."""

        async def __call__(self, n: int):
            return 2 * n

    assert tools.register(Doubler()).description == "Double a number."
    assert dispatch_call(tools, "Doubler", {"n": 2}).value == 4


@pytest.mark.parametrize("base", [BaseModel, msgspec.Struct])
def test_signature_class_ignores_base_class_docstring(tools, base):
    class Documented(base):
        """Note a number."""

        n: int

    class Undocumented(base):
        n: int

    assert [tools.register(cls).description for cls in (Documented, Undocumented)] == ["Note a number.", ""]


def test_signature_class_uses_init_docstring_unless_attrs_generated_it(tools):
    @attrs.define
    class Generated:
        """Note a number."""

        n: int

    class Written:
        def __init__(self, n: int):
            """Keep a number."""

    assert [tools.register(cls).description for cls in (Generated, Written)] == ["Note a number.", "Keep a number."]


def test_tool_description_with_lone_surrogate_is_exported(tools):
    tools.register(lambda: None, name="f", description="Smile \ud83d")
    assert tools.export("anthropic")[0]["description"] == "Smile ?"


def wrap_function(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_signature_decorator_requiring_positional_arguments_receives_them(tools):
    def format_size(item: int | str, unit: str = "px", *, ctx: Context[None]):
        return f"{item} {unit}"

    by_type = functools.singledispatch(format_size)
    by_type.register(str, lambda item, unit, ctx: "text")
    tools.register(wrap_function(by_type))
    assert [dispatch_call(tools, "format_size", {"item": item}).value for item in (3, "a")] == ["3 px", "text"]

    def compute_area(width: int, height: int = 2):
        return width * height

    tools.register(functools.wraps(compute_area)(lambda *args: compute_area(*args)))
    assert [dispatch_call(tools, "compute_area", item).value for item in ({"width": 3}, {"height": 1, "width": 3})] == [
        6,
        3,
    ]


@wrap_function
async def run_wrapped_coroutine(n: int):
    await asyncio.sleep(0)
    return [n]


async def yield_async(n: int):
    yield n


def yield_sync(n: int):
    yield n


@pytest.mark.parametrize("timeout", [None, 5])
@pytest.mark.parametrize("function", [run_wrapped_coroutine, yield_async, yield_sync, wrap_function(yield_async)])
def test_function_result_awaitable_is_awaited_and_generator_is_consumed(tools, function, timeout):
    tools.register(function, name="f", timeout=timeout)
    assert dispatch_call(tools, "f", {"n": 3}).text == "[3]"
    assert asyncio.run(tools.adispatch("openai", make_call_block("f", {"n": 3}))).text == "[3]"
    assert tools.call("f", {"n": 3}) == asyncio.run(tools.acall("f", {"n": 3})) == [3]


class Priority(IntEnum):
    LOW = 1
    HIGH = 2


@dataclass
class Box:
    w: int


def test_signature_input_converts_arguments_to_annotated_types(tools):
    @tools.tool
    def f(p: Priority, b: list[Box], d: date, xy: tuple[int, int]):
        return p, b, d, xy

    value = dispatch_call(tools, "f", {"p": 2, "b": [{"w": 1}], "d": "2030-01-02", "xy": [1, 2]}).value
    assert value == (Priority.HIGH, [Box(1)], date(2030, 1, 2), (1, 2))
    assert value[0] is Priority.HIGH


def test_signature_input_omitted_argument_receives_declared_default_object(tools):
    unset, shared = object(), []

    @tools.tool
    def f(a: int = 1, /, b=unset, *, c: list[int] = shared, d: float = float("inf")):
        return a == 1 and b is unset and c is shared

    assert dispatch_call(tools, "f", {}).value is True
    assert [item.get("default", "none") for item in get_properties(tools["f"]).values()] == [1, "none", [], "none"]


def test_signature_input_field_sets_constraint_description_alias_and_factory(tools):
    @tools.tool
    def f(
        n: Annotated[int, Field(gt=0, description="Count.")],
        start: Annotated[str, Field(alias="from")] = "a",
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        note: Annotated[str, "A remark."] = "",
    ):
        """Do.

        Args:
            n: Not this.
            start: Where from.
        """
        return n, start, tags

    properties = get_properties(tools["f"])
    assert [item.get("description") for item in properties.values()] == ["Count.", "Where from.", None, "A remark."]
    assert dispatch_call(tools, "f", {"n": 1, "from": "b"}).value == (1, "b", [])
    assert dispatch_call(tools, "f", {"n": 1, "start": "b"}).status == "error"
    assert dispatch_call(tools, "f", {"n": 0}).status == "error"


def test_signature_input_unpacked_typed_dict_defines_properties(tools):
    class Options(TypedDict):
        size: int
        color: NotRequired[Annotated[str, "A CSS color."]]

    @tools.tool
    def f(**options: Unpack[Options]):
        return options

    assert tools["f"].input_schema["required"] == ["size"]
    assert tools["f"].input_schema["properties"]["color"]["description"] == "A CSS color."
    assert dispatch_call(tools, "f", {"size": 1}).value == {"size": 1}


class Opaque:
    pass


def accept_opaque(n: int, thing: list[Opaque]): ...
def accept_args(*items: int): ...
def accept_kwargs(**scores: int): ...
def accept_undefined(box: Nowhere): ...  # noqa: F821
def accept_contexts(many: list[Context]): ...


@pytest.mark.parametrize(
    ("function", "parameter"),
    [
        (accept_opaque, "thing"),
        (accept_args, "items"),
        (accept_kwargs, "scores"),
        (accept_undefined, "box"),
        (accept_contexts, "many"),
    ],
)
def test_signature_unsupported_parameter_error_names_tool_and_parameter(tools, function, parameter):
    with pytest.raises(DefinitionError, match=f"{function.__name__}.*{parameter}"):
        tools.register(function)
    assert len(tools) == 0


def test_context_parameter_is_hidden_from_model_and_cannot_be_set(tools):
    @tools.tool
    def f(q: str, user: Context[str]):
        return user.value, user.call_id, user.owner, user.idempotency_key

    assert list(get_properties(tools["f"])) == ["q"]
    first, second = (dispatch_call(tools, "f", {"q": "a"}, context="ada", owner="o").value for _ in range(2))
    assert first[:3] == ("ada", "call_1", "o")
    assert len({first[3], second[3], "call_1"}) == 3
    rejected = dispatch_call(tools, "f", {"q": "a", "user": "admin"}, context="ada")
    assert rejected.status == "error"
    assert "ada" not in rejected.text
    assert isinstance(dispatch_call(tools, "f", {"q": "a"}).error, NotRunnable)


def test_context_parameter_may_precede_or_follow_input_parameter(tools):
    def use_context_last(box: Box, ctx: Context):
        return box.w, ctx.value

    def use_context_first(ctx: Context[int] | None, box: Box):
        return box.w, ctx.value

    for function in (use_context_last, use_context_first):
        tools.tool(execute=function, input_schema=Box)
        assert tools.call(function.__name__, {"w": 1}, context=2) == (1, 2)
