"""Rows written by earlier releases load without loss."""

import json
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from tests.payloads import make_response
from tests.pending import every_state
from tests.pending.every_state import EDITED_TEXT, LONG_TEXTS, OWNER
from tests.pending.format_1_tools import make_registry
from toolwire import ANY_OWNER, Answer, Approve, InvalidArguments, NotAllowed, Row, StoreError


def restore_sql_dump(tmp_path, edit=lambda dump: dump):
    with closing(sqlite3.connect(tmp_path / "saved.db")) as database:
        database.executescript(edit(Path(__file__).with_name("format_1.sql").read_text()))
    return make_registry(f"sqlite:///{tmp_path}/saved.db")


def test_format_1_pending_calls_can_be_settled(tmp_path):
    tools = restore_sql_dump(tmp_path)
    book, pick = tools.pending("ada")
    assert book.arguments == {"traveller": {"name": "Zoë", "bags": 0}, "day": "2030-01-02", "cabin": "economy"}
    tools.settle(pick.id, Answer("b"), owner="ada")
    turn = tools.settle(book.id, Approve(), owner="ada")
    assert [result.status for result in turn.results] == ["ok", "ok", "ok", "ok", "error"]
    assert turn.results[1].value["day"] == date(2030, 1, 2)
    assert turn.results[1].value["key"] in Path(__file__).with_name("format_1.sql").read_text()
    assistant, results = turn.messages
    assert assistant["content"][0] == {"reasoningContent": {"redactedContent": b"\xff\x00"}}
    assert results["content"][0]["toolResult"]["content"][1]["image"]["source"]["bytes"] == b"\x89PNG\r\n\x1a\n"


def test_format_1_results_load_without_loss(tmp_path):
    tools = restore_sql_dump(tmp_path)
    turn = tools.dispatch_all("openai", make_response(), key="finished")
    edited, denied = turn.results
    assert (edited.value["cabin"], denied.status, turn.just_finished) == ("first", "denied", False)
    assert "Too dear" in turn.messages[2]["content"]
    assert [result.name for result in tools.unknown(ANY_OWNER)] == ["book"]


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [('"format":1', '"format":4', "has format 4"), ('"calls":', '"calls"', "damaged")],
)
def test_unsupported_or_corrupt_record_raises_store_error(tmp_path, old, new, expected_message):
    with pytest.raises(StoreError, match=expected_message):
        restore_sql_dump(tmp_path, lambda dump: dump.replace(old, new)).pending("ada")


def load_snapshot(format_version):
    return json.loads(Path(__file__).with_name(f"every_state_{format_version}.json").read_text())


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def snapshot(request):
    return load_snapshot(request.param)


def load_rows(url, snapshot, ran):
    tools = every_state.make_registry(url, ran)
    for row in snapshot["rows"]:
        for version in range(1, row[1] + 1):
            assert tools.store.put(Row(*row)._replace(version=version))
    return tools


def assert_turns_unchanged(tools, turns):
    for turn in json.loads(json.dumps(turns).replace('"pin": "1234"', '"pin": "**********"')).values():  # Now masked.
        assert {"id": turn["id"], **every_state.summarize_turn(tools.turn(turn["id"], OWNER, resume=False))} == turn
    assert len(tools.history(OWNER)) == sum(len(turn["results"]) for turn in turns.values())
    assert [turn.id for turn in tools.unresumed(OWNER)] == [
        turns[name]["id"] for name in ("unresumed", "expired", "lost")
    ]


def assert_turns_can_finish(tools, turns, ran):
    tools.prune(0)
    timed_out, lost, *lost_batch = tools.unknown(OWNER)
    assert [timed_out.arguments, lost.arguments] == [{"how": "time out"}, {"how": "die"}]
    expected_ids = [id for id, status, *_ in turns["lost batch"]["results"] if status == "unknown"]
    assert [result.stored_id for result in lost_batch] == expected_ids
    displayed_refs = [
        call.arguments["ref"] for call in tools.pending(OWNER) if call.name == "pay" and call.owner_may_approve
    ]
    for name in ("waiting", "queued", "large"):
        for id, arguments, *_ in turns[name]["pending"]:
            turn = tools.settle(id, Approve() if arguments else Answer("home"), owner=OWNER)
        assert turn.just_finished
        assert {result.status for result in turn.results[:3]} == {"ok"}
        assert every_state.summarize_turn(turn)["messages"] == tools.turn(turn.id, OWNER).messages
    assert [*ran[:2], *ran[3:]] == displayed_refs
    edited = tools.turn(turns["queued"]["id"], OWNER).results[1]
    assert (edited.value, edited.text.startswith("The user changed")) == ({"paid": "3"}, True)


