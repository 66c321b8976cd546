"""Input is valid exactly when the tool's JSON Schema accepts it, for every type library and entry point."""

import dataclasses
import json
import re
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum, IntEnum, IntFlag
from fractions import Fraction
from typing import Annotated, Any, Literal, TypedDict, TypeVar
from uuid import UUID

import attrs
import jsonschema
import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    SecretStr,
    TypeAdapter,
    ValidationError,
    computed_field,
    field_validator,
)

from tests.payloads import make_call_block, make_response
from toolwire import InvalidArguments, Limits, Tool, ToolCall, ToolRegistry


def make_schema_registry(input_schema, **settings):
    tools = ToolRegistry(**{"repair": False, **settings})
    tools.register(Tool(name="f", description="", input_schema=input_schema, execute=lambda value: [value]))
    return tools


def make_parameter_registry(annotation, **settings):
    def wrap_input(x):
        return [x]

    wrap_input.__annotations__ = {"x": annotation}
    tools = ToolRegistry(**{"repair": False, **settings})
    tools.register(wrap_input, name="f")
    return tools


def run_entry_points(tools, arguments):
    """Return the result from `dispatch`, `dispatch_all` and `call`, with None for a rejected call."""
    results = [
        tools.dispatch("openai", make_call_block("f", arguments)),
        tools.dispatch_all("anthropic", make_response(("f", arguments), provider="anthropic")).results[0],
    ]
    try:
        called = tools.call("f", arguments)
    except InvalidArguments:
        called = None
    assert all(isinstance(result.error, InvalidArguments | None) for result in results)
    return [*(result.value for result in results), called]


class PydanticLeg(BaseModel):
    miles: int
    weight: float = 1.0


class PydanticTrip(BaseModel):
    legs: list[PydanticLeg]


@dataclasses.dataclass
class DataLeg:
    miles: int
    weight: float = 1.0


@dataclasses.dataclass
class DataTrip:
    legs: list[DataLeg]


class DictLeg(TypedDict, total=False):
    miles: int
    weight: float


class DictTrip(TypedDict):
    legs: list[DictLeg]


class StructLeg(msgspec.Struct):
    miles: int
    weight: float = 1.0


class StructTrip(msgspec.Struct):
    legs: list[StructLeg]


@attrs.define
class AttrsLeg:
    miles: int
    weight: float = 1.0


@attrs.define
class AttrsTrip:
    legs: list[AttrsLeg]


LEG = {"properties": {"miles": {"type": "integer"}, "weight": {"type": "number"}}, "additionalProperties": False}
RAW_TRIP = {
    "type": "object",
    "properties": {"legs": {"type": "array", "items": {"type": "object", **LEG}}},
    "required": ["legs"],
    "additionalProperties": False,
}
TRIPS = [
    (PydanticTrip, PydanticTrip(legs=[PydanticLeg(miles=5)])),
    (DataTrip, DataTrip([DataLeg(5)])),
    (DictTrip, {"legs": [{"miles": 5}]}),
    (StructTrip, StructTrip([StructLeg(5)])),
    (AttrsTrip, AttrsTrip([AttrsLeg(5)])),
    (RAW_TRIP, {"legs": [{"miles": 5}]}),
]


@pytest.mark.parametrize("miles", [5, 5.0])
@pytest.mark.parametrize(("source", "expected"), TRIPS)
def test_input_adapter_each_library_builds_its_own_types(source, expected, miles):
    trip = {"legs": [{"miles": miles}]}
    assert repr(run_entry_points(make_schema_registry(source), trip)) == repr([[expected]] * 3)
    assert (
        repr(make_schema_registry(source).dispatch("openai", make_call_block("f", trip)).arguments)
        == "{'legs': [{'miles': 5}]}"
    )
    if source is not RAW_TRIP:
        assert repr(run_entry_points(make_parameter_registry(list[source] | None), {"x": [trip]})) == repr(
            [[[expected]]] * 3
        )
        assert make_parameter_registry(source).call("f", {"x": expected}) == [expected]


