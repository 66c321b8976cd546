import json
import re
from collections import namedtuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.results.helpers import dispatch_value
from tests.results.strategies import json_values


def parse_omitted_count(marker):
    return int(re.search(r"(\d+) (more items|more keys|characters) truncated", marker)[1])


def assert_truncation_of(truncated, complete):
    """Check that `truncated` contains only data from `complete`, and that its markers count the rest."""
    if truncated == complete:
        return
    if isinstance(complete, list):
        if isinstance(truncated[-1], str) and "more items truncated" in truncated[-1]:
            *truncated, marker = truncated
            assert len(truncated) + parse_omitted_count(marker) == len(complete)
        for retained, original in zip(truncated, complete, strict=False):
            assert_truncation_of(retained, original)
    elif isinstance(complete, dict):
        markers = [value for key, value in truncated.items() if key not in complete]
        assert len(truncated) - len(markers) + sum(map(parse_omitted_count, markers)) == len(complete)
        for key in truncated.keys() & complete.keys():
            assert_truncation_of(truncated[key], complete[key])
    else:
        start, count, end = re.split(r"\[\.\.\. (\d+) characters truncated \.\.\.\]", truncated)
        assert str(complete).startswith(start)
        assert str(complete).endswith(end)
        assert len(start) + int(count) + len(end) == len(str(complete))


@settings(max_examples=300, deadline=None, derandomize=True)
@given(json_values, st.integers(50, 400) | st.integers(50, 5000))
def test_truncate_json_any_value_yields_valid_json_within_limit(value, limit):
    text = dispatch_value(value, max_size=limit).text
    assert len(text) <= limit
    assert_truncation_of(json.loads(text), value)


@pytest.mark.parametrize("as_text", [False, True])
def test_truncate_json_page_preserves_whole_rows_and_cursor(as_text):
    rows = [{"id": n, "note": "é" * 80} for n in range(20_000)]
    page = {"total": 20_000, "rows": rows, "next_cursor": "c" * 300}
    value = json.dumps(page, indent=2) if as_text else page
    result = dispatch_value(value)
    truncated = json.loads(result.text)
    assert 99_000 < len(result.text) <= 100_000
    assert (truncated["total"], truncated["next_cursor"]) == (20_000, page["next_cursor"])
    *retained, marker = truncated["rows"]
    assert retained == rows[: len(retained)]
    assert len(retained) + parse_omitted_count(marker) == 20_000
    assert result.value is value


def test_truncate_json_long_documents_preserve_small_fields():
    documents = [{"title": f"Part {n}", "body": "word " * 20_000, "url": f"/{n}"} for n in range(10)]
    truncated = json.loads(dispatch_value(documents, max_size=10_000).text)
    assert [(document["title"], document["url"]) for document in truncated] == [
        (f"Part {n}", f"/{n}") for n in range(10)
    ]


@pytest.mark.parametrize("row", [{"name": "x" * 30}, 7])
def test_truncate_json_wide_object_preserves_trailing_cursor(row):
    value = {f"id{n}": row for n in range(5000)} | {"next_cursor": "abc"}
    truncated = json.loads(dispatch_value(value, max_size=1000).text)
    assert (truncated["id0"], truncated["next_cursor"]) == (row, "abc")


def test_truncate_text_preserves_start_and_end():
    text = "Build started.\n" + "compiling\n" * 50_000 + "error: no such file"
    truncated = dispatch_value(text, max_size=500).text
    assert truncated.startswith("Build started.")
    assert truncated.endswith("error: no such file")
    assert len(truncated) <= 500
    assert_truncation_of(truncated, text)


@pytest.mark.parametrize("value", ["x" * 100, ["x" * 100], {"a": "x" * 100}, {"x" * 100}, 10**100])
@pytest.mark.parametrize("limit", [5, 20, 40])
def test_truncation_limit_smaller_than_marker_is_enforced(value, limit):
    assert 0 < len(dispatch_value(value, max_size=limit).text) <= limit


def test_truncate_json_text_preserves_number_precision():
    text = '{"balance": 1234.000000000000000001, "share": 0.30000000000000004, "log": "' + "x" * 500 + '"}'
    truncated = json.loads(dispatch_value(text, max_size=200).text)
    assert (truncated["balance"], truncated["share"]) == ("1234.000000000000000001", 0.1 + 0.2)


def test_truncate_json_table_preserves_columns_and_whole_rows():
    Sale = namedtuple("Sale", "city sold")
    truncated = json.loads(dispatch_value([Sale("Oslo", n) for n in range(5000)], max_size=500).text)
    *rows, marker = truncated["rows"]
    assert (truncated["columns"], rows) == (
        ["city", "sold"],
        [["Oslo", n] for n in range(5000 - parse_omitted_count(marker))],
    )


def test_truncate_json_omits_wide_rows_before_small_fields():
    links = {f"link{n}": "https://example.com/" + "x" * 40 for n in range(12)}
    rows = [{"id": n, "body": "word " * 500, **links} for n in range(300)]
    *retained, _ = json.loads(dispatch_value(rows, max_size=2500).text)
    assert [row | {"body": ""} for row in retained] == [{"id": n, "body": "", **links} for n in range(2)]
