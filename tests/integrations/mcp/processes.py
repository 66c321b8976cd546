import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from mcp import StdioServerParameters

ROOT = Path(__file__).parents[3]
SERVE_COMMAND = [sys.executable, "-m", "toolwire", "serve", "tests.integrations.mcp.serve_target:tools"]
SERVE_COMMAND += ["--context", "tests.integrations.mcp.serve_target:user"]
STDIO_PARAMETERS = StdioServerParameters(command=SERVE_COMMAND[0], args=SERVE_COMMAND[1:], cwd=ROOT)


@contextmanager
def run_http_server(*options):
    """Run `toolwire serve` over HTTP, and yield its process and URL."""
    with subprocess.Popen(
        [*SERVE_COMMAND, "--port", "0", *options], cwd=ROOT, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process, next(line.split()[-1] for line in process.stderr if line.startswith("Serving"))
        finally:
            process.kill()


@contextmanager
def serve_app(app, port=0):
    """Serve an ASGI app on a thread, and yield its base URL."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        # On a loaded machine, a short keep-alive timeout closes a connection while the client sends a request on it.
        config = uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=0.1, timeout_keep_alive=3600)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def build_scripted_command(directory):
    return [sys.executable, "-S", str(Path(__file__).with_name("scripted_server.py")), str(directory)]


def read_events(directory):
    """Return the events that the scripted server logged in `directory`."""
    return (directory / "log").read_text().split()


def is_running(process_id):
    try:
        os.kill(process_id, 0)
    except ProcessLookupError:
        return False
    return True


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
