import io
import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from toolwire.cli import main


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error_line(self):
        """The single error line that a failed command prints."""
        assert self.status
        assert "Traceback" not in self.err
        (line,) = [line for line in self.err.splitlines() if line.startswith("toolwire: ")]
        assert self.err.endswith(line + "\n")
        return line


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("app.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def toolwire(capfd, monkeypatch):
    def run_command(*arguments, stdin=""):
        capfd.readouterr()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        return CommandResult(main(arguments), *capfd.readouterr())

    return run_command


@pytest.fixture
def write_target(working_directory):
    def write_file(data):
        (working_directory / "tools.json").write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        return "tools.json"

    return write_file


@pytest.fixture
def count_payments(working_directory):
    (working_directory / "payments").touch()
    return lambda: (working_directory / "payments").read_text().count("paid")


@pytest.fixture
def tools(toolwire, monkeypatch):
    monkeypatch.setenv("APP_STORE", "sqlite:///calls.db")
    assert toolwire("pending", "app:tools").out == "No calls are waiting.\n"
    return sys.modules.pop("app").tools  # the command gets a registry of its own
