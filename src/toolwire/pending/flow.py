"""Logic that interleaves with store I/O is written once for sync and async code, as a generator that yields steps.

`run_flow` and `arun_flow` run each step, and send its value, or throw its exception, back into the generator.
"""

from collections.abc import Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, Protocol

lazy from toolwire._utils.concurrency import run_blocking


class Step(Protocol):
    def run(self) -> Any: ...

    async def arun(self) -> Any: ...


type Flow[T] = Generator[Step, Any, T]


def run_flow[T](flow: Flow[T]) -> T:
    try:
        step = next(flow)
        while True:
            try:
                value = step.run()
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(value)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


async def arun_flow[T](flow: Flow[T]) -> T:
    try:
        step = next(flow)
        while True:
            try:
                value = await step.arun()
            except GeneratorExit:
                raise
            except BaseException as error:
                step = flow.throw(error)
            else:
                step = flow.send(value)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]


@dataclass(slots=True)
class DualStep:
    """A step that has a sync function and an async one."""

    sync_function: Callable[[], Any]
    async_function: Callable[[], Awaitable[Any]]

    def run(self) -> Any:
        return self.sync_function()

    async def arun(self) -> Any:
        return await self.async_function()


class _ModeStep:
    def run(self) -> bool:
        return False

    async def arun(self) -> bool:
        return True


IS_ASYNC = _ModeStep()
"""The step whose value is whether the flow runs in `arun_flow`."""


@dataclass(slots=True)
class FlowStep[T]:
    """A step that runs a whole flow."""

    flow: Flow[T]

    def run(self) -> T:
        return run_flow(self.flow)

    async def arun(self) -> T:
        return await arun_flow(self.flow)


@dataclass(slots=True)
class BlockingStep:
    """A step that may block on the store. Once started it completes, even if the awaiting task is cancelled."""

    operation: Callable[[], Any]

    def run(self) -> Any:
        return self.operation()

    async def arun(self) -> Any:
        return await run_blocking(self.operation)
