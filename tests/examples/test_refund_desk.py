"""The refund desk example. Each command imports `desk` anew, so the commands share only the SQLite files."""

import runpy
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "refund_desk"


@pytest.fixture
def run_script(tmp_path, monkeypatch, capsys):
    """Return a function that runs a script as `__main__`, and returns its output lines or its exit message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE_DIRECTORY)

    def run_main(script, arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments.split()])
        try:
            runpy.run_path(str(EXAMPLE_DIRECTORY / script), run_name="__main__")
        except SystemExit as error:
            print(error.code)
        finally:
            del sys.modules["desk"]
        return capsys.readouterr().out.splitlines()

    return run_main


def test_refund_desk_manager_edits_approves_batch_and_remembers_approval(run_script, tmp_path):
    assert run_script("chat.py", "guest refund A-1 5000") == ["Only staff may use the refund desk."]
    request = "ana refund A-2 50 A-3 500 A-4 200 A-5 300 A-6 600"
    first_lines = run_script("chat.py", request)
    assert first_lines[0] == "Refunded 50 EUR."
    assert ["has not run yet" in line for line in first_lines[1:]] == [True] * 4

    ids, descriptions = zip(*[line.split(maxsplit=1) for line in run_script("manager.py", "maria list")], strict=True)
    assert descriptions[0] == "ana Refund 500 EUR on order 'A-3'."
    assert "may not decide" in run_script("manager.py", f"ana approve {ids[0]} {ids[1]}")[0]
    assert run_script("manager.py", f"maria edit {ids[0]} 400") == ["A-3 ok"]
    assert run_script("manager.py", f"maria approve {ids[1]} {ids[2]}") == ["A-4 ok", "A-5 ok"]
    assert run_script("manager.py", f"maria remember {ids[3]}") == ["A-6 ok"]
    assert run_script("chat.py", "ana resume")[1].startswith("Order A-3: An approver changed the arguments")
    assert run_script("chat.py", request)[-1] == "Refunded 600 EUR."  # A retry pays nothing.

    within_limit, over_limit = run_script("chat.py", "ana refund A-7 700 A-8 5000")
    assert (within_limit, "has not run yet" in over_limit) == ("Refunded 700 EUR.", True)
    assert run_script("manager.py", "maria revoke") == ["Revoked the remembered approval of refund."]
    assert "has not run yet" in run_script("chat.py", "ana refund A-9 700")[0]

    assert run_script("manager.py", "maria history") == [
        "guest {'order': 'A-1', 'amount': 5000} error -",
        "ana {'order': 'A-2', 'amount': 50} ok -",
        "ana {'order': 'A-3', 'amount': 400} ok maria",
        "ana {'order': 'A-4', 'amount': 200} ok maria",
        "ana {'order': 'A-5', 'amount': 300} ok maria",
        "ana {'order': 'A-6', 'amount': 600} ok maria",
        "ana {'order': 'A-7', 'amount': 700} ok maria (remembered)",
        "ana {'order': 'A-8', 'amount': 5000} pending -",
        "ana {'order': 'A-9', 'amount': 700} pending -",
    ]
    with closing(sqlite3.connect(tmp_path / "bank.db")) as bank:
        amounts = [amount for (amount,) in bank.execute("SELECT amount FROM refunds ORDER BY order_number")]
    assert amounts == [50, 400, 200, 300, 600, 700]
