import asyncio
from asyncio import *

from runtime import reraise_unsupported


async def _capture_error(awaitable):
    try:
        return await awaitable
    except Exception as error:
        reraise_unsupported(error)
        return error


async def gather(*awaitables, return_exceptions=False):
    if any(type(awaitable).__name__ not in ("coroutine", "Future", "Task") for awaitable in awaitables):
        raise TypeError("An asyncio.Future, a coroutine or an awaitable is required")
    try:
        return await asyncio.gather(*(map(_capture_error, awaitables) if return_exceptions else awaitables))
    except Exception as error:
        raise error  # This adds the program's line to the traceback.
