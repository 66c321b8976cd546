"""Side-by-side timing. Candidates run in interleaved rounds, and the fastest round of each is reported."""

import asyncio
import gc
import inspect
import resource
from time import process_time

LOOP = asyncio.new_event_loop()
MIN_ROUND_SECONDS = 0.03


def get_cpu_time():
    """Return the CPU seconds used by this process and by the child processes that have exited."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return process_time() + children.ru_utime + children.ru_stime


def run_once(function):
    return LOOP.run_until_complete(function()) if inspect.iscoroutinefunction(function) else function()


def measure_mean_time(function, call_count):
    async def measure_async():
        start = get_cpu_time()
        for _ in range(call_count):
            await function()
        return get_cpu_time() - start

    if inspect.iscoroutinefunction(function):
        return LOOP.run_until_complete(measure_async()) / call_count
    start = get_cpu_time()
    for _ in range(call_count):
        function()
    return (get_cpu_time() - start) / call_count


def compare_times(candidates, round_count):
    """Return the CPU seconds per call of each function in `candidates`, by name."""
    for function in candidates.values():
        run_once(function)
    gc.collect()
    gc.freeze()  # Otherwise the candidate that triggers a full collection pays for scanning every peer's modules.
    estimates = {name: measure_mean_time(function, 1) for name, function in candidates.items()}
    best_times = dict.fromkeys(candidates, float("inf"))
    for _ in range(round_count):
        for name, function in candidates.items():
            call_count = max(int(MIN_ROUND_SECONDS / estimates[name]), 1)
            best_times[name] = min(best_times[name], measure_mean_time(function, call_count))
    return best_times


def format_duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
