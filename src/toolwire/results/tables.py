"""Convert the tables, rows and arrays of data libraries to built-in containers.

Values are identified by package and class name, so that no library is imported.
"""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from toolwire.results.json_text import LEAF_TYPES

# Database rows that yield their values when iterated, and return their column names from `keys()`.
_KEYED_ROW_TYPES = frozenset({"sqlite3.Row", "asyncpg.Record", "psycopg2.DictRow"})

# Match the types whose conversion to Python adds digits to a 32-bit float, or drops nanoseconds.
_INEXACT_ARROW_TYPES = r"\bfloat\b|time64\[ns"
_INEXACT_POLARS_TYPES = r"Float(?:16|32)|'ns'|\bTime\b"


def make_table(columns: Iterable[Any], rows: Iterable[Iterable[Any]]) -> dict[str, Any]:
    """Return a table in the compact format, which names each column once."""
    return {"columns": list(columns), "rows": [list(row) for row in rows]}


def is_table(data: dict[str, Any]) -> bool:
    """Return whether `data` has the format that `make_table` returns."""
    match data:
        case {"columns": list(columns), "rows": list(rows), **others} if not others:
            return all(isinstance(row, list) and len(row) == len(columns) for row in rows)
    return False


def get_column_names(value: Any) -> Sequence[str] | None:
    """Return the column names of a named tuple or a database row, and None for anything else."""
    cls: type = type(value)
    if isinstance(value, tuple):
        return getattr(cls, "_fields", None)
    if get_class_key(cls) == "sqlalchemy.Row":
        return tuple(value._fields)
    if is_keyed_row_type(cls):
        return tuple(value.keys())
    return None


@lru_cache(maxsize=512)
def is_keyed_row_type(cls: type) -> bool:
    return any(get_class_key(base) in _KEYED_ROW_TYPES for base in cls.__mro__)


def convert_rows_to_table(rows: list[Any]) -> dict[str, Any] | None:
    """Return `rows` as a table if all have the same column names, and otherwise None."""
    column_names = get_column_names(rows[0]) if rows else None
    if column_names and all(get_column_names(row) == column_names for row in rows):
        return make_table(column_names, rows)
    return None


@lru_cache(maxsize=512)
def get_class_key(cls: type) -> str:
    """Return a key such as "pandas.Series", which is stable when a library moves `cls` between its modules."""
    package = str(cls.__module__).partition(".")[0]
    return f"{package}.{cls.__name__}"


def has_scalar_cells(frame: Any) -> bool:
    """Return whether no cell of a pandas or Polars `frame` is a mutable object or a file."""
    columns = frame.iter_columns() if hasattr(type(frame), "iter_columns") else (column for _, column in frame.items())
    object_columns = [column.to_numpy() for column in columns if str(column.dtype).lower() == "object"]
    return all(LEAF_TYPES.issuperset(map(type, column)) for column in object_columns)


def read_cursor(cursor: Any) -> Any:
    """Read a DB-API cursor or a DuckDB relation."""
    if cursor.description is None:  # The statement was not a query.
        return []
    names = [column[0] for column in cursor.description]
    rows = cursor.fetchall()
    if rows and isinstance(rows[0], Mapping):
        return make_table(rows[0], [row.values() for row in rows])
    if rows and (isinstance(rows[0], str | bytes) or not hasattr(rows[0], "__getitem__")):
        return rows  # A row factory converted each row to a scalar or an object.
    return make_table(names, rows)


def _read_sqlalchemy_result(result: Any) -> Any:
    return make_table(result.keys(), result) if getattr(result, "returns_rows", True) else []


def _read_numpy(array: Any) -> Any:
    """Read an array or a scalar."""
    dtype = array.dtype
    if dtype.names:
        columns = [_read_numpy(array[name]) for name in dtype.names]
        if array.ndim == 0:
            return dict(zip(dtype.names, columns, strict=True))
        return make_table(dtype.names, zip(*columns, strict=True))
    if dtype.kind in "mM":
        return _read_numpy_times(array)
    if dtype.kind == "f" and dtype.itemsize != 8:  # Converting via str prevents 0.1 becoming 0.10000000149.
        texts = array.astype(str)
        floats = texts.astype(float)
        is_rounded = dtype.itemsize > 8 and (floats.astype(str).astype(dtype) != array)[array == array].any()
        return texts.tolist() if is_rounded else floats.tolist()
    return array.tolist()


def _read_numpy_times(array: Any) -> Any:
    """Read dates or durations. One that Python's types cannot represent is read as NumPy's text for it."""
    exact = array.reshape(-1)
    rounded = exact.astype(f"{array.dtype.kind}8[us]") if re.search(r"[npfa]s\]", array.dtype.str) else exact
    values = rounded.astype(object)
    for index, is_rounded in enumerate((rounded != exact).tolist()):
        if type(values[index]) is int or (is_rounded and values[index] is not None):
            values[index] = str(exact[index])
    return values.reshape(array.shape).tolist()


def _read_pandas_values(column: Any) -> Any:
    """Read the values of a series or an index."""
    if column.dtype.kind == "f":
        return _read_numpy(column.to_numpy(na_value=float("nan")))
    return column.tolist()


