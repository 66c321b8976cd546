"""The table of the SQL store: its definition, its migration and its queries."""

from functools import cache
from itertools import zip_longest
from typing import Any, Literal

import sqlalchemy as sql
from sqlalchemy.schema import CreateColumn, CreateIndex, CreateTable

from toolwire.storage.base import ANY_LABEL, Row

_MAX_LABELS = 8
"""Each label has a column, so that a write is one statement on one table. A row with more gets `ANY_LABEL`."""

_LABEL_COLUMNS = [
    # The default applies to the rows of a release or a process that does not write these columns.
    sql.Column(f"label_{index}", sql.Text, server_default=None if index else ANY_LABEL)
    for index in range(_MAX_LABELS)
]

TABLE = sql.Table(
    "toolwire_turns",
    sql.MetaData(),
    sql.Column("id", sql.Text, primary_key=True),
    sql.Column("version", sql.Integer, nullable=False),
    sql.Column("owner", sql.Text, nullable=False),
    sql.Column("state", sql.Text, nullable=False),
    sql.Column("created_at", sql.Double, nullable=False),
    sql.Column("closes_at", sql.Double, nullable=False),
    sql.Column("data", sql.Text, nullable=False),
    *_LABEL_COLUMNS,
)
_columns = TABLE.c
_SORT_KEY = (_columns.state, _columns.created_at, _columns.id)
_CURSOR = [sql.bindparam(column.name, type_=column.type) for column in _SORT_KEY]
_INDEXES = [
    *(
        sql.Index(f"toolwire_turns_{column.name}", column, *_SORT_KEY, sqlite_where=is_set, postgresql_where=is_set)
        for column, is_set in [(column, column.is_not(None)) for column in _LABEL_COLUMNS]
    ),
    sql.Index("toolwire_turns_owner", _columns.owner, *_SORT_KEY),
    sql.Index("toolwire_turns_state", *_SORT_KEY),
]

# With `extra_float_digits=0`, PostgreSQL rounds a double to 15 digits, and `created_at` must be read exactly.
_seconds = sql.cast(_columns.created_at, sql.BigInteger)
_SELECT = sql.select(*_columns[:4], _seconds, _columns.created_at - _seconds, _columns.closes_at, _columns.data)

GET = _SELECT.where(_columns.id == sql.bindparam("id"))
INSERT = TABLE.insert()
UPDATE = TABLE.update().where(
    *(_columns[name] == sql.bindparam(f"expected_{name}") for name in ("id", "version", "created_at"))
)


def parse_row(columns: sql.Row[*tuple[Any, ...]]) -> Row:
    id, version, owner, state, seconds, fraction, closes_at, data = columns
    return Row._make((id, version, owner, state, seconds + fraction, closes_at, data))


def build_label_values(row: Row) -> dict[str, str | None]:
    labels = row.labels if 0 < len(row.labels) <= _MAX_LABELS else (ANY_LABEL,)
    return dict(zip_longest((column.name for column in _LABEL_COLUMNS), labels if row.state == "open" else ()))


@cache
def build_page_query(key: Literal["owner", "label"] | None, is_migrated: bool) -> sql.Select[*tuple[Any, ...]]:
    """Return the query for the `limit` rows in `state` after (`created_at`, `id`) whose `key` equals `value`."""
    limit, value = sql.bindparam("limit", type_=sql.Integer()), sql.bindparam("value", type_=sql.Text())
    if not is_migrated:
        is_after = sql.tuple_(*_SORT_KEY[1:]) > sql.tuple_(*_CURSOR[1:])
        query = _SELECT.where(_columns.state == _CURSOR[0], is_after).order_by(*_SORT_KEY[1:]).limit(limit)
        return query.where(_columns.owner == value) if key == "owner" else query

    def scan_index(prefix: dict[sql.ColumnElement[Any], sql.ColumnElement[Any]]) -> sql.Select[*tuple[Any, ...]]:
        # Given an equality, PostgreSQL may filter another index, whose cost depends on the order of the rows. This
        # comparison fits only one index, and the entries beyond the prefix are removed after the limit.
        index_key = (*prefix, *_SORT_KEY)
        is_after = sql.tuple_(*index_key) > sql.tuple_(*prefix.values(), *_CURSOR)
        scan = sql.select(*index_key).where(is_after, *(column.is_not(None) for column in prefix))
        entries = scan.order_by(*index_key).limit(limit).subquery().c
        has_prefix = (entries[index] == expected for index, expected in enumerate((*prefix.values(), _CURSOR[0])))
        return sql.select(entries.created_at, entries.id).where(*has_prefix)

    if key == "label":
        scans = [scan_index({column: value}) for column in _LABEL_COLUMNS]
        scans.append(scan_index({_LABEL_COLUMNS[0]: sql.literal(ANY_LABEL)}))
    else:
        scans = [scan_index({_columns.owner: value} if key else {})]
    matches = sql.union(*scans).subquery()
    page = sql.select(matches).order_by(*matches.c).limit(limit).subquery()
    return _SELECT.join(page, page.c.id == _columns.id).order_by(*page.c)


def list_migrations(connection: sql.Connection) -> list[sql.Executable]:
    """Return the statements that create or upgrade the table. It is usable between any two of them."""
    inspector, schema = sql.inspect(connection), connection.schema_for_object(TABLE)
    statements: list[sql.Executable] = [CreateIndex(index, if_not_exists=True) for index in _INDEXES]
    if not inspector.has_table(TABLE.name, schema):
        return [CreateTable(TABLE, if_not_exists=True), *statements]
    index_names = {index["name"] for index in inspector.get_indexes(TABLE.name, schema)}
    if _INDEXES[-1].name in index_names:
        return []

    quote = connection.dialect.identifier_preparer.quote_schema
    prefix = f"{quote(schema)}." if schema else ""
    column_names = {column["name"] for column in inspector.get_columns(TABLE.name, schema)}
    additions = [
        sql.text(f"ALTER TABLE {prefix}{TABLE.name} ADD COLUMN {CreateColumn(column).compile(connection)}")
        for column in _LABEL_COLUMNS
        if column.name not in column_names
    ]
    return [*additions, *statements, sql.text(f"DROP INDEX IF EXISTS {prefix}toolwire_turns_by_owner")]
