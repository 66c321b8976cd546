"""A target for `toolwire serve` that writes to stdout on import and at exit."""

import atexit
import os

from tests.integrations.mcp.sample_tools import make_tools

print("starting up")
os.system("echo from a child")
atexit.register(print, "shutting down")

tools = make_tools()
user = "ada"
