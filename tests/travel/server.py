"""Serve the travel example on loopback: in a thread with a controlled clock, or in a subprocess."""

import asyncio
import json
import os
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import uvicorn
from starlette.responses import HTMLResponse

from tests.integrations.web.node import EXAMPLE

EMPTY_PATH = "/empty"


class ControlledLoop(asyncio.SelectorEventLoop):
    clock_offset = 0

    def time(self):
        return super().time() + self.clock_offset


class ThreadServer:
    """Serves the ASGI application that a test assigns to `app`."""

    def __init__(self):
        self.app = None
        self.loop = ControlledLoop()
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        config = uvicorn.Config(
            self._handle_request, interface="asgi3", log_config=None, lifespan="off", timeout_graceful_shutdown=2
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=asyncio.run,
            args=(self._server.serve([listener]),),
            kwargs={"loop_factory": lambda: self.loop},
            daemon=True,
        )
        self._thread.start()

    async def _handle_request(self, scope, receive, send):
        app = HTMLResponse("<link rel=icon href=data:,>") if scope["path"] == EMPTY_PATH else self.app
        await app(scope, receive, send)

    def advance_clock(self, seconds):
        self.loop.call_soon_threadsafe(setattr, self.loop, "clock_offset", self.loop.clock_offset + seconds)

    def close(self):
        self._server.should_exit = True
        self._thread.join()


@contextmanager
def start_server_process(database, *options):
    """Run app.py with its scripted model, yield its port, and then kill it."""
    command = [sys.executable, EXAMPLE / "app.py", "--port", "0", "--database", database, *options]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = process.stdout.readline().split()[1]
            yield int(url.rpartition(":")[2])
        finally:
            process.kill()


def select_column(database, table, column):
    """Return a column of JSON, newest first."""
    with closing(sqlite3.connect(database)) as connection:
        return [
            json.loads(value) for (value,) in connection.execute(f"SELECT {column} FROM {table} ORDER BY rowid DESC")
        ]
