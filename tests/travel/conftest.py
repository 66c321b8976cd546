import shutil
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.integrations.web.node import EXAMPLE, build_example, start_node
from tests.programs import require_program
from tests.travel.model import LoopbackModel
from tests.travel.proxy import Proxy
from tests.travel.server import EMPTY_PATH, ThreadServer
from tests.travel.tab import Tab


@pytest.fixture(scope="session")
def example():
    """The example's modules. They are removed from `sys.modules`, because other examples use the same names."""
    build_example()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(EXAMPLE), *sys.path])
        names = [path.stem for path in EXAMPLE.glob("*.py")]
        for name in names:
            patch.delitem(sys.modules, name, raising=False)
        modules = SimpleNamespace(**{name: import_module(name) for name in names})
        for name in names:
            del sys.modules[name]
    modules.scripted_model.WORD_DELAY_SECONDS = 0
    return modules


@pytest.fixture(scope="session")
def server():
    server = ThreadServer()
    yield server
    server.close()


@pytest.fixture(scope="session")
def proxy(server):
    proxy = Proxy(server.loop, server.port)
    yield proxy
    proxy.close()


@pytest.fixture(scope="session")
def loopback_model():
    with LoopbackModel() as model:
        yield model
        model.shutdown()


@pytest.fixture(scope="session")
def assistants(example, loopback_model):
    """The example's model loop, with its scripted model and with the openai SDK."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("OPENAI_API_KEY", raising=False)
        patch.delenv("OPENAI_BASE_URL", raising=False)
        patch.setenv("MODEL_TIMEOUT", "300")
        scripted = example.app.Assistant()
        patch.setenv("OPENAI_BASE_URL", loopback_model.url)
        patch.setenv("MODEL", "small")
        return SimpleNamespace(scripted=scripted, loopback=example.app.Assistant())


@pytest.fixture
def model(loopback_model):
    """The loopback model. A test that does not request it gets the scripted model."""
    yield loopback_model
    loopback_model.reset()


@pytest.fixture
def database(tmp_path):
    return str(tmp_path / "travel.db")


@pytest.fixture
def needs_manager():
    return False


@pytest.fixture
def app(request, example, assistants, server, database, needs_manager):
    assistant = assistants.loopback if "model" in request.fixturenames else assistants.scripted
    server.app = example.app.create_app(database, assistant, needs_manager)


@pytest.fixture
def run_manager(example, database, monkeypatch, capsys):
    """Run manager.py and return its output. An answer may be a function, which is called at its prompt."""

    def run_manager(*answers, database=database):
        remaining_answers = list(answers)

        def read_answer(prompt):
            if not remaining_answers:
                raise EOFError
            answer = remaining_answers.pop(0)
            return answer() if callable(answer) else answer

        monkeypatch.setattr("builtins.input", read_answer)
        monkeypatch.setattr(sys, "argv", ["manager.py", "--database", str(database)])
        example.manager.main()
        return capsys.readouterr().out

    return run_manager


@pytest.fixture(scope="session")
def browser(proxy):
    # The headless shell uses less CPU time than the full browser.
    program = require_program(shutil.which("chromium-headless-shell") or shutil.which("chromium"), "Chromium")
    with start_node(Path(__file__).with_name("browser.mjs")) as call_node:
        call_node("launch", program)
        yield call_node
        call_node("quit")


@pytest.fixture
def tab(browser, proxy, app):
    """A new traveller's tab, connected through the proxy. An uncaught page error fails the test."""
    browser("reset", proxy.url + EMPTY_PATH)
    yield Tab(browser, proxy.url)
    assert browser("getErrors") == []
