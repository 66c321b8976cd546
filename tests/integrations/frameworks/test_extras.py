import subprocess
import sys

import pytest

LIBRARIES = ["pydantic_ai", "pydantic_graph", "langchain", "langchain_core", "langgraph", "agents", "opentelemetry"]


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("extra", ["pydantic-ai", "langchain", "openai-agents", "otel"])
def test_adapter_import_without_extra_reports_install_command(extra):
    module = f"toolwire.integrations.{extra.replace('-', '_')}"
    last_line = run_python(
        f"import sys; sys.modules.update(dict.fromkeys({LIBRARIES})); import {module}"
    ).stderr.splitlines()[-1]
    assert last_line.startswith("toolwire.errors.MissingExtra")
    assert f'pip install ".[{extra}]"' in last_line


def test_integrations_import_loads_no_framework():
    loaded = run_python(f"import sys, toolwire.integrations; print(sorted(sys.modules.keys() & set({LIBRARIES})))")
    assert loaded.stdout.strip() == "[]"