def test_stored_turn_in_each_state_loads_as_its_release_read_it(url, snapshot):
    assert_turns_unchanged(load_rows(url, snapshot, []), snapshot["turns"])


def test_stored_pending_calls_can_be_settled_and_unknown_outcomes_survive_prune(url, snapshot):
    ran = []
    assert_turns_can_finish(load_rows(url, snapshot, ran), snapshot["turns"], ran)


def test_format_2_preserves_approver_decision_and_metadata(url):
    snapshot = load_snapshot(2)
    tools = load_rows(url, snapshot, [])
    turn = tools.turn(snapshot["turns"]["with an approver"]["id"], OWNER)
    decision = turn.results[0].decision
    assert (decision.by, decision.reason, decision.original_arguments["amount"]) == ("maria", "Less", "12.50")
    assert turn.metadata == {"chat": "c7"}
    with pytest.raises(NotAllowed):
        tools.settle(turn.pending[0].id, Approve(), owner=OWNER)


def test_stored_turn_with_long_texts_and_edited_call_can_be_approved(url, snapshot):
    load_rows(url, snapshot, []).prune(0)
    stored_turn = snapshot["turns"]["parts"]
    for id, *_ in stored_turn["pending"]:
        # A new registry has no cached parts, so each settle reads what the previous one wrote.
        turn = every_state.make_registry(url, []).settle(id, Approve(), owner=OWNER)
    assert turn.just_finished

    turn = every_state.make_registry(url, []).turn(turn.id, OWNER)
    executed_texts = [EDITED_TEXT, *LONG_TEXTS[1:]]
    assert [result.arguments["text"] for result in turn.results] == executed_texts
    assert [result.value[0] for result in turn.results] == [text.upper() for text in executed_texts]
    assert [len(result.media[0].data) for result in turn.results] == [1_008] * len(LONG_TEXTS)
    assert every_state.summarize_turn(turn)["results"][0] == stored_turn["results"][0]
    assert [block["input"]["text"] for block in turn.messages[0]["content"]] == LONG_TEXTS


def test_format_2_parts_preserve_metadata_and_arguments_before_edit(url):
    snapshot = load_snapshot(2)
    turn_id = snapshot["turns"]["parts"]["id"]
    (record,) = [json.loads(row[-1]) for row in snapshot["rows"] if row[0] == turn_id]
    assert "part" in record["metadata"] and "part" in record["calls"][0]["shown_before_edit"]

    turn = load_rows(url, snapshot, []).turn(turn_id, OWNER)
    assert turn.metadata == {"note": "m" * 1_100}
    assert turn.results[0].decision.original_arguments == {"text": LONG_TEXTS[0]}


def test_stored_interactive_call_preserves_repairs_and_check_answer(url, snapshot):
    tools = load_rows(url, snapshot, [])
    ((id, *_),) = snapshot["turns"]["repaired"]["pending"]
    with pytest.raises(InvalidArguments):
        tools.settle(id, Answer("z"), owner=OWNER)
    (result,) = tools.settle(id, Answer("b"), owner=OWNER).results
    assert (result.value, result.arguments, len(result.repairs)) == ("b", {"options": ["a", "b"]}, 1)


def test_format_2_reissued_call_is_approved_only_by_its_new_id(url):
    snapshot = load_snapshot(2)
    tools = load_rows(url, snapshot, [])
    ((id, *_),) = snapshot["turns"]["reissued"]["pending"]
    stale_id = id.rpartition(".")[0]
    assert [call.id for call in tools.settle(stale_id, Approve(), owner=OWNER).pending] == [id]
    assert tools.settle(id, Approve(), owner=OWNER).results[0].value[0] == "A"


def test_format_2_preserves_who_cancelled_a_call(url):
    snapshot = load_snapshot(2)
    (result,) = load_rows(url, snapshot, []).turn(snapshot["turns"]["cancelled"]["id"], OWNER).results
    assert (result.status, result.decision.by) == ("cancelled", OWNER)
