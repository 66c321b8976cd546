"""Move the wall clock that toolwire reads, so that expiry tests do not depend on the machine's speed."""

import inspect
import sys


def advance_clock(monkeypatch, seconds):
    """Add `seconds` to the clock of every loaded toolwire module. Repeated calls accumulate."""
    for name, module in list(sys.modules.items()):
        if name.startswith("toolwire.") and inspect.isroutine(clock := vars(module).get("time")):
            monkeypatch.setattr(module, "time", lambda clock=clock: clock() + seconds)
