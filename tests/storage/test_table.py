"""The SQL table: its upgrade from released formats, and the work that a page takes."""

import logging
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy

from toolwire import Row
from toolwire.storage.query import find_rows
from toolwire.storage.sql import SqlStore
from toolwire.storage.table import TABLE, build_label_values

RELEASED_TABLE = """CREATE TABLE {prefix}toolwire_turns (
    id TEXT PRIMARY KEY, version INTEGER NOT NULL, owner TEXT NOT NULL, state TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL, closes_at DOUBLE PRECISION NOT NULL, data TEXT NOT NULL)"""
RELEASED_INDEX = "CREATE INDEX toolwire_turns_by_owner ON {prefix}toolwire_turns (state, owner, created_at)"
RELEASED_INSERT = (
    "INSERT INTO {prefix}toolwire_turns (id, version, owner, state, created_at, closes_at, data) "
    "VALUES ('{id}', 1, 'ana', 'open', 1, 99, '')"
)


def create_engine(url):
    return sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sqlalchemy.NullPool)


def execute_statements(url, *statements, prefix="", id="old"):
    with create_engine(url).begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement.format(prefix=prefix, id=id))


def put_row(store, id, label):
    return store.put(Row(id, 1, "ana", "open", 2, 99, "", labels=(label,)))


def find_ids(store, label):
    return [row.id for row in find_rows(store, "open", None, labels=[label], limit=50)]


def test_concurrent_workers_upgrade_released_table_and_find_its_rows(url, caplog):
    execute_statements(url, RELEASED_TABLE, RELEASED_INDEX, RELEASED_INSERT)
    stores = [SqlStore(url) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(put_row, stores, "abcd", "wxyz"))
    execute_statements(url, RELEASED_INSERT, id="older release")
    assert [find_ids(store, "x") for store in stores] == [["old", "older release", "b"]] * 4
    assert not caplog.records


def test_interrupted_upgrade_is_completed(url):
    addition = "ALTER TABLE toolwire_turns ADD COLUMN label_0 TEXT DEFAULT '*'"
    execute_statements(url, RELEASED_TABLE, RELEASED_INDEX, RELEASED_INSERT, addition)
    store = SqlStore(url)
    assert put_row(store, "a", "x") and put_row(store, "b", "y")
    assert find_ids(store, "x") == ["old", "a"]


def test_role_without_ddl_rights_uses_released_table_before_and_after_upgrade(postgres_url, caplog):
    grants = ["CREATE ROLE worker LOGIN", "GRANT SELECT, INSERT, UPDATE, DELETE ON toolwire_turns TO worker"]
    execute_statements(postgres_url, RELEASED_TABLE, RELEASED_INDEX, RELEASED_INSERT, *grants)
    worker_url = postgres_url.replace("//postgres@", "//worker@")
    store = SqlStore(worker_url)
    assert put_row(store, "a", "x")
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert [row.id for row in store.find("open", "ana")] == find_ids(store, "x") == ["old", "a"]

    assert put_row(SqlStore(postgres_url), "b", "y")
    assert put_row(store, "c", "x")
    assert find_ids(SqlStore(worker_url), "x") == ["old", "a", "c"]


def test_upgrade_that_times_out_leaves_table_usable(postgres_url):
    execute_statements(postgres_url, RELEASED_TABLE, RELEASED_INDEX, RELEASED_INSERT)
    with create_engine(postgres_url).begin() as connection:
        connection.exec_driver_sql("SELECT * FROM toolwire_turns")
        assert find_ids(SqlStore(postgres_url, timeout=1), "x") == ["old"]


def test_upgrade_follows_schema_translate_map(postgres_url):
    execute_statements(postgres_url, 'CREATE SCHEMA "App"', RELEASED_TABLE, RELEASED_INSERT, prefix='"App".')
    store = SqlStore(create_engine(postgres_url).execution_options(schema_translate_map={None: "App"}))
    assert put_row(store, "a", "x") and put_row(store, "b", "y")
    assert find_ids(store, "x") == ["old", "a"]


def count_visited_rows(plan):
    own_count = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return own_count + sum(map(count_visited_rows, plan.get("Plans", ())))


def measure_work(engine, statement, parameters):
    """Return the instructions that SQLite executes for a query, or the rows that PostgreSQL visits."""
    with engine.connect() as connection:
        driver = connection.connection.driver_connection
        if engine.dialect.name == "postgresql":
            ((plan,),) = driver.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters).fetchone()
            return count_visited_rows(plan["Plan"])
        driver.execute(statement, parameters).fetchall()  # A new connection first reads the schema.
        steps = []
        driver.set_progress_handler(lambda: steps.append(1), 1)
        driver.execute(statement, parameters).fetchall()
        return len(steps)


@pytest.mark.parametrize("is_analyzed", [False, True])
def test_page_work_does_not_depend_on_its_position_in_the_table(url, is_analyzed):
    engine, queries = create_engine(url), []
    store = SqlStore(engine)
    store.get("a")
    rows = [
        Row(f"{n:04}", 1, f"t{n // 1000}", "open", n, 0, "x" * 500, labels=("all", f"t{n // 1000}"))
        for n in range(4000)
    ]
    with engine.begin() as connection:
        connection.execute(TABLE.insert(), [row._asdict() | build_label_values(row) for row in rows])
        if is_analyzed:
            connection.exec_driver_sql("ANALYZE toolwire_turns")
    sqlalchemy.event.listen(engine, "before_cursor_execute", lambda *arguments: queries.append(arguments[2:4]))

    for owner, label in [("t3", None), (None, "t3"), (None, None)]:
        for after, first_index in [((0, ""), 3000 if owner or label else 0), (rows[3899].position, 3900)]:
            assert store.find_page("open", owner, label, after, 5) == rows[first_index : first_index + 5]
    work = [measure_work(engine, *query) for query in queries]
    assert len(work) == 6
    # A filtered scan would visit at least 900 rows, with several instructions for each.
    assert max(work) < (1_500 if engine.dialect.name == "sqlite" else 300)
