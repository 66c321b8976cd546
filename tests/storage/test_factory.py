import asyncio

import pytest
import sqlalchemy

from tests.payloads import make_call_block
from tests.pending import settle_process
from tests.pending.sample_apps import dispatch_payments, make_pay_registry
from toolwire import Approve, StoreError, ToolRegistry


@pytest.mark.parametrize(
    "url", ["calls.db", "mysql://ada:hunter2@127.0.0.1/x", "postgresql://ada:hunter2@127.0.0.1:x/y"]
)
def test_invalid_store_url_raises_without_password(url):
    with pytest.raises(StoreError) as caught:
        ToolRegistry(url)
    assert "hunter2" not in str(caught.value)


def test_unopenable_store_raises_before_execution(tmp_path):
    with pytest.raises(StoreError, match="unable to open"):
        tools = settle_process.make_registry(f"sqlite:///{tmp_path}/missing/calls.db", tmp_path / "executions")
        tools.dispatch("openai", make_call_block("pay", {"n": 1}))


def test_application_engine_is_used_and_keeps_its_settings(url):
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), pool_size=1, max_overflow=0)
    (call,) = dispatch_payments(make_pay_registry(engine))
    assert asyncio.run(make_pay_registry(engine).asettle(call.id, Approve())).results[0].value == "paid"
    with engine.connect() as connection:
        connection.exec_driver_sql("DELETE FROM toolwire_turns")
        connection.rollback()
    assert len(make_pay_registry(url).history()) == 1
    engine.dispose()


@pytest.mark.parametrize(
    "url",
    [
        "sqlite://",
        "sqlite:///",
        "sqlite+pysqlite:///:memory:",
        "sqlite:///:memory:?timeout=5",
        "sqlite:///file::memory:?uri=true",
        "sqlite:///file:calls?mode=memory&cache=shared&uri=true",
    ],
)
def test_in_memory_sqlite_is_accepted_as_url_and_rejected_as_engine(url):
    tools = make_pay_registry(url)
    assert dispatch_payments(tools) == asyncio.run(tools.apending())
    with pytest.raises(StoreError, match="in-memory"):
        ToolRegistry(sqlalchemy.create_engine(url, poolclass=sqlalchemy.StaticPool))
