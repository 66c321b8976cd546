"""Settle the call ids on stdin: `settle_process.py USER URL LOG_PATH [KILL_AT] < ids`.

The owner, "ana", denies each call, and any other USER approves it. Prints `turn.just_finished` for each id.
"""

import os
import signal
import sys
import time

from toolwire import Approve, Context, Deny, StoreError, ToolRegistry


def make_registry(url, log_path, kill_at=None):
    def kill_at_step(step):
        if step == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    tools = ToolRegistry(url, lease=1 if kill_at else 60)

    @tools.tool.approval(approver=lambda call, by: by != call.owner)
    def pay(n: int, ctx: Context[str]):
        with open(log_path, "a") as file:
            file.write(f"{n}\n")
        kill_at_step("in the tool")
        return ctx.value

    put, writes = tools.store.put, iter(["the claim", "the result is saved"])

    def put_or_kill(row):
        write = next(writes, None)
        kill_at_step(f"before {write}")
        written = put(row)
        kill_at_step(f"after {write}")
        return written

    tools.store.put = put_or_kill
    return tools


def settle_with_retry(tools, id, user):
    decision = Deny() if user == "ana" else Approve()
    for _ in range(300):
        try:
            return tools.settle(id, decision, by=user, context=user)
        except StoreError:  # The database is restarting.
            time.sleep(0.1)
    raise SystemExit("the database is still unavailable after 300 attempts")


if __name__ == "__main__":
    tools = make_registry(*sys.argv[2:])
    tools.pending()
    print("ready", flush=True)
    for line in sys.stdin:
        print(settle_with_retry(tools, line.strip(), sys.argv[1]).just_finished, flush=True)