@pytest.mark.parametrize(
    "leg",
    [
        {"miles": "5"},
        {"miles": True},
        {"miles": 5.5},
        {"miles": 9007199254740993.0},
        {"miles": [5]},
        {"miles": 5, "mile": 1},
        {"miles": 5, "weight": "1"},
        {"miles": 5, "weight": True},
        {"miles": 5, "weight": float("nan")},
        {"miles": 5, "weight": float("-inf")},
        {"miles": 5, "weight": 10**400},
    ],
)
@pytest.mark.parametrize("source", [source for source, _ in TRIPS])
def test_input_adapter_each_library_rejects_same_nested_values(source, leg):
    tools = make_schema_registry(source)
    assert run_entry_points(tools, {"legs": [leg]}) == [None] * 3
    assert "legs[0]" in tools.dispatch("openai", make_call_block("f", {"legs": [leg]})).text


@pytest.mark.parametrize("annotation", [float, Any, dict[str, Any] | float, Decimal])
@pytest.mark.parametrize("exponent", ["999", "5" * 90])
def test_input_overflowing_number_is_rejected(annotation, exponent):
    assert (
        "finite"
        in make_parameter_registry(annotation).dispatch("openai", make_call_block("f", f'{{"x": 1e{exponent}}}')).text
    )


class Level(IntEnum):
    ONE = 1


class Mixed(Enum):
    ONE = 1
    WORD = "a"


class Color(Enum):
    RED = "red"


class Rights(IntFlag):
    READ = 2


class Lenient(Enum):
    A = "a"

    @classmethod
    def _missing_(cls, value):
        return cls.A


class Cat(BaseModel):
    kind: Literal["cat"]
    a: int = 0


class Dog(BaseModel):
    kind: Literal["dog"]
    b: float = 0


class Aliased(BaseModel):
    first: int = Field(0, alias="a")


class Stripped(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True, populate_by_name=True)
    first: str = Field("", alias="a", max_length=1)


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    a: int = 0
    b: date | None = None


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    a: int = 0


class IgnoresExtras(BaseModel):
    model_config = ConfigDict(extra="ignore")
    a: int = 0


class MinLength(BaseModel):
    model_config = ConfigDict(str_min_length=2)
    a: str = "ab"


class Tree(BaseModel):
    a: list[Tree] = []


class Branch(BaseModel):
    a: Branch | None = None
    b: Branch | None = None
    miles: int = 0


class Word(BaseModel):
    kind: Literal[Mixed.WORD]


class Either(BaseModel):
    kind: Literal["cat", "red"] = "red"
    a: Either | Cat | DataLeg | dict[str, bool] | None = None


class One(BaseModel):
    kind: Literal[Mixed.ONE]
    a: list[One] = []


ANNOTATIONS = [
    Either,
    *(Branch, Literal[Color.RED], list[Literal[Mixed.ONE, "cat"]], Annotated[Word | One, Field(discriminator="kind")]),
    *(int, float, bool, str, None, Any, date, UUID, Level, Mixed, Color),
    *(Literal[1, 2], Literal[True], Literal["a", 1], int | str, bool | float, date | int, Level | None),
    *(list[int], set[int], tuple[int, str], tuple[int, ...], dict[str, int], dict[Color, bool], list[list[float]]),
    *(
        Cat | Dog,
        Annotated[Cat | Dog, Field(discriminator="kind")],
        Aliased,
        Stripped,
        Strict,
        Open,
        IgnoresExtras,
        Tree,
    ),
    Annotated[int, Field(ge=1, lt=2)],
    Annotated[str, Field(pattern="^a", max_length=3)],
    Annotated[int, Field(json_schema_extra={"maximum": 1})],
    Annotated[list[int], BeforeValidator(lambda value: value if isinstance(value, list) else [1])],
    *(DataLeg, DictLeg, AttrsLeg, StructLeg, Rights, Lenient, MinLength),
    *(dict, list[dict[str, Any]], dict[str, list[Any]], IgnoresExtras | dict, frozenset[Color], set[date]),
    Annotated[str, Field(pattern=re.compile("^A$", re.I))],
]
WORDS = ["a", " a ", "1", "0", "86400", "red", "cat", "dog", "true", "2030-01-02", "2030-02-30", "a" * 32]
SCALARS = st.sampled_from([0, 1, 2, 1.0, 1.5, True, False, None, str(UUID(int=7)), *WORDS])
KEYS = st.sampled_from(["a", "b", "first", "kind", "miles", "red"])
VALUES = st.recursive(
    SCALARS, lambda members: st.lists(members, max_size=2) | st.dictionaries(KEYS, members, max_size=2), max_leaves=3
)


