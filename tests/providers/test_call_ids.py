import re

import pytest

import toolwire
from tests.providers.helpers import ID_KEYS, PARTIAL_RESPONSES, dispatch_response, parametrize_provider
from tests.providers.traffic import (
    consume_stream,
    find_values,
    make_chunks,
    make_provider_response,
)


@parametrize_provider
@pytest.mark.parametrize("call_id", ["x", "", " ", None, 0, "\ud83d"])
def test_duplicate_and_blank_ids_become_unique_in_call_and_result(provider, call_id):
    calls = [(call_id, "note", {"a": a}) for a in (1, 2, 2)]
    turn, _ = dispatch_response(provider, make_provider_response(provider, *calls))
    ids = [result.call_id for result in turn.results]
    assert [result.value["a"] for result in turn.results] == [1, 2, 2]
    assert len(set(ids)) == 3
    assert all(re.fullmatch("[A-Za-z0-9]{9}", generated_id) for generated_id in ids[1:])
    paired_by_order = provider in ("gemini", "ollama") and call_id != "x"
    assert find_values(turn.messages, *ID_KEYS) == ([] if paired_by_order else ids + ids)
    assert toolwire.parse(provider, make_provider_response(provider, *calls))[0].id == ("x" if call_id == "x" else None)


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
def test_generated_ids_differ_for_identical_responses_without_response_id(provider):
    response = make_provider_response(provider, ("", "note", {"a": 1}), response_id=None)
    forms = [
        response,
        *PARTIAL_RESPONSES[provider](response),
        consume_stream(provider, make_chunks(provider, response))[0],
    ]
    ids = [dispatch_response(provider, form)[0].results[0].call_id for form in forms + forms[:-1]]
    assert len(set(ids)) == len(ids)


@parametrize_provider
def test_generated_ids_differ_between_turns(provider):
    turns = [
        dispatch_response(provider, make_provider_response(provider, (None, "note", {"a": a}), response_id=f"r{a}"))[0]
        for a in (1, 2)
    ]
    assert turns[0].results[0].call_id != turns[1].results[0].call_id
