"""Temporary PostgreSQL and Redis servers on loopback, each with a random password."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from glob import glob
from pathlib import Path
from typing import Any

import psycopg
import redis

STARTUP_TIMEOUT = 60
SHUTDOWN_TIMEOUT = 10


def find_program(name: str) -> str:
    path = shutil.which(name) or max(glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    return path or sys.exit(f"{name} was not found. Install PostgreSQL and Redis: apt install postgresql redis-server")


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def start_process(command: list[Any], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` until the block ends. It has its own session, so Ctrl-C can't stop a server before its clients."""
    with subprocess.Popen(command, start_new_session=True, stdout=sys.stderr, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(SHUTDOWN_TIMEOUT)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)


def wait_until_ready(process: subprocess.Popen[bytes], connect: Callable[[], object]) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT
    while True:
        try:
            connect()
            return
        except psycopg.OperationalError, redis.ConnectionError:
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


@contextmanager
def start_postgres() -> Iterator[str]:
    """Yield the URL of a new database."""
    port, password = find_free_port(), secrets.token_hex()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.
    with tempfile.TemporaryDirectory(prefix="deploy-jobs-postgres-") as directory:
        Path(directory, "password").write_text(password)
        if user:
            shutil.chown(directory, user)
            shutil.chown(Path(directory, "password"), user)
        initdb = [find_program("initdb"), "data", "--username=postgres", "--pwfile=password", "--auth=scram-sha-256"]
        initdb += ["--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run(initdb, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        command = [find_program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with start_process([*command, "-c", "log_min_messages=panic"], user=user, cwd=directory) as process:
            url = f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
            wait_until_ready(process, lambda: psycopg.connect(url).close())
            yield url


@contextmanager
def start_redis() -> Iterator[str]:
    """Yield the URL of a new Redis server."""
    port, password = find_free_port(), secrets.token_hex()
    with tempfile.TemporaryDirectory(prefix="deploy-jobs-redis-") as directory:
        config = f'bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave ""\nlogfile log\n'
        Path(directory, "redis.conf").write_text(config)
        with start_process([find_program("redis-server"), "redis.conf"], cwd=directory) as process:
            url = f"redis://:{password}@127.0.0.1:{port}"
            with redis.Redis.from_url(url) as client:
                wait_until_ready(process, client.ping)
            yield url