@pytest.mark.parametrize("annotation", ANNOTATIONS)
def test_typed_input_accepts_exactly_what_its_schema_accepts(annotation):
    tools = make_parameter_registry(annotation)
    reference_validator = jsonschema.Draft202012Validator(
        tools["f"].input_schema, format_checker=jsonschema.FormatChecker()
    )

    type_adapter = None if annotation in (AttrsLeg, StructLeg) else TypeAdapter(annotation)

    @settings(max_examples=60)
    @given(VALUES)
    def check_agreement(value):
        values = run_entry_points(tools, {"x": value})
        assert (values[2] is not None) == reference_validator.is_valid({"x": value})
        if values[2] is not None:
            assert repr(values[0]) == repr(values[1]) == repr(values[2])
            with suppress(ValidationError):  # Pydantic alone does not accept an enum's value for a Literal.
                assert type_adapter is None or values[0] == [
                    type_adapter.validate_json(json.dumps(value), strict=False)
                ]
        elif values[0] is not None:  # Only a lowered form is also accepted, and it is restored to a valid value.
            restored = tools.dispatch("openai", make_call_block("f", {"x": value})).arguments
            assert restored != {"x": value}
            assert reference_validator.is_valid(restored)

    check_agreement()


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (datetime, "2030-01-02T10:00:00", datetime(2030, 1, 2, 10)),
        (time, "10:00:00", time(10)),
        (datetime, "5", None),
        (datetime, "2030-01-02", None),
    ],
)
def test_typed_input_accepts_naive_times_and_rejects_timestamps(annotation, text, expected):
    assert run_entry_points(make_parameter_registry(annotation), {"x": text}) == [expected and [expected]] * 3


@pytest.mark.parametrize(
    ("annotation", "value"), [(date | str, "2030-01-02"), (Color | str, "red"), (Level | float, 1)]
)
def test_typed_input_union_yields_same_type_on_every_entry_point(annotation, value):
    assert (
        len({repr(received) for received in run_entry_points(make_parameter_registry(annotation), {"x": value})}) == 1
    )


def test_typed_input_whole_float_selects_same_union_member():
    assert (
        run_entry_points(make_parameter_registry(PydanticLeg | dict), {"x": {"miles": 1.0}})
        == [[PydanticLeg(miles=1)]] * 3
    )


@pytest.mark.parametrize("source", [dict, RootModel[dict | list], RootModel[dict[str, int] | None], Cat | None])
@pytest.mark.parametrize("text", ["[1]", "5", "null"])
def test_input_non_object_arguments_are_rejected_for_any_type(source, text):
    turn = make_schema_registry(source).dispatch_all("openai", make_response(("f", text)))
    assert "expected a JSON object" in turn.results[0].text
    assert turn.messages[0]["tool_calls"][0]["function"]["arguments"] == "{}"


def test_typed_input_free_form_type_is_restored_from_json_text():
    tools = make_schema_registry(dict[str, Any])
    (name,) = tools.export("gemini-openapi")[0]["functionDeclarations"][0]["parameters"]["properties"]
    assert run_entry_points(tools, {name: '{"a": 1}'})[:2] == [[{"a": 1}]] * 2


