"""The rules that order the calls of one turn.

Calls run concurrently, except that a sequential call runs alone, after the calls before it.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
lazy import asyncio
lazy from concurrent.futures import ThreadPoolExecutor

from toolwire.calls import Status, Suspension, ToolResult
from toolwire.dispatch.outcomes import create_result
from toolwire.dispatch.prepared import PreparedCall
lazy from toolwire._utils.concurrency import copy_blocking_context

_OVERLAP_TEXT = (
    "The call did not run, because an earlier call in this turn may still be running, and they must not overlap."
)
_STOPPED_STATUSES = ("denied", "expired", "cancelled", "unknown")


def is_exclusive(is_sequential: bool, other_is_sequential: bool) -> bool:
    """Return whether two calls must not overlap."""
    return is_sequential or other_is_sequential


def is_stopped_by(is_sequential: bool, earlier_status: Status) -> bool:
    """Return whether a call must not run, because an earlier call that it depends on was not carried out."""
    return is_sequential and earlier_status in _STOPPED_STATUSES


def could_overlap(is_sequential: bool, earlier_is_sequential: bool, earlier_status: Status) -> bool:
    """Return whether a call must not run, because an earlier call that excludes it may still be running."""
    return earlier_status == "unknown" and is_exclusive(is_sequential, earlier_is_sequential)


def run_in_order(calls: Sequence[PreparedCall], run: Callable[[PreparedCall], None], concurrency: int | None) -> None:
    """Call `run` for each of `calls`: on `concurrency` threads, or else in order on this one.

    A call that must not run has its `outcome` set before it is passed to `run`.
    """
    for group in _iter_groups(calls):
        if len(group) == 1 or concurrency in (None, 1):
            for call in group:
                run(call)
            continue
        pool = ThreadPoolExecutor(concurrency, "toolwire")
        try:
            for future in [pool.submit(copy_blocking_context().run, run, call) for call in group]:
                future.result()
        finally:
            pool.shutdown(cancel_futures=True)


async def arun_in_order(
    calls: Sequence[PreparedCall], run: Callable[[PreparedCall], Awaitable[None]], concurrency: int | None
) -> None:
    """The async form of `run_in_order`. With no `concurrency`, all the calls of a group start at once."""
    semaphore = asyncio.Semaphore(concurrency or len(calls))

    async def run_limited(call: PreparedCall) -> None:
        async with semaphore:
            await run(call)

    for group in _iter_groups(calls):
        if len(group) == 1 or concurrency == 1:
            for call in group:
                await run(call)
            continue
        # With `return_exceptions`, a cancelled gather waits for every task, so none is left running.
        for error in await asyncio.gather(*map(run_limited, group), return_exceptions=True):
            if error is not None:
                raise error


def _iter_groups(calls: Sequence[PreparedCall]) -> Iterator[list[PreparedCall]]:
    """Yield the runs of calls that may overlap. Each group must be finished before the next is requested."""
    groups: list[list[PreparedCall]] = []
    for call in calls:
        if groups and not is_exclusive(call.tool.sequential, groups[-1][0].tool.sequential):
            groups[-1].append(call)
        else:
            groups.append([call])

    earlier_outcomes: set[tuple[bool, Status]] = set()
    has_suspension = False
    for group in groups:
        if has_suspension and group[0].tool.sequential:  # It is stored behind the suspended call, with no outcome.
            continue
        if any(could_overlap(group[0].tool.sequential, *earlier) for earlier in earlier_outcomes):
            for call in group:
                call.outcome = create_result(call, "cancelled", _OVERLAP_TEXT)
        yield group
        has_suspension |= any(isinstance(call.outcome, Suspension) for call in group)
        earlier_outcomes.update(
            (call.tool.sequential, call.outcome.status) for call in group if isinstance(call.outcome, ToolResult)
        )
