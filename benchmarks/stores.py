"""Wall-clock time of the stores: approvals one by one and in batches, and queries as the database grows."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from time import perf_counter
from unittest.mock import patch

import sqlalchemy

from benchmarks.timing import format_duration, print_table
from tests.postgres import PG_CTL, Postgres
from toolwire import ANY_OWNER, Answer, Approve, Context, ToolRegistry, testing

# The baseline runs this module too, and lacks these.
lazy from toolwire.storage.table import TABLE, build_label_values

TURN_COUNTS = (1_000, 100_000)
TENANT_COUNT = 20
PAGE_SIZE = 50
RESULT_SIZES = (20, 50_000)
ROUND_COUNT = 5


def time_call(function, *arguments, **options):
    start = perf_counter()
    function(*arguments, **options)
    return perf_counter() - start


def measure_best_time(function, expected_length):
    assert len(function()) == expected_length
    return min(time_call(function) for _ in range(4 * ROUND_COUNT))


def create_registry(store):
    tools = ToolRegistry(store)

    @tools.tool.approval(approver=lambda call, by: by == "maria")
    def refund(order: str, result_size: int) -> str:
        return order.ljust(result_size, "x")

    return tools


def request_approvals(tools, call_count=1, result_size=20, owner="ana", **options):
    refunds = [("refund", {"order": f"A-{n}", "result_size": result_size}) for n in range(call_count)]
    return tools.dispatch_all("anthropic", testing.response("anthropic", *refunds), owner=owner, **options)


def approve_each(tools, calls):
    for call in calls:
        turn = tools.settle(call.id, Approve(), by="maria")
    assert turn.finished


def approve_batch(tools, calls):
    (turn,) = tools.settle_all([call.id for call in calls], Approve(), by="maria")
    assert turn.finished


def time_turn(tools, approve, call_count, result_size):
    turns = (request_approvals(tools, call_count, result_size) for _ in range(ROUND_COUNT))
    return min(time_call(approve, tools, turn.pending) for turn in turns)


def time_one_approval(name, url):
    tools = create_registry(url)
    dispatch_times, settle_times = [], []
    for _ in range(100):
        dispatch_times.append(time_call(request_approvals, tools))
        settle_times.append(time_call(approve_each, tools, tools.pending("ana")))
    store = tools.store
    with patch.object(store, "get", wraps=store.get) as get, patch.object(store, "put", wraps=store.put) as put:
        approve_each(tools, request_approvals(tools).pending)
    return (
        name,
        *(format_duration(median(times)) for times in (dispatch_times, settle_times)),
        get.call_count,
        put.call_count,
    )


def check_out_baseline(baseline, directory):
    """Return the source directory of `baseline`, which is a checkout or a git revision."""
    if Path(baseline, "src").is_dir():
        return Path(baseline, "src")
    archive = subprocess.check_output(["git", "archive", baseline, "src"])
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    return Path(directory, "src")


def time_baseline(source, url, result_size):
    code = (
        "from benchmarks.stores import approve_each, create_registry, time_turn\n"
        f"print(time_turn(create_registry({url!r}), approve_each, 120, {result_size}))"
    )
    return float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(source)}))


def time_batches(name, create_database, baseline_source):
    for result_size in RESULT_SIZES:
        baseline = time_baseline(baseline_source, create_database(), result_size)
        tools = create_registry(create_database())
        one_by_one = time_turn(tools, approve_each, 120, result_size)
        small, large = (time_turn(tools, approve_batch, call_count, result_size) for call_count in (12, 120))
        durations = map(format_duration, (baseline, one_by_one, large, small))
        yield name, f"{result_size:,}", *durations, f"{baseline / large:.1f}x", f"{large / small:.1f}x"


def insert_copies(tools, url, templates, total_count):
    """Insert copies of each row in `templates`, one after the other. Dispatching them all would take minutes."""
    rows = []
    for number in range(total_count):
        template = templates[number * len(templates) // total_count]
        id, created_at = os.urandom(16).hex(), templates[0].created_at - total_count / 1000 + number / 1000
        data = template.data.replace(template.id, id).replace(json.dumps(template.created_at), json.dumps(created_at))
        rows.append(template._replace(id=id, created_at=created_at, data=data))
    tools.pending()  # Creates the table.
    engine = sqlalchemy.create_engine(url)
    with engine.begin() as connection:
        connection.execute(TABLE.insert(), [row._asdict() | build_label_values(row) for row in rows])
        connection.exec_driver_sql("ANALYZE")
    engine.dispose()


def time_inbox(url, turn_count):
    """Return the time of a page of the tenant that was inserted last, by metadata and by owner, and of any tenant."""
    source = create_registry(None)
    for tenant in map(str, range(TENANT_COUNT)):
        request_approvals(source, owner=tenant, metadata={"tenant": tenant})
    tools = create_registry(url)
    insert_copies(tools, url, source.store.find("open", None), turn_count)
    return [
        measure_best_time(lambda: tools.pending(by="maria", metadata={"tenant": tenant}, limit=PAGE_SIZE), PAGE_SIZE),
        measure_best_time(lambda: tools.pending(tenant, by="maria", limit=PAGE_SIZE), PAGE_SIZE),
        measure_best_time(lambda: tools.pending(by="maria", limit=PAGE_SIZE), PAGE_SIZE),
    ]


def start_job(tools):
    return tools.dispatch_all("anthropic", testing.response("anthropic", ("deploy", {})), owner="ana").pending[0]


def time_job(url, turn_count):
    """Return the time to settle a suspended call that another registry started."""

    def deploy(ctx: Context):
        return ctx.suspend_for_job()

    source, web, worker = registries = [ToolRegistry(store) for store in (None, url, url)]
    for tools in registries:
        tools.register(deploy, suspendable=True)
    start_job(source)
    insert_copies(web, url, source.store.find("open", None), turn_count)
    jobs = [start_job(web) for _ in range(100)]
    return [median(time_call(worker.settle, job.id, Answer("Deployed."), owner=ANY_OWNER) for job in jobs)]


def time_history(url, turn_count):
    """Return the time to list the 50 results of one owner, and the 50 latest, among finished turns."""
    source, tools = create_registry(None), create_registry(url)
    approve_each(source, request_approvals(source, owner="bob").pending)
    insert_copies(tools, url, source.store.find("resumed", None), turn_count)
    for _ in range(PAGE_SIZE):
        approve_each(tools, request_approvals(tools).pending)
    since = tools.history("ana")[0].stored_at
    return [
        measure_best_time(lambda: tools.history("ana"), PAGE_SIZE),
        measure_best_time(lambda: tools.history(ANY_OWNER, since), PAGE_SIZE),
    ]


SCALING_MEASURES = {
    time_inbox: ["Page of 50 by `metadata`", "Page of 50 by owner", "Page of 50, unfiltered"],
    time_job: ["`settle` of a suspended call"],
    time_history: ["`history(owner)`", "`history(ANY_OWNER, since)`"],
}


def time_scaling(name, create_database):
    for measure, titles in SCALING_MEASURES.items():
        for title, small, large in zip(titles, *(measure(create_database(), n) for n in TURN_COUNTS), strict=True):
            yield name, title, format_duration(small), format_duration(large), f"{large / small:.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", default="4271b2d", help="a git revision, or the directory of a checkout")
    baseline = parser.parse_args().baseline
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        baseline_source = check_out_baseline(baseline, directory)
        databases = {"SQLite": lambda: f"sqlite:///{tempfile.mkdtemp(dir=directory)}/calls.db"}
        if PG_CTL:
            server = stack.enter_context(Postgres())
            databases["PostgreSQL"] = lambda: server.create_database().replace("postgresql:", "postgresql+psycopg:")
        else:
            print("Skipped PostgreSQL: it is not installed.")

        stores = {"Memory": None} | {name: create_database() for name, create_database in databases.items()}
        header = ["Store", "Dispatch one approval", "`settle`", "Reads for both", "Writes for both"]
        print_table(header, (time_one_approval(*store) for store in stores.items()))

        header = ["Store", "Result size", "120 `settle`, baseline", "120 `settle`", "`settle_all` of 120"]
        header += ["`settle_all` of 12", "Speed-up over baseline", "120 / 12"]
        print_table(header, (row for database in databases.items() for row in time_batches(*database, baseline_source)))

        header = ["Store", "Measure", *(f"Among {count:,} turns" for count in TURN_COUNTS), "Ratio"]
        print_table(header, (row for database in databases.items() for row in time_scaling(*database)))


if __name__ == "__main__":
    main()
