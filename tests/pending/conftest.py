import pytest

from tests.pending.sample_apps import App


@pytest.fixture
def app(store):
    return App(store)
