"""Aliases and secrets in schemas that are generated from Python types."""

import dataclasses
import json
from typing import Annotated

import attrs
import pydantic.dataclasses
import pytest
from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, Secret, SecretBytes, SecretStr
from pydantic.alias_generators import to_camel

from tests.schema.helpers import MODES, dispatch_arguments, export_schema
from tests.schema.lowering.test_compiler import create_typed_registry
from toolwire import Tool, ToolRegistry


class Edit(BaseModel):
    text: str = Field(validation_alias=AliasChoices("text", "old_text", "old", AliasPath("a", 0)))


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)
    max_count: int


class OnlyAlias(BaseModel):
    max_count: int = Field(alias="maxCount")


class Lenient(BaseModel, extra="ignore"):
    count: int = Field(0, validation_alias=AliasChoices("count", "n"))


class Nested(BaseModel):
    first: int = Field(0, validation_alias=AliasPath("numbers", 0))
    short: int = Field(0, validation_alias=AliasPath("s"))


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (Edit, {"old_text": "a"}, {"text": "a"}),
        (list[Edit] | None, [{"text": "a"}, {"old": 5}], [{"text": "a"}, {"text": "5"}]),
        (Edit | Camel, {"max_count": "2"}, {"maxCount": 2}),
        (Edit, {"text": "a", "old_text": "b"}, None),
        (Edit, {"old": "a", "old_text": "b"}, None),
        (Camel, {"max_count": True}, None),
        (OnlyAlias, {"max_count": 2}, None),
        (list[Lenient], [{"n": "2"}], [{"count": 2}]),
        (list[Lenient], [{"n": True}], None),
    ],
)
def test_validation_alias_is_repaired_to_property_name(annotation, sent, expected):
    tools = create_typed_registry(annotation)
    result = dispatch_arguments(tools, {"x": sent})
    if expected is None:
        assert result.status == "error"
    else:
        assert (result.status, result.arguments, bool(result.repairs)) == ("ok", {"x": expected}, True)
    assert "$aliases" not in json.dumps(tools.export("mcp"))


@pytest.mark.parametrize("repair", [True, False])
def test_parameter_alias_is_accepted_only_with_repair(repair):
    tools = ToolRegistry(repair=repair)

    @tools.tool
    def f(text: Annotated[str, Field(validation_alias=AliasChoices("text", "old_text"))]):
        return text

    result = dispatch_arguments(tools, {"old_text": "a"})
    assert (result.value, result.repairs) == (("a", ('old_text: read as "text"',)) if repair else (None, ()))


def test_alias_path_field_uses_schema_property_name():
    tool = Tool(name="f", input_schema=Nested, execute=lambda nested: [nested.first, nested.short])
    tools = ToolRegistry()
    tools.register(tool)
    assert list(tool.input_schema["properties"]) == ["first", "short"]
    assert dispatch_arguments(tools, {"first": 1, "short": 2}).value == [1, 2]


KEY = "example-key"


class Login(BaseModel):
    token: SecretStr = KEY
    pin: Secret[int] = Field(987654, validate_default=True)
    user: str = "ana"


class Account(BaseModel):
    first: Login = {"token": KEY}
    second: Login = Login(token=KEY)


@dataclasses.dataclass
class DataLogin:
    token: SecretBytes = b"example-key"


@attrs.define
class AttrsLogin:
    token: SecretStr = KEY


@pytest.mark.parametrize(
    ("annotation", "default"),
    [
        (SecretStr, SecretStr(KEY)),
        (SecretStr, KEY),
        (SecretStr | None, Field(KEY)),
        (str, SecretStr(KEY)),
        (Secret[int], 987654),
        (dict[str, SecretStr], {"a": KEY}),
        (Login, {"token": KEY}),
        (Account, Account()),
        (DataLogin | AttrsLogin | None, None),
    ],
)
def test_export_omits_secret_default(annotation, default):
    tools = create_typed_registry(annotation, default)
    exports = json.dumps([tools.manifest(), *(tools.export(provider, strict=strict) for provider, strict in MODES)])
    assert not [leak for leak in (KEY, "987654", "***") if leak in exports]
    assert dispatch_arguments(tools, {}).status == "ok"


@pytest.mark.parametrize("decorator", [dataclasses.dataclass, pydantic.dataclasses.dataclass])
def test_generated_docstring_does_not_leak_secret_default(decorator):
    @decorator
    class Connect:
        token: SecretStr = KEY

    tools = create_typed_registry(Connect)
    tools.register(Connect)
    assert KEY not in json.dumps(tools.export("mcp"))


def test_export_keeps_non_secret_defaults():
    assert (
        export_schema(create_typed_registry(SecretStr | None, None), "anthropic")["properties"]["x"]["default"] is None
    )
    assert (
        export_schema(create_typed_registry(Login), "anthropic")["$defs"]["Login"]["properties"]["user"]["default"]
        == "ana"
    )
