import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.code_mode.killed_worker import create_registry
from toolwire import Approve


def recover_program(tools, owner):
    """Do what an operator would, and return the program's result, if it was stored, and the unknown recipients."""
    unknown_recipients = ""
    for _ in range(10):
        for result in tools.unknown(owner):
            unknown_recipients += result.arguments["to"]
            tools.record_outcome(result.stored_id, None, owner=owner)
        for call in tools.pending(owner):
            tools.settle(call.id, Approve(), owner=owner)
        programs = [result for result in tools.history(owner) if result.name == "run_code"]
        if not programs:
            return None, unknown_recipients
        (result,) = tools.turn(programs[0].stored_id.partition(".")[0], owner=owner).results
        if result.status != "pending":
            return result, unknown_recipients
    pytest.fail("The program did not finish.")


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_worker_killed_at_each_step_causes_each_side_effect_at_most_once(tmp_path):
    command = [sys.executable, "-m", "tests.code_mode.killed_worker", tmp_path]
    step_counts = map(int, subprocess.check_output(command, cwd=Path(__file__).parents[2]).split())
    time.sleep(0.6)  # The lease of the last worker.
    tools = create_registry(tmp_path)

    for key, step_count in zip((None, "key"), step_counts, strict=True):
        assert step_count > 15
        for owner in (f"{key}-{index}" for index in range(step_count)):
            result, unknown_recipients = recover_program(tools, owner)
            effects = (tmp_path / f"{owner}.log").read_text()
            assert len(effects) == len(set(effects)), owner
            if result is None:  # The worker died before the program first had to be stored.
                assert (key, effects) == (None, "a"), owner
            else:
                assert result.text == "done", owner
                assert set(effects + unknown_recipients) == set("abcdef"), owner
