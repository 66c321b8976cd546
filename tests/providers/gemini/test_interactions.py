from tests.providers.helpers import FIRST_CALL, SECOND_CALL, dispatch_response
from tests.providers.traffic import (
    make_provider_response,
)


def test_stored_interaction_runs_only_calls_of_last_turn():
    response = make_provider_response("gemini-interactions", FIRST_CALL, SECOND_CALL)
    response["steps"].insert(1, {"type": "function_result", "call_id": "x", "result": "1"})
    response["steps"].insert(0, {"type": "user_input", "content": [{"type": "text", "text": "Hi"}]})
    turn, ran = dispatch_response("gemini-interactions", response)
    assert (ran, len(turn.messages)) == ([(2, "ALL")], 2)
