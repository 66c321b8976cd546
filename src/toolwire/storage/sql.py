"""The SQLite and PostgreSQL store. Each operation is one autocommitted statement, so no lock outlives it."""

import os
from math import ceil, inf
from operator import methodcaller
from time import monotonic, sleep
from typing import Literal
from weakref import finalize

import sqlalchemy as sql
from sqlalchemy.exc import ArgumentError, DBAPIError, IntegrityError, SQLAlchemyError
from sqlalchemy.schema import CreateTable

from toolwire._utils.log import log_warning
from toolwire.errors import StoreError
from toolwire.storage.base import TURN_STATES, Position, Row, RowState
from toolwire.storage.databases import POOL_SIZE, Operation, PostgresExecutor, SqliteExecutor, get_sqlstate
from toolwire.storage.query import BATCH_SIZE, find_paged_rows
from toolwire.storage.table import (
    GET,
    INSERT,
    TABLE,
    UPDATE,
    build_label_values,
    build_page_query,
    list_migrations,
    parse_row,
)

_MAX_MIGRATION_ATTEMPTS = 20
_INSUFFICIENT_PRIVILEGE = "42501"


class SqlStore:
    """Stores rows in the table `toolwire_turns`, which it creates or upgrades on first use.

    Args:
        database: A SQLite or PostgreSQL URL or SQLAlchemy engine.
        timeout: Seconds that one statement may take. It may be queued for longer while other statements complete.
    """

    def __init__(self, database: str | sql.Engine, *, timeout: float = 10) -> None:
        self._timeout = timeout
        self._owns_engine = isinstance(database, str)
        self._is_initialized = False
        self._url = database if isinstance(database, str) else database.url.render_as_string(hide_password=False)
        self._is_migrated = False
        if isinstance(database, str):
            engine = _create_engine(database, timeout)
            creator_pid = os.getpid()
            finalize(self, lambda: engine.dispose(close=creator_pid == os.getpid()))
        else:
            engine = database.execution_options(isolation_level="AUTOCOMMIT")

        if engine.dialect.name not in ("sqlite", "postgresql"):
            raise StoreError(f"The store's engine must be for SQLite or PostgreSQL, got {engine.dialect.name}.")
        self._executor = (SqliteExecutor if engine.dialect.name == "sqlite" else PostgresExecutor)(engine, timeout)

    def __eq__(self, other: object) -> bool:
        """Two registries that are given the same database share their turns."""
        return isinstance(other, SqlStore) and self._url == other._url

    def __hash__(self) -> int:
        return hash(self._url)

    def get(self, id: str) -> Row | None:
        rows = self._run_operation(lambda connection: connection.execute(GET, {"id": id}).all(), is_idempotent=True)
        return parse_row(rows[0]) if rows else None

    def put(self, row: Row) -> bool:
        def write_row(connection: sql.Connection) -> bool:
            values: dict[str, object] = row._asdict()
            if self._is_migrated:
                values |= build_label_values(row)
            if row.version != 1:
                values |= {"expected_id": values.pop("id"), "expected_created_at": values.pop("created_at")}
                return connection.execute(UPDATE, values | {"expected_version": row.version - 1}).rowcount == 1
            try:
                connection.execute(INSERT, values)
            except IntegrityError:
                return False
            return True

        return self._run_operation(write_row)

    def find(self, state: RowState, owner: str | None) -> list[Row]:
        return find_paged_rows(self, state, owner, (), (-inf, ""), None)

    def find_page(
        self, state: RowState, owner: str | None, label: str | None, after: Position, limit: int
    ) -> list[Row]:
        key: Literal["owner", "label"] | None = "owner" if owner is not None else "label" if label else None
        parameters = {"state": state, "value": label or owner, "created_at": after[0], "id": after[1], "limit": limit}

        def select_page(connection: sql.Connection) -> list[Row]:
            return list(map(parse_row, connection.execute(build_page_query(key, self._is_migrated), parameters).all()))

        return self._run_operation(select_page, is_idempotent=True)

    def prune(self, closed_before: float) -> int:
        is_closed = TABLE.c.closes_at < closed_before
        # Delete turns first, so that a turn never references deleted parts.
        turn_count = self._delete_rows(is_closed & TABLE.c.state.in_(TURN_STATES))
        self._delete_rows(is_closed)
        return turn_count

    def _delete_rows(self, condition: sql.ColumnElement[bool]) -> int:
        batch = sql.select(TABLE.c.id).where(condition).limit(BATCH_SIZE).correlate(None)
        statement = TABLE.delete().where(condition, TABLE.c.id.in_(batch))
        total = 0
        while count := self._run_operation(
            lambda connection: connection.execute(statement).rowcount, is_idempotent=True
        ):
            total += count
        return total

    def _run_operation[T](self, operation: Operation[T], is_idempotent: bool = False) -> T:
        """Run `operation`. If `is_idempotent`, retry once after a lost connection, as after a server restart."""
        try:
            if not self._is_initialized:
                self._initialize_table()
            return self._executor.run(operation)
        except TimeoutError:
            raise StoreError(f"The store timed out after {self._timeout:g} seconds.") from None
        except SQLAlchemyError as error:
            if is_idempotent and isinstance(error, DBAPIError) and error.connection_invalidated:
                return self._run_operation(operation)
            # SQLAlchemy's message includes the statement's parameters, which contain tool arguments and results.
            cause = error.orig if isinstance(error, DBAPIError) else error
            reason = str(cause).partition("\n")[0]
            raise StoreError(f"The store operation failed: {reason}") from cause

    def _initialize_table(self) -> None:
        """Create or upgrade the table. If an existing table cannot be upgraded, use it as it is."""
        deadline = monotonic() + self._timeout
        for attempts_left in reversed(range(_MAX_MIGRATION_ATTEMPTS)):
            statements = self._executor.run(list_migrations)
            try:
                if statements and self._owns_engine and isinstance(self._executor, SqliteExecutor):
                    self._executor.run(methodcaller("exec_driver_sql", "PRAGMA journal_mode=WAL"))
                for statement in statements:
                    self._executor.run(methodcaller("execute", statement))
                self._is_migrated = True
                break
            except (DBAPIError, TimeoutError) as error:
                # Processes that start concurrently can conflict here, even with IF NOT EXISTS.
                if attempts_left and monotonic() < deadline and get_sqlstate(error) != _INSUFFICIENT_PRIVILEGE:
                    sleep(0.05)
                    continue
                if isinstance(statements[0], CreateTable):
                    raise
                log_warning(
                    "Failed to upgrade the table toolwire_turns, so listing calls is slower. Open the store once "
                    "as the table's owner, and restart this process. Cause: %r",
                    getattr(error, "orig", error),
                )
                break
        self._is_initialized = True


def _create_engine(url: str, timeout: float) -> sql.Engine:
    try:
        parsed_url = sql.make_url(url)
        if parsed_url.get_backend_name() == "sqlite":
            if parsed_url.get_driver_name() == "aiosqlite":
                parsed_url = parsed_url.set(drivername="sqlite")
            defaults = {"timeout": str(timeout)}
        else:
            parsed_url = parsed_url.set(drivername="postgresql+psycopg")
            defaults = {"connect_timeout": str(ceil(timeout))}
        return sql.create_engine(
            parsed_url.set(query={**defaults, **parsed_url.query}),
            isolation_level="AUTOCOMMIT",
            hide_parameters=True,
            pool_size=POOL_SIZE,
            max_overflow=0,
            pool_timeout=timeout,
        )
    except ArgumentError, ValueError:
        raise StoreError("The store URL is malformed.") from None  # The URL may contain a password.
