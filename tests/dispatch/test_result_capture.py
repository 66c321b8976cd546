from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from sqlalchemy import StaticPool, create_engine, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from toolwire import ToolRegistry

current_session = ContextVar("current_session")


class Base(DeclarativeBase):
    pass


class Invoice(Base):
    __tablename__ = "invoice"
    id: Mapped[int] = mapped_column(primary_key=True)


@pytest.fixture
def run_in_transaction():
    engine = create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False})
    Base.metadata.create_all(engine)

    @contextmanager
    def open_session(run):
        with sessionmaker(engine).begin() as session, current_session.set(session):
            session.add(Invoice(id=7))
            session.flush()
            yield

    yield open_session
    engine.dispose()


@contextmanager
def read_value(run):
    yield
    assert run.value is not None


@pytest.mark.parametrize("outer_middleware", [[], [read_value]])
@pytest.mark.parametrize(
    ("query", "format_result", "expected"),
    [
        (lambda session: session.get(Invoice, 7), None, '{"id":7}'),
        (lambda session: session.get(Invoice, 7), lambda invoice: invoice.id, "7"),
        (lambda session: {"rows": session.scalars(select(Invoice))}, None, '{"rows":[{"id":7}]}'),
        (lambda session: session.execute(text("select id from invoice")), None, '{"columns":["id"],"rows":[[7]]}'),
    ],
)
def test_result_is_read_while_session_is_open(
    run_turn, run_in_transaction, outer_middleware, query, format_result, expected
):
    tools = ToolRegistry(middleware=[*outer_middleware, run_in_transaction])
    tools.register(lambda: query(current_session.get()), name="query", format_result=format_result)
    assert run_turn(tools, ("query", {})).results[0].text == expected


def test_value_changed_by_outer_middleware_is_encoded_again(run_turn, run_in_transaction):
    @contextmanager
    def redact_token(run):
        yield
        run.value["ids"] = sorted(run.value["ids"])
        del run.value["token"]

    tools = ToolRegistry(middleware=[redact_token, run_in_transaction])
    tools.register(lambda: {"ids": iter([2, 1]), "token": "secret"}, name="query")
    assert run_turn(tools, ("query", {})).results[0].text == '{"ids":[1,2]}'
