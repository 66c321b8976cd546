import inspect
import re
import shutil
import subprocess
import sys
from annotationlib import Format
from pathlib import Path

import pytest

import toolwire
from tests.programs import require_program

ROOT = Path(__file__).parents[1]
INTERFACES = ("Store", "MemoryStore", "Validator", "Provider")  # Users implement these methods, and don't call them.


def run_command(*command, cwd):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True, timeout=300).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_base_install_runs_demo_outside_checkout(source, tmp_path):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if source == "wheel":
        run_command(*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT, cwd=tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        require_program(shutil.which("git") and (ROOT / ".git").exists(), "git, or this project's repository,")
        requirement = f"git+{ROOT.as_uri()}"
    run_command(*uv, "venv", "--python", sys.executable, "venv", cwd=tmp_path)
    run_command(*uv, "pip", "install", "--python", "venv", requirement, cwd=tmp_path)

    output = " ".join(run_command(tmp_path / "venv/bin/toolwire", "demo", cwd=tmp_path).split())
    assert all(text in output for text in ("Sunny in Lisbon", "Sunny in Oslo", "Sunny in Kyoto", "Invalid arguments"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/toolwire/py.typed"))
    with pytest.raises(subprocess.CalledProcessError) as caught:
        run_command(
            tmp_path / "venv/bin/python", "-c", "import toolwire; toolwire.ToolRegistry('sqlite:///a.db')", cwd=tmp_path
        )
    assert 'pip install ".[sqlite]"' in caught.value.stderr


def test_reference_lists_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs/reference.md").read_text(encoding="utf-8")))
    methods = [name for name in vars(toolwire.ToolRegistry) if not name.startswith("_")]
    assert {*toolwire.__all__, *methods} - words == set()


def iter_public_functions():
    for name in toolwire.__all__:
        member = getattr(toolwire, name)
        if inspect.isfunction(member):
            yield member
        elif inspect.isclass(member) and name not in INTERFACES:
            methods = inspect.getmembers(member, inspect.isroutine)
            yield from (method for key, method in methods if key[0] != "_" and key in vars(member))


def test_public_function_docstrings_document_every_parameter():
    missing = []
    for function in iter_public_functions():
        doc = function.__doc__ or ""
        parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
        if not doc.startswith("The async form of"):
            missing += [f"{function.__qualname__}({name})" for name in parameters if f"{name}:" not in f"self:{doc}"]
    assert missing == []