@pytest.mark.parametrize("annotation", [list[list[int]], list[list], list[Any], list, Any])
def test_input_mutation_by_tool_does_not_affect_response_or_history(annotation):
    def clear_input(x):
        x[0].clear()

    clear_input.__annotations__, tools, response = (
        {"x": annotation},
        ToolRegistry(),
        make_response(("f", {"x": [[1]]}), provider="anthropic"),
    )
    tools.register(clear_input, name="f")
    turn = tools.dispatch_all("anthropic", response)
    assert (turn.results[0].status, turn.results[0].arguments) == ("ok", {"x": [[1]]})
    assert turn.messages[0]["content"][0]["input"] == response["content"][0]["input"] == {"x": [[1]]}
    turn.messages[0]["content"][0]["input"]["x"].clear()
    assert response["content"][0]["input"] == {"x": [[1]]}


@pytest.mark.parametrize("value", ["\ud800", "\x01" * 20, "a" * 100])
def test_input_parsed_arguments_have_same_limits_as_text(value):
    assert (
        run_entry_points(make_parameter_registry(str, limits=Limits(max_argument_size=100)), {"x": value}) == [None] * 3
    )


def test_input_nan_hidden_by_duplicate_key_is_not_replayed():
    turn = make_parameter_registry(int).dispatch_all("openai", make_response(("f", '{"x": NaN, "x": 1}')))
    assert turn.messages[0]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "given twice" in turn.results[0].text


@settings(max_examples=300)
@given(st.lists(VALUES | st.sampled_from([10**20, 10**20 + 1, 2**53, 2.0**53 + 2]), max_size=4))
def test_raw_schema_unique_items_agrees_with_jsonschema(items):
    schema = {"type": "object", "properties": {"x": {"type": "array", "uniqueItems": True}}}
    is_valid = jsonschema.Draft202012Validator(schema).is_valid({"x": items})
    assert (run_entry_points(make_schema_registry(schema), {"x": items})[0] is not None) == is_valid


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (Literal[Color.RED], "red", Color.RED),
        (dict[str, Literal[Mixed.ONE, True]], {"a": 1, "b": True}, {"a": Mixed.ONE, "b": True}),
        (Annotated[Word | One, Field(discriminator="kind")], {"kind": 1}, One(kind=Mixed.ONE)),
        (Word | One, {"kind": "a"}, Word(kind=Mixed.WORD)),
        (Literal[Color.RED] | str, "red", "red"),
    ],
)
def test_typed_input_literal_enum_member_is_sent_as_its_value(annotation, value, expected):
    tools = make_parameter_registry(annotation)
    assert repr(run_entry_points(tools, {"x": value})) == repr([[expected]] * 3)
    assert tools.call("f", {"x": expected}) == [expected]


def test_call_preserves_enum_member_equal_to_its_value():
    assert repr(make_parameter_registry(Level | float).call("f", {"x": Level.ONE})) == repr([Level.ONE])


@pytest.mark.parametrize("max_depth", [3, 16, 17, 64])
def test_typed_input_recursive_type_nests_up_to_max_depth(max_depth):
    tools, value = make_schema_registry(Branch, limits=Limits(max_depth=max_depth)), {"miles": 1}
    for depth in range(1, max_depth + 2):
        expected = [Branch.model_validate(value)] if depth <= max_depth else None
        assert repr(run_entry_points(tools, value)) == repr([expected] * 3)
        value = {"ab"[depth % 2]: value}


class Sum(BaseModel):
    kind: Literal["sum"]
    a: Sum | Product | Power | Negative | int


class Product(Sum):
    kind: Literal["product"]


class Power(Sum):
    kind: Literal["power"]


class Negative(Sum):
    kind: Literal["negative"]


type Json = "int | list[Json] | tuple[Json, Json] | dict[str, Json]"
type Fours = "tuple[Fours, Fours, Fours, Fours] | None"


