"""A temporary PostgreSQL server and PgBouncer on loopback, for the tests and the benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import contextmanager
from glob import glob
from pathlib import Path

import psycopg

PG_CTL = shutil.which("pg_ctl") or max(glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None)
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


class Postgres:
    def __init__(self, fsync=True):
        self._fsync = fsync

    def __enter__(self):
        self._directory = tempfile.mkdtemp(prefix="toolwire-postgres-")
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.
        if self._user:
            shutil.chown(self._directory, self._user)
        self._port = find_free_port()
        self._run_pg_ctl("initdb", "-o", "--auth=trust --username=postgres --encoding=UTF8 --no-locale --no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._directory)

    def start(self):
        options = f"-h 127.0.0.1 -p {self._port} -k {self._directory} -c fsync={self._fsync}"
        self._run_pg_ctl("start", "--wait", "-l", f"{self._directory}/log", "-o", options)

    def crash(self):
        """Stop without a clean shutdown, so the next start runs crash recovery."""
        self._run_pg_ctl("stop", "--wait", "--mode=immediate")

    def create_database(self):
        server, name = f"postgresql://postgres@127.0.0.1:{self._port}", f"test_{uuid.uuid4().hex}"
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    @contextmanager
    def start_pgbouncer(self, url):
        """Yield the URL of a pooler for `url` that shares one server connection between transactions."""
        port, config_path = find_free_port(), Path(self._directory, "pgbouncer.ini")
        config_path.write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        with subprocess.Popen([PGBOUNCER, config_path], user=self._user, stderr=subprocess.DEVNULL) as process:
            try:
                while not is_listening(port):
                    assert process.poll() is None, "PgBouncer exited"
                    time.sleep(0.02)
                yield url.replace(f":{self._port}/", f":{port}/")
            finally:
                process.kill()

    def _run_pg_ctl(self, *arguments):
        command = [PG_CTL, "-D", f"{self._directory}/data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._directory, check=True, stdout=subprocess.DEVNULL)
