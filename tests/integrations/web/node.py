"""Runs a script under Node, with the example's packages, and calls its functions."""

import fcntl
import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.programs import require_program

EXAMPLE = Path(__file__).parents[3] / "examples/travel"

_COMMAND_LOOP = """
import { createInterface } from "node:readline";
console.log = console.error;
for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  const outcome = await handleCommand(...command).then((value) => ({ value }), (error) => ({ error: error.stack }));
  process.stdout.write(JSON.stringify(outcome) + "\\n");
}
process.exit();
"""


def build_example():
    """Build the example once per test run, across all workers."""
    require_program(shutil.which("node") and shutil.which("npm"), "Node.js")
    run_id = os.environ.get("PYTEST_XDIST_TESTRUNUID", str(os.getpid()))
    (EXAMPLE / "dist").mkdir(exist_ok=True)
    marker = EXAMPLE / "dist/.built-for"
    with marker.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if marker.read_text() != run_id:
            subprocess.run([EXAMPLE / "build"], check=True, timeout=300)
            marker.write_text(run_id)


@contextmanager
def start_node(script):
    """Start `script`, and yield a function that calls its `async function handleCommand(...)`."""
    build_example()
    source = (Path(__file__).parent / script).read_text() + _COMMAND_LOOP
    command = ["node", "--input-type=module", "--eval", source]
    with subprocess.Popen(command, cwd=EXAMPLE, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def call_node(*arguments):
            print(json.dumps(arguments), file=process.stdin, flush=True)
            if not select.select([process.stdout], [], [], 60)[0]:
                process.kill()
                raise TimeoutError(f"Node timed out on {arguments}")
            outcome = json.loads(process.stdout.readline())
            assert "error" not in outcome, outcome["error"]
            return outcome.get("value")

        yield call_node
