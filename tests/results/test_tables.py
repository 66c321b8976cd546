import sqlite3
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from typing import Any

import pytest
import sqlalchemy
from sqlalchemy import orm

from tests.results.helpers import encode_and_parse

SALES = {"columns": ["city", "sold"], "rows": [["Lisbon", 4], ["Oslo", 2]]}
COLUMNS = {"city": ["Lisbon", "Oslo"], "sold": [4, 2]}
QUERY = "select 'Lisbon' as city, 4 as sold union all select 'Oslo', 2"


@dataclass
class Data:
    before: int
    value: Any


def test_sqlite_rows_and_cursors_convert_to_tables():
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as database:
        assert encode_and_parse(database.execute(QUERY)) == SALES
        database.row_factory = sqlite3.Row
        assert encode_and_parse(database.execute(QUERY).fetchall()) == SALES
        assert encode_and_parse(database.execute(QUERY).fetchone()) == {"city": "Lisbon", "sold": 4}
        assert encode_and_parse(database.execute("select 1 as id, 2 as id").fetchone()) == {"id": 1, "id (2)": 2}


def test_sqlalchemy_rows_results_and_objects_are_converted():
    class Base(orm.DeclarativeBase):
        pass

    class City(Base):
        __tablename__ = "cities"
        name: orm.Mapped[str] = orm.mapped_column(primary_key=True)
        history: orm.Mapped[str] = orm.mapped_column(deferred=True)

    engine = sqlalchemy.create_engine("sqlite://", connect_args={"check_same_thread": False})
    query = sqlalchemy.text(QUERY)
    with engine.connect() as connection:
        assert encode_and_parse(connection.execute(query)) == SALES
        assert encode_and_parse(connection.execute(query).all()) == SALES
        assert encode_and_parse(connection.execute(query).first()) == {"city": "Lisbon", "sold": 4}
        assert encode_and_parse(connection.execute(query).mappings())[1] == {"city": "Oslo", "sold": 2}
        assert encode_and_parse(connection.execute(query).scalars()) == ["Lisbon", "Oslo"]
    engine.dispose()
    assert encode_and_parse([City(name="Oslo", history="Long.")]) == [{"name": "Oslo"}]
    with orm.Session() as session:
        session.add(city := City())
        assert encode_and_parse(city) == {"name": "[not shown: not flushed]"}


def test_cursor_with_row_factory_is_converted():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = lambda cursor, row: dict(zip(SALES["columns"], row, strict=True))
        assert encode_and_parse(database.execute(QUERY)) == SALES
        database.row_factory = lambda cursor, row: row[0]
        assert encode_and_parse(database.execute(QUERY)) == ["Lisbon", "Oslo"]
        database.row_factory = lambda cursor, row: Data(*row)
        assert encode_and_parse(database.execute(QUERY))[1] == {"before": "Oslo", "value": 2}


def test_pandas_conversion_preserves_labels_and_long_cells():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(COLUMNS)
    assert encode_and_parse(frame) == SALES
    assert encode_and_parse({"found": frame.set_index("city")}) == {"found": SALES}
    assert encode_and_parse(frame.groupby("city")["sold"].sum()) == {"Lisbon": 4, "Oslo": 2}
    assert encode_and_parse(frame["sold"]) == [4, 2]
    assert encode_and_parse(frame.iloc[1:]) == {"columns": ["index", "city", "sold"], "rows": [[1, "Oslo", 2]]}
    assert encode_and_parse(frame.iloc[:0]) == {"columns": ["city", "sold"], "rows": []}
    assert encode_and_parse(frame.iloc[[0, 0]].set_index("city")["sold"])["rows"] == [["Lisbon", 4], ["Lisbon", 4]]
    assert encode_and_parse(frame.groupby(["city", "sold"]).size())["rows"] == [["Lisbon", 4, 1], ["Oslo", 2, 1]]
    assert encode_and_parse(frame.dtypes)["sold"] == "int64"
    assert encode_and_parse(pandas.DataFrame({"body": ["w" * 500]}))["rows"] == [["w" * 500]]


def test_pandas_missing_values_become_null_and_integers_stay_exact():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {
            "id": [2**60 + 1, 2],
            "on": pandas.to_datetime(["2030-01-02", None]),
            "count": pandas.array([1, None], dtype="Int64"),
            "share": [0.5, float("nan")],
        }
    )
    assert encode_and_parse(frame)["rows"] == [[2**60 + 1, "2030-01-02T00:00:00", 1, 0.5], [2, None, None, None]]
    assert encode_and_parse(frame.to_dict("records"))[1] == {"id": 2, "on": None, "count": None, "share": None}


def test_pandas_value_counts_of_zero_and_one_preserve_labels():
    pandas = pytest.importorskip("pandas")
    assert encode_and_parse(pandas.Series([0, 0, 1]).value_counts()) == {"0": 2, "1": 1}


def test_polars_frame_and_series_are_converted():
    polars = pytest.importorskip("polars")
    assert encode_and_parse(polars.DataFrame(COLUMNS)) == SALES
    assert encode_and_parse(polars.Series([date(2030, 1, 2), None])) == ["2030-01-02", None]


def test_pyarrow_tables_and_arrays_are_converted():
    pyarrow = pytest.importorskip("pyarrow")
    table = pyarrow.table(COLUMNS)
    assert (
        encode_and_parse(table)
        == encode_and_parse(table.to_batches()[0])
        == encode_and_parse(table.to_reader())
        == SALES
    )
    assert encode_and_parse([table["sold"], table["city"][0]]) == [[4, 2], "Lisbon"]


def test_numpy_arrays_and_scalars_are_converted():
    numpy = pytest.importorskip("numpy")
    assert encode_and_parse(numpy.array([("Lisbon", 4), ("Oslo", 2)], dtype=[("city", "U9"), ("sold", "i4")])) == SALES
    assert encode_and_parse(numpy.array([[0.1, numpy.nan]], dtype="float32")) == [[0.1, None]]
    assert encode_and_parse(numpy.array(["2030-01-02", "NaT"], dtype="datetime64[ns]")) == ["2030-01-02T00:00:00", None]
    assert encode_and_parse({numpy.int64(1): numpy.bool_(True)}) == {"1": True}


@pytest.mark.parametrize("days", [3_000_000, 2**31 - 1])
def test_table_date_out_of_range_replaces_only_its_cell(days):
    polars = pytest.importorskip("polars")
    pyarrow = pytest.importorskip("pyarrow")
    table = pyarrow.table({"until": pyarrow.array([days, 1], pyarrow.date32()), "id": [1, 2]})
    for value in (table, polars.DataFrame(table), polars.DataFrame(table).lazy()):
        (out_of_range, first_id), second = encode_and_parse(value)["rows"]
        assert out_of_range.startswith("[not shown: Date")
        assert (first_id, second) == (1, ["1970-01-02", 2])
