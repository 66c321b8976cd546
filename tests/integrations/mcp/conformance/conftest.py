"""Run the official conformance suite, the npm package `@modelcontextprotocol/conformance`."""

import fcntl
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.programs import require_program

DIRECTORY = Path(__file__).parent


@pytest.fixture(scope="session")
def suite_program():
    """Install the suite if package.json has changed, once across all workers."""
    require_program(shutil.which("node") and shutil.which("npm"), "Node.js")
    with (DIRECTORY / "package.json").open() as package:
        fcntl.flock(package, fcntl.LOCK_EX)
        subprocess.run([DIRECTORY / "install"], check=True, timeout=300)
    return DIRECTORY / "node_modules/.bin/conformance"


@pytest.fixture
def run_suite(suite_program, tmp_path):
    """Return a function that runs the suite, and returns the checks of each scenario by its result directory."""

    def run_scenarios(*arguments):
        process = subprocess.run([suite_program, *arguments, "-o", tmp_path], capture_output=True, timeout=200)
        checks = {path.parent.name: json.loads(path.read_text()) for path in tmp_path.rglob("checks.json")}
        assert checks, process.stderr.decode()
        return checks

    return run_scenarios
