import pytest

from toolwire import ToolError, ToolRegistry


@pytest.fixture
def sent():
    return []


@pytest.fixture
def create_tools(sent):
    def create_registry(*arguments, **settings):
        tools = ToolRegistry(*arguments, code_mode=True, **settings)

        @tools.tool
        def send(to: str, subject: str = "") -> str:
            if not to:
                raise ToolError("The address is empty.")
            sent.append(to)
            return "sent"

        @tools.tool.approval(editable=True)
        def pay(amount: int, reference: str = "") -> dict[str, int]:
            sent.append(amount)
            return {"paid": amount}

        return tools

    return create_registry


@pytest.fixture
def tools(create_tools):
    return create_tools()
