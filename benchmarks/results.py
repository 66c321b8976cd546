"""Time and memory for large results, and the size of a table in each form.

Pass `peers` for only the comparison with pydantic-ai and pandas.
"""

import re
import sqlite3
import sys
import tempfile
import tracemalloc
from datetime import date, datetime, timedelta
from functools import partial
from time import process_time

import pandas
import polars
import pydantic

from benchmarks.peers import create_pydantic_ai_runner
from benchmarks.timing import compare_times, format_duration, print_table
from tests.payloads import make_call_block
from toolwire import Limits, ToolRegistry

MEGABYTES = (1, 2, 5, 10)
CITIES = ("Lisbon", "Oslo", "Kyoto", "Buenos Aires")


class Order(pydantic.BaseModel):
    order_id: int
    customer: str
    city: str
    total: float
    paid: bool


class Shipment(pydantic.BaseModel):
    sent_at: datetime
    note: str | None = None
    orders: list[Order]


class Report(pydantic.BaseModel):
    orders: list[Order]
    next_cursor: str | None = None


def make_records(count):
    return [
        {
            "order_id": n,
            "customer": f"Customer {n % 977}",
            "city": CITIES[n % 4],
            "total": n % 500 / 4,
            "paid": n % 3 > 0,
        }
        for n in range(count)
    ]


def make_database_rows(count):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    database.execute("create table orders (order_id, customer, city, total, paid)")
    database.executemany("insert into orders values (:order_id, :customer, :city, :total, :paid)", make_records(count))
    rows = database.execute("select * from orders").fetchall()
    database.close()
    return rows


def make_page(megabytes):
    return {"rows": make_records(megabytes * 11_400), "next_cursor": "abc"}


def make_log(megabytes):
    return "".join(f"{n:>9} compiling a module of the project, please wait\n" for n in range(megabytes * 17_500))


def create_registry(value, **settings):
    """Return a registry whose only tool returns `value`, and a function that dispatches a call to it."""
    tools = ToolRegistry(**settings)
    tools.register(lambda: value, name="get")
    return tools, partial(tools.dispatch, "openai", make_call_block("get", {}))


def prepare_dispatch(value, **settings):
    return create_registry(value, **settings)[1]


def prepare_read(value, **arguments):
    tools, get = create_registry(value, page_results=True)
    result_id = re.search(r"with id (\w+)", get().text)[1]
    return partial(tools.dispatch, "openai", make_call_block("read_result", {"id": result_id, **arguments}))


def measure_job(job):
    """Return the best CPU time of three runs of `job`, and the peak Python memory of one."""
    assert job().status == "ok"
    times = []
    for _ in range(3):
        start = process_time()
        job()
        times.append(process_time() - start)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def measure_scaling(directory):
    sqlite = f"sqlite:///{directory}/calls.db"
    jobs = {
        "Truncate a page of rows": lambda size: prepare_dispatch(make_page(size)),
        "Truncate rows with a lone surrogate": lambda size: prepare_dispatch({**make_page(size), "file": "caf\udce9"}),
        "Truncate an object of many keys": lambda size: prepare_dispatch(dict(enumerate(make_page(size)["rows"]))),
        "Truncate a data frame": lambda size: prepare_dispatch(pandas.DataFrame(make_records(size * 23_000))),
        "Truncate text": lambda size: prepare_dispatch(make_log(size)),
        "Truncate and cache, in memory": lambda size: prepare_dispatch(make_page(size), page_results=True),
        "Truncate and cache, in SQLite": lambda size: prepare_dispatch(
            make_page(size), page_results=True, store=sqlite
        ),
        "Read 100 rows": lambda size: prepare_read(make_page(size), path="/rows", start=5000, end=5100),
        "Search rows": lambda size: prepare_read(make_page(size), search="Customer 976"),
        "Search text": lambda size: prepare_read(make_log(size), search="17000 compiling"),
    }
    for name, make_job in jobs.items():
        measured = [measure_job(make_job(size)) for size in MEGABYTES]
        cells = [f"{format_duration(seconds)}, {peak / 1e6:.1f} MB" for seconds, peak in measured]
        yield name, *cells


def measure_encoding():
    rows = make_records(500)
    forms = {
        "Dicts": rows,
        "Dicts that hold a date": [row | {"on": date(2030, 1, 2)} for row in rows],
        "pydantic models": [Order(**row) for row in rows],
        "`sqlite3.Row`s": make_database_rows(500),
        "A data frame": pandas.DataFrame(rows),
    }
    for name, value in forms.items():
        seconds, _ = measure_job(prepare_dispatch(value))
        yield name, format_duration(seconds)


def make_model_results(count):
    """Return results that each contain about `count` orders, of 85 characters."""
    orders = [Order(**record) for record in make_records(count)]
    shipments = [Shipment(sent_at=datetime(2030, 1, 2), orders=orders[n : n + 5]) for n in range(0, count * 7 // 8, 5)]
    return {
        "A list of models": orders,
        "A list of nested models": shipments,
        "A dict with a list of models": {"orders": orders, "next_cursor": "abc"},
        "One model": Report(orders=orders),
    }


def compare_with_peer(value, run_peer):
    dispatch = prepare_dispatch(value)
    times = compare_times({"toolwire": lambda: dispatch().block, "peer": run_peer}, round_count=5)
    return *map(format_duration, times.values()), f"{times['peer'] / times['toolwire']:.1f}x"


def prepare_pydantic_ai(value):
    def get():
        return value

    return partial(create_pydantic_ai_runner(get), "{}")


def measure_peers():
    """At 5 MB, toolwire truncates the result to 100,000 characters, and a peer serializes all of it."""
    for size, count in {"100 KB": 1100, "5 MB": 57_000}.items():
        for name, value in make_model_results(count).items():
            yield f"{name}, {size} (pydantic-ai)", *compare_with_peer(value, prepare_pydantic_ai(value))
    start = datetime(2030, 1, 2)
    records = [record | {"at": start + timedelta(minutes=n)} for n, record in enumerate(make_records(78_000))]
    frame = pandas.DataFrame(records)
    to_json = partial(frame.to_json, orient="split", index=False, date_format="iso")
    yield "A pandas frame, 5 MB (pandas)", *compare_with_peer(frame, to_json)
    yield "A Polars frame, 5 MB (pandas)", *compare_with_peer(polars.DataFrame(records), to_json)


def measure_table_sizes():
    def measure_size(value):
        return len(prepare_dispatch(value, limits=Limits(max_result_size=10**9))().text)

    for count in (10, 1000):
        rows = make_database_rows(count)
        frame = pandas.DataFrame(make_records(count))
        forms = {"pandas": (frame, frame.to_dict("records")), "sqlite3.Row": (rows, [dict(row) for row in rows])}
        for name, (as_table, as_records) in forms.items():
            share = measure_size(as_table) / measure_size(as_records)
            yield (
                f"{name}, {count:,} rows",
                f"{measure_size(as_table):,}",
                f"{measure_size(as_records):,}",
                f"{share:.0%}",
            )


if __name__ == "__main__":
    print_table(["CPU time (peer)", "toolwire", "Peer", "Ratio"], measure_peers())
    if "peers" in sys.argv:
        sys.exit()
    with tempfile.TemporaryDirectory() as directory:
        print_table(["CPU time, peak memory", *(f"{size} MB" for size in MEGABYTES)], measure_scaling(directory))
    print_table(["500 rows, as", "CPU time"], measure_encoding())
    print_table(["Characters, for 5 columns", "As a table", "As a list of records", "Share"], measure_table_sizes())
