import pytest

from tests.providers.helpers import (
    CALL_WITH_PATH,
    FIRST_CALL,
    SECOND_CALL,
    dispatch_events,
    dispatch_response,
    dispatch_stream,
)
from tests.providers.traffic import (
    find_values,
    make_chunks,
    make_provider_response,
    make_registry,
    summarize_turn,
    to_sdk_object,
)
from toolwire import testing


@pytest.mark.parametrize("missing", [("delta",), ("delta", "added"), ("delta", "added", "done"), ("done",)])
def test_responses_stream_tolerates_missing_events(missing):
    response = make_provider_response("openai-responses", CALL_WITH_PATH, SECOND_CALL, text="Hi")
    events = [event for event in make_chunks("openai-responses", response) if not event["type"].endswith(missing)]
    assert summarize_turn(dispatch_stream("openai-responses", events)[0]) == summarize_turn(
        make_registry()[0].dispatch_all("openai-responses", response)
    )


def test_responses_replay_omits_arguments_above_request_limit():
    turn, ran = dispatch_response(
        "openai-responses", make_provider_response("openai-responses", ("x", "note", {"path": "p" * 2**20}))
    )
    assert len(ran[0][1]) == 2**20
    assert find_values(turn.messages, "arguments") == ["{}"]


@pytest.mark.parametrize(("namespace", "expected_runs"), [("crm", False), ("tools", False), ("note", True)])
def test_responses_call_in_other_namespace_does_not_run(run_response, namespace, expected_runs):
    response = make_provider_response("openai-responses", FIRST_CALL)
    response["output"][0]["namespace"] = namespace
    turn, ran = run_response("openai-responses", response)
    assert (bool(ran), turn.messages[0]["name"], turn.messages[0]["namespace"]) == (expected_runs, "note", namespace)


def test_responses_replay_uses_wire_names_for_nested_sdk_fields():
    tool = {
        "type": "function",
        "name": "f",
        "parameters": {"properties": {"from_": {}}},
        "strict": False,
        "async": True,
    }
    output = [{"type": "tool_search_output", "id": "t", "execution": "server", "status": "completed", "tools": [tool]}]
    response = to_sdk_object("openai-responses", make_provider_response("openai-responses") | {"output": output})
    assert make_registry()[0].dispatch_all("openai-responses", response).messages == output


def test_responses_turn_ending_in_program_output_continues(run_response):
    output = [{"type": "program_output", "id": "p", "call_id": "c", "result": "42", "status": "completed"}]
    assert (
        run_response("openai-responses", make_provider_response("openai-responses") | {"output": output})[0].stop
        == "continue"
    )


@pytest.mark.parametrize(("final", "expected_value"), [("{}", 1), ("", 1), ('{"a": 2}', 2)])
def test_responses_stream_keeps_deltas_when_final_events_have_no_arguments(final, expected_value):
    events = testing.stream("openai-responses", ("note", {"a": 1}))
    *_, arguments_done, item_done, completed = events
    for container in (arguments_done, item_done["item"], completed["response"]["output"][0]):
        container["arguments"] = final
    turn, ran = dispatch_events("openai-responses", events)
    assert ran == [(expected_value, "ALL")]
    assert turn.messages[0]["arguments"] == f'{{"a": {expected_value}}}'
