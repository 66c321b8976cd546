"""External programs that some tests require and pip cannot install."""

import os

import pytest


def require_program(found, name):
    """Skip the test if `found` is false. Under .ci/run, which installs everything, fail instead."""
    if not found:
        (pytest.fail if os.environ.get("TOOLWIRE_NO_SKIPS") else pytest.skip)(f"{name} is not installed")
    return found