def test_typed_input_recursive_union_is_not_exponential_in_depth():
    assert run_entry_points(make_parameter_registry(Json), {"x": {"a": [1]}}) == [[{"a": [1]}]] * 3
    assert run_entry_points(make_parameter_registry(Fours), {"x": [None] * 4}) == [[(None,) * 4]] * 3
    invalid, valid, expected = "invalid", 1, 1
    for kind, cls in [("sum", Sum), ("product", Product), ("negative", Negative), ("power", Power)] * 10:
        invalid, valid, expected = {"kind": kind, "a": invalid}, {"kind": kind, "a": valid}, cls(kind=kind, a=expected)
    assert run_entry_points(make_parameter_registry(Power), {"x": invalid}) == [None] * 3
    assert run_entry_points(make_parameter_registry(Power), {"x": valid}) == [[expected]] * 3


def test_call_rejects_integer_too_large_to_serialize():
    with pytest.raises(InvalidArguments, match="too large"):
        make_parameter_registry(Any).call("f", {"x": 10**5000})


@pytest.mark.parametrize("source", [dict, {"additionalProperties": True}])
def test_input_free_form_values_must_be_finite_and_within_max_depth(source):
    tools = make_schema_registry(source, limits=Limits(max_depth=4))
    for valid_value in (5.0, 2**64, -(10**300), 1e308, [1]):
        value = {"7": [0, {"a": valid_value}]}
        assert repr(run_entry_points(tools, value)) == repr([[value]] * 3)
    for invalid_value, message in [(-(10**400), "too large"), (float("nan"), "NaN"), (float("inf"), "infinite")]:
        text = tools.dispatch("openai", make_call_block("f", {"7": [0, {"a": invalid_value}]})).text
        assert '["7"][1].a: expected a finite number' in text
        assert message in text
    assert "limit of 4" in tools.dispatch("openai", make_call_block("f", {"7": [0, {"a": [[]]}]})).text


def test_typed_input_decimal_preserves_every_digit():
    assert make_parameter_registry(Decimal).dispatch(
        "openai", make_call_block("f", '{"x": 1.000000000000000001}')
    ).value == [Decimal("1.000000000000000001")]


def test_typed_input_does_not_modify_user_model():
    assert run_entry_points(make_parameter_registry(PydanticLeg), {"x": {"miles": 1, "other": 2}}) == [None] * 3
    assert PydanticLeg.model_validate({"miles": "1", "other": 2}).miles == 1


