"""Start PostgreSQL, Redis, a Celery worker and the web process. Ctrl-C stops them and deletes their data.

pip install 'toolwire[postgres]' 'celery[redis]' fastapi uvicorn
python examples/deploy_jobs/run.py

The web process is restarted if it is killed. Kill it while a job runs, and the result still arrives.
"""

import os
import signal
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

from servers import start_postgres, start_process, start_redis

USAGE = """\
Request a deploy of api (or of billing, which fails), approve it, and poll its turn:
  curl -H 'X-User: ana' -X POST {url}/deploys/api
  curl -H 'X-User: ana' -X POST {url}/approvals/APPROVAL_ID
  curl -H 'X-User: ana' {url}/turns/TURN_ID"""


def main() -> None:
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, lambda *_: sys.exit(0))

    with ExitStack() as stack:
        urls = {"DATABASE_URL": stack.enter_context(start_postgres()), "REDIS_URL": stack.enter_context(start_redis())}
        options = {"env": os.environ | urls, "cwd": Path(__file__).parent}
        celery = [sys.executable, "-m", "celery", "--quiet", "--app=worker", "worker", "--pool=threads"]
        stack.enter_context(start_process([*celery, "--without-mingle", "--without-gossip"], **options))

        # This process owns the socket, so a request that arrives during a restart waits in its backlog.
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        print(USAGE.format(url=url))
        uvicorn = [sys.executable, "-m", "uvicorn", "web:app", f"--fd={listener.fileno()}", "--log-level=warning"]
        while True:
            with start_process(uvicorn, pass_fds=[listener.fileno()], **options) as web:
                print(f"Web process {web.pid} serves {url}", flush=True)
                if web.wait() > 0:
                    sys.exit(f"The web process exited with status {web.returncode}.")


if __name__ == "__main__":
    main()
