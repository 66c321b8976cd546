import asyncio
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import monotonic

import pytest

from tests.code_mode.helpers import arun_code, run_code
from toolwire import Limits


def list_sandbox_pids():
    """Return the ids of this process's own sandbox processes."""
    pids = [pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()]
    return [int(pid) for pid in pids if Path(f"/proc/{pid}/comm").read_text().strip() == "monty"]


@pytest.mark.parametrize(
    ("limits", "statement", "expected"),
    [
        (Limits(max_program_seconds=0.1), "while True: pass", "limit of 0.1 seconds of processor time"),
        (Limits(max_program_memory=10_000_000), "x = 'a' * 20_000_000", "memory limit of 10000000 bytes"),
        (Limits(), "x = ['a' * 1_000_000] * 10_000; await send(to=x)", "memory limit of 134217728 bytes"),
        (Limits(max_program_calls=3), "await asyncio.gather(*[send(to='b') for _ in range(3)])", "3 tool calls"),
        (Limits(), "await asyncio.sleep(61)", "limit of 60 seconds"),
    ],
)
def test_limit_cannot_be_caught_and_reports_earlier_calls(create_tools, sent, limits, statement, expected):
    code = f"await send(to='a')\ntry:\n    {statement}\nexcept BaseException:\n    pass"

    result = run_code(create_tools(limits=limits), code)

    assert result.status == "error"
    assert expected in result.text
    assert 'send, 1 ok: [{"to":"a"}]' in result.text
    assert sent == ["a"]


def test_time_limit_spans_sleeps(create_tools):
    code = "import time\nwhile True:\n    time.sleep(0.001)\n    for _ in range(100_000): pass"

    assert "processor time" in run_code(create_tools(limits=Limits(max_program_seconds=0.2)), code).text


def test_default_limits_allow_5000_calls(tools, sent):
    assert run_code(tools, "len(await asyncio.gather(*[send(to=str(i)) for i in range(5000)]))").value == 5000
    assert sent == list(map(str, range(5000)))


@pytest.mark.parametrize("expression", ["open(path).read()", "os.getenv('PATH')", "os.listdir('/')"])
def test_sandbox_refuses_files_and_environment_behind_the_static_check(tools, tmp_path, monkeypatch, expression):
    path = tmp_path / "data.txt"
    path.write_text("private")
    monkeypatch.setattr("toolwire.code_mode.extension.check_program", lambda *arguments: None)

    result = run_code(tools, f"import os\npath = {str(path)!r}\n{expression}")

    assert result.status == "error"
    assert "PermissionError" in result.text or "not supported" in result.text


def test_sleep_delays_the_next_call(tools):
    times = []
    tools.register(lambda: times.append(monotonic()), name="record")

    run_code(tools, "await record()\nawait asyncio.sleep(0.2)\nawait record()")

    assert times[1] - times[0] >= 0.19


def test_random_differs_between_programs_and_survives_a_sleep(tools):
    code = "import random, time\nfirst = random.random()\ntime.sleep(0.001)\n[first, random.random()]"

    assert len({*run_code(tools, code).value, *run_code(tools, code).value}) == 4


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_crashed_sandbox_costs_one_call(tools, sent):
    @tools.tool
    def kill_sandbox() -> None:
        (pid,) = list_sandbox_pids()
        os.kill(pid, signal.SIGKILL)

    result = run_code(tools, "await send(to='a')\nawait kill_sandbox()\nawait send(to='b')")

    assert result.text.startswith("The sandbox crashed")
    assert "send, 1 ok" in result.text
    assert run_code(tools, "await send(to='c')").value == "sent"
    assert sent == ["a", "c"]
    assert list_sandbox_pids() == []


def test_programs_run_together_from_threads_and_tasks(tools):
    barrier = threading.Barrier(16, timeout=30)
    tools.register(lambda: barrier.wait() >= 0, name="meet")
    programs = [f"await meet() and {index}" for index in range(16)]

    async def run_tasks():
        return await asyncio.gather(*[arun_code(tools, code) for code in programs[8:]])

    with ThreadPoolExecutor(8) as pool:
        thread_results = pool.map(lambda code: run_code(tools, code), programs[:8])
        task_results = asyncio.run(run_tasks())

    assert [result.value for result in (*thread_results, *task_results)] == list(range(16))


def test_cancelled_program_makes_no_further_call(tools, sent):
    async def cancel_program():
        started = asyncio.Event()

        @tools.tool
        async def wait_forever() -> None:
            started.set()
            await asyncio.Event().wait()

        task = asyncio.create_task(arun_code(tools, "await wait_forever()\nawait send(to='a')"))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_program())

    assert sent == []
    assert sys.platform != "linux" or list_sandbox_pids() == []


FORK_SCRIPT = """
import asyncio, os, signal
from tests.code_mode.helpers import arun_code, run_code
from toolwire import ToolRegistry

tools = ToolRegistry(code_mode=True)
tools.register(lambda: 1, name="get_one")
for generation in range(3):
    signal.alarm(60)
    code = f"import time\\ntime.sleep(0.001)\\nawait get_one() + {generation}"
    results = [run_code(tools, code), asyncio.run(arun_code(tools, code)), run_code(tools, "1/0")]
    print(results[0].value, results[1].value, results[2].status, flush=True)
    if generation < 2 and os.fork():
        os.wait()
        break
print(run_code(tools, "'done'").value, flush=True)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_programs_run_after_fork():
    root = Path(__file__).parents[2]

    process = subprocess.run([sys.executable, "-c", FORK_SCRIPT], capture_output=True, text=True, cwd=root, check=True)

    assert process.stdout.splitlines() == ["1 1 error", "2 2 error", "3 3 error", "done", "done", "done"]
