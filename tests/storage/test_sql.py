"""SqlStore under forks, contention, strict isolation and unresponsive connections."""

import asyncio
import gc
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg
import pytest
import sqlalchemy

from tests.payloads import make_response
from tests.pending.sample_apps import dispatch_payments, make_pay_registry, run_fork_script
from tests.postgres import PGBOUNCER
from tests.programs import require_program
from toolwire import Approve, Row, StoreError, ToolRegistry
from toolwire.storage.sql import SqlStore


class TcpProxy:
    """Proxy PostgreSQL, dropping data from `blackholed` sockets and disconnecting at `disconnect_at`."""

    def __init__(self, url):
        self.target = sqlalchemy.make_url(url)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = str(self.target.set(port=self.listener.getsockname()[1]))
        self.sockets, self.blackholed, self.disconnect_at = [], set(), None
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                pair = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.target.port))
                self.sockets += pair
                threading.Thread(target=self.forward, args=pair, daemon=True).start()
                threading.Thread(target=self.forward, args=pair[::-1], daemon=True).start()

    def forward(self, source, sink):
        with suppress(OSError):
            for data in iter(lambda: source.recv(65536), b""):
                if self.disconnect_at and self.disconnect_at in data:
                    self.disconnect_at = None
                    break
                if source not in self.blackholed:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(postgres_url):
    proxy = TcpProxy(postgres_url)
    yield proxy
    for connection in (proxy.listener, *proxy.sockets):
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        connection.close()


def test_commit_with_lost_acknowledgment_still_runs_call(proxy):
    tools = make_pay_registry(proxy.url)
    (call,) = dispatch_payments(tools)
    proxy.disconnect_at = b"UPDATE 1\0"
    turn = tools.settle(call.id, Approve())
    assert (turn.results[0].value, turn.just_finished, proxy.disconnect_at) == ("paid", True, None)


def test_unresponsive_connection_is_replaced(proxy):
    tools = make_pay_registry(
        SqlStore(proxy.url, timeout=1.5), lambda: proxy.blackholed.update(proxy.sockets) or "paid"
    )
    (call,) = dispatch_payments(tools)
    assert tools.settle(call.id, Approve()).just_finished
    assert tools.turn(call.turn_id).results[0].value == "paid"


def test_blocked_statement_raises_at_timeout(postgres_url):
    dispatch_payments(make_pay_registry(postgres_url))
    with psycopg.connect(postgres_url) as other:
        other.execute("LOCK TABLE toolwire_turns")
        with pytest.raises(StoreError, match="timed out after"):
            make_pay_registry(SqlStore(postgres_url, timeout=0.3)).pending()


@pytest.mark.anyio
async def test_concurrent_callers_share_at_most_four_connections(proxy):
    tools = make_pay_registry(proxy.url)
    turns = await asyncio.gather(*[tools.adispatch_all("openai", make_response(("pay", {}))) for _ in range(40)])
    assert len({turn.pending[0].id for turn in turns}) == 40
    assert len(proxy.sockets) // 2 <= 4


def test_advancing_connection_queue_may_exceed_timeout(url):
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    ToolRegistry(engine).pending()
    store = SqlStore(engine, timeout=1)
    store.get("a")
    caller_count = 20 if url.startswith("sqlite") else 80
    sqlalchemy.event.listen(engine, "before_cursor_execute", lambda *_: time.sleep(0.1))
    with ThreadPoolExecutor(caller_count) as pool:
        assert list(pool.map(store.get, ["a"] * caller_count)) == [None] * caller_count
    engine.dispose()


def test_stalled_connection_queue_fails_without_executing_each_statement(postgres_url):
    engine = sqlalchemy.create_engine(postgres_url.replace("postgresql:", "postgresql+psycopg:"))
    ToolRegistry(engine).pending()
    store, statements = SqlStore(engine, timeout=1), []
    store.get("a")
    sqlalchemy.event.listen(engine, "before_cursor_execute", lambda *_: statements.append(1))
    with psycopg.connect(postgres_url) as other, ThreadPoolExecutor(40) as pool:
        other.execute("LOCK TABLE toolwire_turns")
        reads = [pool.submit(store.get, "a") for _ in range(40)]
        assert all(isinstance(read.exception(), StoreError) for read in reads)
    assert len(statements) < 20
    engine.dispose()


def test_serializable_isolation_level_does_not_change_results(postgres_url):
    tools = make_pay_registry(postgres_url + "?options=-cdefault_transaction_isolation%3Dserializable")
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            turns = list(
                pool.map(lambda call: tools.settle(call.id, Approve()), dispatch_payments(tools, call_count=4))
            )
            assert sum(turn.just_finished for turn in turns) == 1
    assert [result.value for result in tools.history()] == ["paid"] * 20


@pytest.mark.parametrize("use_engine", [False, True], ids=["url", "engine"])
def test_pgbouncer_transaction_mode_settles_every_call(postgres, postgres_url, use_engine):
    require_program(PGBOUNCER, "PgBouncer")
    with postgres.start_pgbouncer(postgres_url) as url, ThreadPoolExecutor(4) as pool:
        engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
        tools = make_pay_registry(engine if use_engine else url)
        turns = pool.map(lambda _: tools.settle(dispatch_payments(tools)[0].id, Approve()), range(32))
        assert [turn.results[0].value for turn in turns] == ["paid"] * 32
        with engine.connect() as connection:
            assert connection.connection.driver_connection.prepare_threshold == 5
        engine.dispose()


def test_created_at_is_exact_when_postgres_rounds_doubles(postgres_url):
    store = SqlStore(postgres_url + "?options=-cextra_float_digits%3D0")
    row = Row("a", 1, "ana", "open", 1_799_565_874.7512121, 0, "")
    assert store.put(row)
    assert store.get("a") == row


def test_postgres_thread_is_reused_and_stops_with_its_store(postgres_url):
    other_threads = set(threading.enumerate())
    store = SqlStore(postgres_url)
    assert [store.get("a") for _ in range(3)] == [None] * 3
    (thread,) = set(threading.enumerate()) - other_threads
    del store
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


def test_forked_child_keeps_writes_and_lease_after_parent_exits(url):
    code = """
tools.settle(request_payment(0).id, Approve())
parent = os.getpid()
if os.fork():
    sys.exit()
while os.getppid() == parent:
    time.sleep(0.01)
print(tools.settle(request_payment(1.3).id, Approve()).results[0].value, request_payment(0).id, flush=True)
os._exit(0)
"""
    status_while_running, pending_id = run_fork_script(url, code)
    tools = ToolRegistry(url)
    assert (status_while_running, [call.id for call in tools.pending()]) == ("pending", [pending_id])
    assert [result.status for result in tools.history()] == ["ok", "ok", "pending"]


def test_find_returns_all_rows_in_order_across_pages(url):
    store = SqlStore(url)
    rows = [Row(f"row {n}", 1, f"owner {n % 2}", "done", n // 3, 0, "") for n in range(4_500)]
    store.put(rows[0])
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        table = sqlalchemy.Table("toolwire_turns", sqlalchemy.MetaData(), autoload_with=connection)
        connection.execute(table.insert(), [row._asdict() for row in rows[1:]])
    engine.dispose()
    found_rows = store.find("done", None)
    assert (sorted(found_rows), [row.created_at for row in found_rows]) == (
        sorted(rows),
        [row.created_at for row in rows],
    )
    assert sorted(store.find("done", "owner 1")) == sorted(rows[1::2])
    assert store.prune(1) == len(rows)
