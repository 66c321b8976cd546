"""Values of data libraries that Python's built-in types would change."""

import pytest

from tests.results.helpers import encode_and_parse

numpy, pandas, polars, pyarrow = map(pytest.importorskip, ("numpy", "pandas", "polars", "pyarrow"))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (pandas.Series([float("inf"), float("-inf"), float("nan")]), ["Infinity", "-Infinity", None]),
        (pandas.Series(pandas.to_timedelta([999, 1000])), ["P0DT0H0M0.000000999S", "PT0.000001S"]),
        (numpy.array([[999, 1000]], "timedelta64[ns]"), [["999 nanoseconds", "PT0.000001S"]]),
        (numpy.array([3], "timedelta64[M]"), ["3 months"]),
        (numpy.array(["10000-01-01"], "datetime64[D]"), ["10000-01-01"]),
        (numpy.array([1], "datetime64[ns]"), ["1970-01-01T00:00:00.000000001"]),
        (polars.Series([999, None]).cast(polars.Duration("ns")), ["PT0.000000999S", None]),
        (polars.Series([1]).cast(polars.Datetime("ns")), ["1970-01-01T00:00:00.000000001"]),
        (
            polars.Series([{"a": [0.1]}, None], dtype=polars.Struct({"a": polars.List(polars.Float32)})),
            [{"a": [0.1]}, None],
        ),
        (pyarrow.array([0.1, None], pyarrow.float32()), [0.1, None]),
        (pyarrow.array([{"a": [0.1]}], pyarrow.struct({"a": pyarrow.list_(pyarrow.float32())})), [{"a": [0.1]}]),
        (pyarrow.array([999], pyarrow.time64("ns")), ["00:00:00.000000999"]),
    ],
)
def test_value_outside_python_types_is_not_changed(value, expected):
    assert encode_and_parse(value) == expected
