"""Annotations that are evaluated lazily, without the `__future__` import."""

from typing import TYPE_CHECKING
lazy from fractions import Fraction
lazy from uuid import UUID

import pytest

from toolwire import Context, DefinitionError, ToolRegistry

if TYPE_CHECKING:
    from shop import App, Receipt


def test_lazy_annotation_of_context_or_return_type_need_not_resolve():
    tools = ToolRegistry()

    @tools.tool
    def price(count: int, ctx: Context[App]) -> Receipt:
        return count * ctx.value

    @tools.tool
    def ratio(ctx: Context[App] | None = None) -> Fraction: ...

    assert list(tools["price"].input_schema["properties"]) == ["count"]
    assert tools["ratio"].input_schema["properties"] == {}
    assert tools.call("price", {"count": 2}, context=3) == 6


def test_lazy_annotation_unresolved_error_names_parameter():
    def create_refund(receipts: list[Receipt]) -> None: ...

    with pytest.raises(DefinitionError, match=r"create_refund.*'receipts'.*Receipt"):
        ToolRegistry().register(create_refund)


def test_lazy_annotation_resolves_lazy_import():
    tools = ToolRegistry()

    @tools.tool
    def version(key: UUID) -> int:
        return key.version

    assert tools.call("version", {"key": "16fd2706-8baf-433b-82eb-8c7fada847da"}) == 4
