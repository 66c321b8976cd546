"""Dispatch calls to a tool that returns given values."""

import json

from tests.payloads import make_response
from toolwire import Limits, ToolRegistry


def dispatch_values(*values, provider="openai", max_size=100_000, **options):
    """Return a turn with one call for each of `values`."""
    tools = ToolRegistry(limits=Limits(max_result_size=max_size))

    def get_value(index: int):
        return values[index]

    tools.register(get_value, name="get", **options)
    calls = [("get", {"index": index}) for index in range(len(values))]
    return tools.dispatch_all(provider, make_response(*calls, provider=provider))


def dispatch_value(value, **options):
    (result,) = dispatch_values(value, **options).results
    return result


def encode_and_parse(value):
    result = dispatch_value(value)
    assert result.status == "ok"
    return json.loads(result.text)
