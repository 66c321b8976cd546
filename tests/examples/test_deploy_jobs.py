"""The deploy jobs example, as its one command starts it: PostgreSQL, Redis, a Celery worker and a web process."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest
from redis import Redis

from tests.postgres import PG_CTL, is_listening
from tests.programs import require_program

RUN_SCRIPT = Path(__file__).parents[2] / "examples" / "deploy_jobs" / "run.py"
TIMEOUT = 60


@pytest.fixture
def data_directory():
    """PostgreSQL's user must be able to traverse the directory, which `tmp_path` does not allow."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o711)
        yield Path(directory)


@pytest.fixture
def example(data_directory):
    require_program(PG_CTL, "PostgreSQL")
    require_program(shutil.which("redis-server"), "Redis")
    environment = os.environ | {"STAGE_SECONDS": "0", "TMPDIR": str(data_directory)}
    with subprocess.Popen([sys.executable, RUN_SCRIPT], env=environment, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.terminate()


def read_web_process(example):
    """Return the pid and URL of the next web process that the example starts."""
    for line in example.stdout:
        if match := re.match(r"Web process (\d+) serves (\S+)", line):
            return int(match[1]), match[2]
    pytest.fail(f"run.py exited with status {example.wait()}")


def read_redis_config(data_directory):
    (path,) = data_directory.glob("*/redis.conf")
    return dict(line.split(maxsplit=1) for line in path.read_text().splitlines())


def poll_turn(client, turn_id, condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition(turn := client.get(f"/turns/{turn_id}").json()):
        assert time.monotonic() < deadline, turn
        time.sleep(0.05)
    return turn


def test_deploy_jobs_result_survives_killed_web_process(example, data_directory):
    web_pid, url = read_web_process(example)
    config = read_redis_config(data_directory)
    (postgres_pid_path,) = data_directory.glob("*/data/postmaster.pid")
    ports = [int(config["port"]), int(postgres_pid_path.read_text().splitlines()[3]), httpx.URL(url).port]
    headers = {"X-User": "ana", "Connection": "close"}

    with (
        httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT, trust_env=False) as client,
        Redis("127.0.0.1", int(config["port"]), password=config["requirepass"]) as redis,
    ):
        turn = client.post("/deploys/api").json()
        (approval,) = turn["approvals"]
        assert client.post(f"/approvals/{approval['id']}", headers={"X-User": "bob"}).status_code == 404

        with redis.lock("lock:api"):  # The job can't finish until the lock is released.
            client.post(f"/approvals/{approval['id']}").raise_for_status()
            running_turn = poll_turn(client, turn["id"], lambda turn: turn["jobs"][0]["progress"])
            assert running_turn["jobs"] == [
                {"message": "Deploying api", "progress": [0, 3, "Acquiring the deploy lock"]}
            ]

            os.kill(web_pid, signal.SIGKILL)
            assert read_web_process(example)[0] != web_pid
            assert client.post(f"/approvals/{approval['id']}").json() == running_turn

        finished_turn = poll_turn(client, turn["id"], lambda turn: turn["results"])
        assert finished_turn["results"] == [{"status": "ok", "text": "Deployed release 1 of api."}]
        assert finished_turn["just_finished"]
        assert client.get(f"/turns/{turn['id']}").json() == finished_turn | {"just_finished": False}

        turn = client.post("/deploys/billing").json()
        client.post(f"/approvals/{turn['approvals'][0]['id']}").raise_for_status()
        (result,) = poll_turn(client, turn["id"], lambda turn: turn["results"])["results"]
        assert result["status"] == "error"
        assert "The tests of billing failed." in result["text"]
        assert redis.mget("release:api", "release:billing") == [b"1", None]

    example.send_signal(signal.SIGINT)
    assert example.wait(TIMEOUT) == 0
    assert list(data_directory.iterdir()) == []
    assert not any(map(is_listening, ports))