def _is_labeled_index(index: Any) -> bool:
    """Return whether a pandas `index` is anything other than the default row numbers."""
    if any(name is not None for name in index.names):
        return True
    if len(index) == 0:
        return False
    return get_class_key(index.__class__) != "pandas.RangeIndex" or (index.start, index.step) != (0, 1)


def _read_pandas_frame(frame: Any) -> Any:
    names = []
    columns = []
    if _is_labeled_index(frame.index):
        for level, name in enumerate(frame.index.names):
            names.append("index" if name is None else name)
            columns.append(_read_pandas_values(frame.index.get_level_values(level)))
    for name, column in frame.items():
        names.append(name)
        columns.append(_read_pandas_values(column))
    return make_table(names, zip(*columns, strict=True))


def _read_pandas_series(series: Any) -> Any:
    if not _is_labeled_index(series.index):
        return _read_pandas_values(series)
    if series.index.nlevels == 1 and series.index.is_unique:
        return dict(zip(_read_pandas_values(series.index), _read_pandas_values(series), strict=True))
    name = "value" if series.name is None else series.name
    return _read_pandas_frame(series.to_frame(name))


def _read_arrow_table(data: Any) -> Any:
    return make_table(data.column_names, zip(*map(_read_arrow_array, data.columns), strict=True))


def _read_arrow_array(array: Any) -> Any:
    type_name = str(array.type)
    if type_name == "float":
        return array.cast("string").cast("float64").to_pylist()
    if re.search(_INEXACT_ARROW_TYPES, type_name):
        return list(array)
    try:
        return array.to_pylist()
    except OverflowError, ValueError:  # For example, a date out of range. Convert each cell separately.
        return list(array)


def _read_arrow_scalar(scalar: Any) -> Any:
    type_name = str(scalar.type)
    if not scalar.is_valid or not re.search(_INEXACT_ARROW_TYPES, type_name):
        return scalar.as_py()
    if type_name.startswith("struct"):
        return dict(scalar)
    if type_name.startswith(("list", "large_list", "fixed_size_list")):
        return scalar.values
    if type_name.startswith("time64"):
        return scalar.cast("string").as_py()
    return float(scalar.cast("string").as_py()) if type_name == "float" else scalar.as_py()


def _read_polars_frame(frame: Any) -> Any:
    return make_table(frame.columns, zip(*map(_read_polars_series, frame.iter_columns()), strict=True))


def _read_polars_series(series: Any) -> Any:
    type_name = str(series.dtype)
    if re.search(_INEXACT_POLARS_TYPES, type_name):
        if type_name.startswith("Struct"):
            fields = series.struct.unnest()
            rows = zip(series.is_null(), _read_polars_frame(fields)["rows"], strict=True)
            return [None if is_null else dict(zip(fields.columns, row, strict=True)) for is_null, row in rows]
        if series.dtype.is_nested():
            return list(series)
        if series.dtype.is_float():
            series = series.cast(str).cast(float)
        elif (series.to_physical() % 1000 != 0).any():
            series = series.dt.to_string("iso:strict" if type_name.startswith("Datetime") else "iso")
    panic = sys.modules["polars"].exceptions.PanicException  # Not a subclass of `Exception`.
    try:
        return series.to_list()
    except ValueError, OverflowError, panic:  # For example, a date out of range. Bisect to find it.
        if len(series) == 1:
            return [f"[not shown: {series.dtype.base_type()}]"]
        middle = len(series) // 2
        return _read_polars_series(series[:middle]) + _read_polars_series(series[middle:])


TABLE_READERS: dict[str, Callable[[Any], Any]] = {
    "numpy.ndarray": _read_numpy,
    "numpy.generic": _read_numpy,
    "numpy.dtype": str,
    "pandas.ExtensionDtype": str,
    "pandas.DataFrame": _read_pandas_frame,
    "pandas.Series": _read_pandas_series,
    "pandas.Index": _read_pandas_values,
    "pandas.NaTType": lambda missing: None,
    "pandas.NAType": lambda missing: None,
    "pandas.Timestamp": lambda timestamp: timestamp.isoformat(),
    "pandas.Timedelta": lambda delta: delta.isoformat() if delta.nanoseconds else delta.to_pytimedelta(),
    "pandas.Period": str,
    "pandas.Interval": str,
    "polars.DataFrame": _read_polars_frame,
    "polars.LazyFrame": lambda query: query.collect(),
    "polars.Series": _read_polars_series,
    "polars.DataType": str,
    "pyarrow.DataType": str,
    "pyarrow.Schema": lambda schema: {field.name: field.type for field in schema},
    "pyarrow.Table": _read_arrow_table,
    "pyarrow.RecordBatch": _read_arrow_table,
    "pyarrow.RecordBatchReader": lambda reader: reader.read_all(),
    "pyarrow.Array": _read_arrow_array,
    "pyarrow.ChunkedArray": _read_arrow_array,
    "pyarrow.Scalar": _read_arrow_scalar,
    "sqlalchemy.Result": _read_sqlalchemy_result,
    "django.QuerySet": list,
}