def test_typed_input_validator_value_error_is_reported_and_other_errors_are_hidden():
    class Order(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def check_even(cls, n):
            if n % 2:
                raise ValueError("must be even")
            raise RuntimeError("password=example")

    tools = make_schema_registry(Order)
    assert "n: must be even" in tools.dispatch("openai", make_call_block("f", {"n": 1})).text
    crashed = tools.dispatch("openai", make_call_block("f", {"n": 2}))
    assert isinstance(crashed.error, RuntimeError)
    assert "password" not in crashed.text


def test_call_passes_instances_unchanged_and_validates_other_arguments():
    class Login(BaseModel):
        password: SecretStr

        @computed_field
        @property
        def length(self) -> int:
            return 3

    tools, login = ToolRegistry(), Login(password="abc")

    @tools.tool
    def f(login: Login | None, day: date, n: int = 0):
        return login, day

    assert tools.call("f", {"login": login, "day": "2030-01-02"})[0] is login
    assert tools.call("f", {"login": None, "day": date(2030, 1, 2)})[1] == date(2030, 1, 2)
    for invalid in ({"n": "5"}, {"n": True}, {"other": 1}, {"day": login}, {"other": login}, {"n": Decimal("NaN")}):
        with pytest.raises(InvalidArguments):
            tools.call("f", {"login": login, "day": date(2030, 1, 2), **invalid})


@attrs.define
class Directory:
    _name: str = attrs.field(validator=attrs.validators.min_len(1))
    directories: list[Directory] = attrs.Factory(list)


T = TypeVar("T")


@dataclasses.dataclass
class Holder[T]:
    item: T
    leg: DictLeg


class Circle(msgspec.Struct, tag=True, rename="camel"):
    outer_radius: Annotated[int, msgspec.Meta(gt=0)]


class Square(msgspec.Struct, tag=True):
    day: date


def test_type_proxies_preserve_attrs_and_msgspec_features():
    directories = make_schema_registry(Directory)
    assert directories.call("f", {"name": "a", "directories": [{"name": "b"}]}) == [Directory("a", [Directory("b")])]
    assert run_entry_points(directories, {"name": ""}) == [None] * 3

    shapes = make_parameter_registry(Holder[Circle | Square])
    square = {"item": {"type": "Square", "day": "2030-01-02"}, "leg": {}}
    assert run_entry_points(shapes, {"x": square}) == [[Holder(Square(date(2030, 1, 2)), {})]] * 3
    assert run_entry_points(shapes, {"x": {"item": {"type": "Circle", "outerRadius": 0}, "leg": {}}}) == [None] * 3


def test_validator_input_uses_custom_validator():
    class Even:
        def json_schema(self):
            return {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}

        def validate(self, value):
            if value["n"] % 2:
                raise ValueError("n must be even")
            return value["n"]

    tools = make_schema_registry(Even())
    assert run_entry_points(tools, {"n": 2}) == [[2]] * 3
    assert run_entry_points(tools, {"n": "2"}) == [None] * 3
    assert "must be even" in tools.dispatch("openai", make_call_block("f", {"n": 1})).text


def test_raw_schema_default_is_neither_validated_nor_filled():
    tools = make_schema_registry(
        {"type": "object", "properties": {"n": {"type": "integer", "maximum": 5, "default": "x"}}}
    )
    assert run_entry_points(tools, {}) == [[{}]] * 3
    assert run_entry_points(tools, {"n": "lots"}) == run_entry_points(tools, {"n": 6}) == [None] * 3


@pytest.mark.parametrize("annotation", [list[list[list[int]]], Any])
def test_input_max_depth_applies_to_every_type(annotation):
    assert (
        run_entry_points(make_parameter_registry(annotation, limits=Limits(max_depth=4)), {"x": [[[1]]]})
        == [[[[[1]]]]] * 3
    )
    assert (
        run_entry_points(make_parameter_registry(annotation, limits=Limits(max_depth=3)), {"x": [[[1]]]}) == [None] * 3
    )


def test_call_rejects_iterator_argument():
    with pytest.raises(InvalidArguments, match="pass a list"):
        make_parameter_registry(list[int]).call("f", {"x": iter([1])})


def test_type_schema_omits_generated_titles():
    assert "title" not in json.dumps(
        make_parameter_registry(tuple[PydanticTrip, Color, AttrsTrip, StructTrip]).to_openai()
    )


def dispatch_value(annotation, text):
    def echo(value: annotation):
        return value

    tools = ToolRegistry()
    tools.register(echo)
    return tools.dispatch_calls([ToolCall("1", "echo", f'{{"value": {text}}}')]).results[0]


@pytest.mark.parametrize(("key_type", "keys"), [(int, ("1", "01")), (float, ("1.5", "1.50")), (bool, ("true", "1"))])
def test_dict_keys_that_convert_to_one_key_are_rejected(key_type, keys):
    assert dispatch_value(dict[key_type, str], f'{{"{keys[0]}": "a"}}').status == "ok"
    result = dispatch_value(dict[key_type, str], f'{{"{keys[0]}": "a", "{keys[1]}": "b"}}')
    assert "two keys have the same value" in result.text


@pytest.mark.parametrize("text", ["0.1234567890123456789", '"1/3"', "0.1", "7"])
def test_fraction_argument_keeps_every_digit(text):
    assert dispatch_value(Fraction, text).value == Fraction(text.strip('"'))
