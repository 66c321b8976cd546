"""Providers are imported on first use, and must implement the required methods."""

import subprocess
import sys

import pytest

from toolwire import Provider

LIST_LOADED_FORMATS = """
import sys
from toolwire import ToolRegistry

def print_loaded_formats():
    names = ("openai", "anthropic", "gemini", "bedrock", "ollama", "mcp")
    print([name for name in names if f"toolwire.providers.{name}" in sys.modules])

tools = ToolRegistry()
tools.register(lambda: "pong", name="ping")
print_loaded_formats()
tools.export("anthropic")
print_loaded_formats()
"""


def test_export_one_provider_imports_only_that_provider():
    process = subprocess.run([sys.executable, "-c", LIST_LOADED_FORMATS], capture_output=True, text=True, check=True)
    assert process.stdout.splitlines() == ["[]", "['anthropic']"]


def test_provider_subclass_without_required_methods_cannot_be_instantiated():
    class Incomplete(Provider):
        pass

    with pytest.raises(TypeError, match="'declare_one', 'is_call', 'read', 'replay', 'to_call', 'write_block'"):
        Incomplete("incomplete")
