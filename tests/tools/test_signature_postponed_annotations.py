from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NotRequired, TypedDict

import pytest

from toolwire import Context, DefinitionError, InvalidArguments, ToolRegistry

if TYPE_CHECKING:
    from decimal import Decimal

    from elsewhere import App


@dataclass
class Box:
    w: int


class Order(TypedDict):
    box: Box
    note: NotRequired[str]


def test_postponed_annotation_resolves_module_level_type():
    tools = ToolRegistry()

    @tools.tool
    def pack_box(box: Box, order: Order):
        return box, order

    assert tools.call("pack_box", {"box": {"w": 1}, "order": {"box": {"w": 2}}}) == (Box(1), {"box": Box(2)})
    with pytest.raises(InvalidArguments, match="box"):
        tools.call("pack_box", {"box": {"w": 1}, "order": {}})


def test_postponed_annotation_resolves_type_in_enclosing_function():
    tools = ToolRegistry()

    @dataclass
    class Crate:
        h: int

    @tools.tool
    def pack_box(crate: Crate):
        return crate

    assert tools.call("pack_box", {"crate": {"h": 1}}) == Crate(1)


def test_postponed_annotation_out_of_scope_error_names_parameter():
    def make_function():
        class Crate: ...

        def pack_box(crate: Crate): ...

        return pack_box

    with pytest.raises(DefinitionError, match=r"pack_box.*'crate'"):
        ToolRegistry().register(make_function())


def test_postponed_annotation_of_context_or_return_type_need_not_resolve():
    tools = ToolRegistry()

    @tools.tool
    def price(n: int, ctx: Context[App]) -> Decimal:
        return n * ctx.value

    assert list(tools["price"].input_schema["properties"]) == ["n"]
    assert tools.call("price", {"n": 2}, context=3) == 6
