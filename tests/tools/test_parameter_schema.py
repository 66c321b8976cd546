"""The cache of parameter schemas never gives one tool the schema of another."""

import re
from typing import Annotated

import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model

from toolwire import Tool


class Address(BaseModel):
    """An address."""

    city: str


def get_schema(*annotations):
    def function(first, second=None): ...

    function.__annotations__ = dict(zip(("first", "second"), annotations, strict=False))
    return Tool(execute=function).input_schema


def get_property(annotation):
    return get_schema(annotation)["properties"]["first"]


def test_schema_has_own_description_and_constraints():
    for minimum in (1, 2, 1.5):
        for text in ("One.", "Two."):
            schema = get_property(Annotated[float, Field(ge=minimum, description=text)])
            assert schema == {"type": "number", "minimum": minimum, "description": text}
    for pattern in ("a" * 300, "a" * 300 + "b"):  # The `repr` of a compiled pattern is truncated.
        assert get_property(Annotated[str, Field(pattern=re.compile(pattern))])["pattern"] == pattern


@pytest.mark.parametrize(("description", "expected"), [("Home.", {"description": "Home."}), ("An address.", {})])
def test_schema_omits_description_that_repeats_the_model(description, expected):
    assert get_property(Annotated[Address, Field(description=description)]) == {"$ref": "#/$defs/Address", **expected}


def test_schema_separates_models_with_one_name():
    other = create_model("Address", street=str)
    assert list(get_schema(Address)["$defs"]["Address"]["properties"]) == ["city"]
    assert list(get_schema(other)["$defs"]["Address"]["properties"]) == ["street"]
    definitions = get_schema(Address, other)["$defs"].values()
    assert [list(definition["properties"]) for definition in definitions] == [["city"], ["street"]]


def test_schema_reflects_rebuilt_model():
    model = create_model("Query", text=str)
    get_schema(model)
    model.model_fields["text"].description = "New."
    model.model_rebuild(force=True)
    assert get_schema(model)["$defs"]["Query"]["properties"]["text"]["description"] == "New."


def test_schema_calls_json_schema_hooks_for_each_tool():
    tables = []

    def add_tables(schema):
        schema["examples"] = list(tables)

    class WithConfig(BaseModel):
        model_config = ConfigDict(json_schema_extra=add_tables)

    class WithField(BaseModel):
        table: str = Field(json_schema_extra=add_tables)

    class WithMethod(BaseModel):
        @classmethod
        def __get_pydantic_json_schema__(cls, schema, handler):
            return {"enum": list(tables)}

    for table in ("orders", "invoices"):
        tables.append(table)
        for model in (WithConfig, WithField, WithMethod):
            assert table in str(get_schema(model))
