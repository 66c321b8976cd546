"""Models and data frames whose omitted items are converted lazily."""

import json
from datetime import datetime, timedelta
from typing import Any

import pandas
import polars
import pytest
from pydantic import BaseModel, Field, HttpUrl, RootModel, SerializeAsAny, computed_field, field_serializer

from tests.results.helpers import dispatch_value
from toolwire import Image

ROW_COUNT = 600
MAX_SIZE = 2000


class Row(BaseModel):
    id: int = Field(serialization_alias="rowId")
    default: float | None = float("inf")
    tags: list[str] | str = "NaN"


class PrivateRow(Row):
    token: str = "s3cret"


class Page(BaseModel):
    rows: list[Row]
    cursor: str = "c7"

    @computed_field
    def total(self) -> int:
        return len(self.rows)


class Envelope(BaseModel):
    page: Page | None


class Untyped(BaseModel):
    data: Any


class Polymorphic(BaseModel):
    rows: list[SerializeAsAny[Row]]


class Reversed(BaseModel):
    page: Page

    @field_serializer("page", mode="wrap")
    def reverse_rows(self, page, handler):
        return [row["rowId"] for row in reversed(handler(page)["rows"])]


ROWS = [Row(id=n) for n in range(ROW_COUNT)]
ROW_DATA = [{"rowId": n, "default": "Infinity", "tags": "NaN"} for n in range(ROW_COUNT)]
PAGE_DATA = {"rows": ROW_DATA, "cursor": "c7", "total": ROW_COUNT}
RECORDS = [{"id": n, "share": n / 4, "at": datetime(2030, 1, 1) + timedelta(hours=n)} for n in range(ROW_COUNT)]
TABLE = {"columns": ["id", "share", "at"], "rows": [[r["id"], r["share"], r["at"].isoformat()] for r in RECORDS]}
CASES = {
    "list": (ROWS, ROW_DATA),
    "dict": ({"rows": ROWS, "cursor": "c7", "total": ROW_COUNT}, PAGE_DATA),
    "model": (Page(rows=ROWS), PAGE_DATA),
    "nested": (Envelope(page=Page(rows=ROWS)), {"page": PAGE_DATA}),
    "root": (RootModel[list[Row]](ROWS), ROW_DATA),
    "subclass": (Page(rows=[PrivateRow(id=n) for n in range(ROW_COUNT)]), PAGE_DATA),
    "wrap serializer": (Reversed(page=Page(rows=ROWS)), {"page": list(reversed(range(ROW_COUNT)))}),
    "serialize as any": (Polymorphic(rows=ROWS), {"rows": ROW_DATA}),
    "plain data under any": ([Untyped(data=[float("inf")])] * ROW_COUNT, [{"data": ["Infinity"]}] * ROW_COUNT),
    "models under any": (Untyped(data=ROWS), {"data": ROW_DATA}),
    "urls": (RootModel[list[HttpUrl]](["https://a.example/"] * ROW_COUNT), ["https://a.example/"] * ROW_COUNT),
    "pandas": (pandas.DataFrame(RECORDS), TABLE),
    "polars": ({"table": polars.DataFrame(RECORDS)}, {"table": TABLE}),
    "frame in model": (Untyped(data=pandas.DataFrame(RECORDS)), {"data": TABLE}),
}


@pytest.mark.parametrize("max_size", [300, MAX_SIZE, 20_000, 100_000])
@pytest.mark.parametrize("name", CASES)
def test_text_equals_that_of_plain_data(name, max_size):
    result, expected = (dispatch_value(value, max_size=max_size) for value in CASES[name])
    assert (result.text, result.is_json) == (expected.text, expected.is_json)
    assert (result.full_text, result.full_json) == (expected.full_text, expected.full_json)


def test_omitted_models_are_serialized_on_first_use():
    serialized_ids = set()

    class Item(BaseModel):
        id: int

        @field_serializer("id")
        def record_id(self, value) -> int:
            serialized_ids.add(value)
            return value

    result = dispatch_value([Item(id=n) for n in range(ROW_COUNT)], max_size=MAX_SIZE)
    assert ROW_COUNT - 1 not in serialized_ids
    assert json.loads(result.full_text)[-1] == {"id": ROW_COUNT - 1}


def test_model_infinity_in_a_shared_model_is_a_string():
    class Pair(BaseModel):
        first: Row
        second: Row

    result = dispatch_value(Pair(first=ROWS[0], second=ROWS[1]))
    assert result.data == {"first": ROW_DATA[0], "second": ROW_DATA[1]}


def test_full_text_of_frame_ignores_later_changes():
    frame = pandas.DataFrame(RECORDS)
    result = dispatch_value(frame, max_size=MAX_SIZE)
    frame.loc[ROW_COUNT - 1, "id"] = -1
    assert json.loads(result.full_text) == TABLE


def test_file_in_omitted_row_is_attached():
    image = Image(b"\x89PNG\r\n\x1a\n")
    result = dispatch_value(pandas.DataFrame({"cell": [None] * ROW_COUNT + [image]}), max_size=MAX_SIZE)
    assert result.media == (image,)
