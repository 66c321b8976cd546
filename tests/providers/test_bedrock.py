from tests.providers.helpers import FIRST_CALL, PDF, dispatch_response, dispatch_returning, dispatch_stream
from tests.providers.traffic import (
    find_values,
    make_provider_response,
)


def test_bedrock_stream_rebuilds_citations_and_redacted_reasoning():
    deltas = [(0, {"reasoningContent": {"redactedContent": chunk}}) for chunk in (b"a", b"b")]
    deltas += [(1, {"text": "Yes."}), (1, {"citation": {"title": "T"}})]
    events = [{"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}} for index, delta in deltas]
    turn, _ = dispatch_stream("bedrock", [*events, {"messageStop": {"stopReason": "end_turn"}}])
    cited = {"citationsContent": {"content": [{"text": "Yes."}], "citations": [{"title": "T"}]}}
    assert (turn.text, turn.messages[0]["content"]) == (
        "Yes.",
        [{"reasoningContent": {"redactedContent": b"ab"}}, cited],
    )


def test_bedrock_binary_fields_are_replayed_as_bytes():
    for redacted in (b"\xff\x00", "/wA="):
        response = make_provider_response("bedrock", FIRST_CALL)
        response["output"]["message"]["content"].insert(0, {"reasoningContent": {"redactedContent": redacted}})
        assert find_values(dispatch_response("bedrock", response)[0].messages, "redactedContent") == [b"\xff\x00"]


def test_bedrock_document_names_are_valid_and_unique():
    names = find_values(dispatch_returning("bedrock", PDF).result_messages, "name")
    assert len(set(names)) == 2
    assert all(name.startswith("q3 report v2 pdf (") for name in names)
