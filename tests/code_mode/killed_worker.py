"""Run a program once for each step at which its worker can be killed: `python -m ...killed_worker DIRECTORY`.

A step is the moment before or after a store write or a side effect. All runs share one database. Each has an owner,
such as "key-3", whose side effects are in DIRECTORY/key-3.log.
"""

import gc
import os
import signal
import sys
from itertools import count
from pathlib import Path

from tests.code_mode.helpers import dispatch_code
from toolwire import Approve, Context, ToolCall, ToolRegistry

PROGRAM = """
import datetime, random
await send(to="a")
reference = f"{datetime.datetime.now()} {random.random()}"
await asyncio.gather(pay(to="b", reference=reference), pay(to="c", reference=reference))
await send(to="d", reference=f"{datetime.datetime.now()} {random.random()}")
await asyncio.gather(send(to="e"), send(to="f"))
"done"
"""


def create_registry(directory, lease=60, reach_step=lambda: None):
    tools = ToolRegistry(f"sqlite:///{directory}/calls.db", code_mode=True, lease=lease)

    def send(ctx: Context, to: str, reference: str = "") -> None:
        with Path(directory, f"{ctx.owner}.log").open("a") as file:
            file.write(to)
        reach_step()

    tools.register(send)
    tools.register(send, name="pay", kind="approval")
    return tools


def kill_at_each_step(directory):
    """Print the number of steps without a key, and then with one."""
    import toolwire.code_mode.execution  # noqa: F401  Each child would otherwise import it again.

    kill_index, step_indexes = None, count()

    def reach_step():
        if kill_index is not None and next(step_indexes) == kill_index:
            os.kill(os.getpid(), signal.SIGKILL)

    def write_and_reach_step(*arguments, **options):
        value = write(*arguments, **options)
        reach_step()
        return value

    tools = create_registry(directory, 0.5, reach_step)
    write, tools.store.put = tools.store.put, write_and_reach_step
    # The children inherit the caches that these calls fill.
    tools.export("openai")
    tools.settle(tools.dispatch_calls([ToolCall("1", "pay", {"to": "a"})]).pending[0].id, Approve())
    gc.freeze()

    for key in (None, "key"):
        for index in count():
            if os.fork() == 0:
                kill_index, owner = index, f"{key}-{index}"
                for call in dispatch_code(tools, PROGRAM, key=key, owner=owner).pending:
                    tools.settle(call.id, Approve(), owner=owner)
                os._exit(0)
            exit_code = os.waitstatus_to_exitcode(os.wait()[1])
            if exit_code != -signal.SIGKILL:
                assert exit_code == 0
                print(index, flush=True)
                break


if __name__ == "__main__":
    kill_at_each_step(sys.argv[1])
