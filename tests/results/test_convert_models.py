"""Pydantic models in a result."""

from datetime import datetime, tzinfo
from typing import Any, NamedTuple

from pydantic import AnyUrl, BaseModel, Field, RootModel, SecretStr, field_serializer

from tests.results.helpers import dispatch_value


class Point(NamedTuple):
    lat: int
    lon: int


class BrokenZone(tzinfo):
    def utcoffset(self, moment):
        raise OverflowError


def test_model_named_tuples_preserve_field_names():
    class Trip(BaseModel):
        start: Point = Field(serialization_alias="from")
        stops: RootModel[list[Point]]
        notes: dict[str, Any]

    trip = Trip(start=Point(1, 2), stops=[Point(3, 4)], notes={"end": Point(5, 6), "pair": (7, 8)})
    assert dispatch_value([trip]).data == [
        {
            "from": {"lat": 1, "lon": 2},
            "stops": {"columns": ["lat", "lon"], "rows": [[3, 4]]},
            "notes": {"end": {"lat": 5, "lon": 6}, "pair": [7, 8]},
        }
    ]


def test_model_named_tuple_with_custom_serializer_is_unchanged():
    class Feature(BaseModel):
        location: Point

        @field_serializer("location")
        def serialize_location(self, location):
            return [location.lon, location.lat]

    assert dispatch_value(Feature(location=Point(1, 2))).data == {"location": [2, 1]}


def test_model_list_unserializable_field_does_not_affect_other_models():
    class Upload(BaseModel):
        data: bytes
        key: SecretStr = SecretStr("s3cret")

    assert dispatch_value([Upload(data=b"ok"), Upload(data=b"\xff")]).data == [
        {"data": "ok", "key": "**********"},
        {"data": "[not shown: 1 bytes of binary data]", "key": "**********"},
    ]


def test_model_failing_tzinfo_replaces_only_its_datetime():
    class Event(BaseModel):
        id: int
        at: Any

    broken = datetime(2030, 1, 1, tzinfo=BrokenZone())
    row = {"id": 1, "at": "[not shown: datetime]"}
    assert dispatch_value([{"id": 1, "at": broken}, Event(id=1, at=broken)]).data == [row, row]


def test_pydantic_url_and_secret_types_are_serialized():
    assert dispatch_value(AnyUrl("https://a.example/x")).data == "https://a.example/x"
    assert dispatch_value([SecretStr("s3cret"), AnyUrl("https://a.example/x")]).data == [
        "**********",
        "https://a.example/x",
    ]


def test_model_infinity_is_a_string_and_nan_is_null():
    class Bounds(BaseModel):
        typed: list[float]
        untyped: Any

    result = dispatch_value(Bounds(typed=[float("inf"), float("nan")], untyped={"NaN": float("-inf")}))
    assert result.text == '{"typed":["Infinity",null],"untyped":{"NaN":"-Infinity"}}'
