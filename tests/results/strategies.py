"""Hypothesis strategies for JSON values that often exceed a size limit."""

from hypothesis import strategies as st

texts = st.text(max_size=8) | st.builds(lambda text, times: text * times, st.text(max_size=5), st.integers(1, 300))
keys = st.sampled_from(["...", "", "a/b", "~", "0"]) | st.text(max_size=6) | texts
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts


def _make_containers(inner):
    lists = st.lists(inner, max_size=5)
    return lists | st.dictionaries(keys, inner, max_size=6)


_trees = st.recursive(scalars | st.just(10**300), _make_containers, max_leaves=15)
_long_lists = st.builds(lambda item, times: [item] * times, _trees, st.integers(0, 40))
_wide_objects = st.builds(lambda item, times: {f"k{n}": item for n in range(times)}, _trees, st.integers(0, 40))
json_values = _make_containers(_trees | _long_lists | _wide_objects)
