"""A page that runs one of the real clients under Node."""

import time
from types import SimpleNamespace

import httpx
import pytest

ai_sdk_only = pytest.mark.parametrize("client", ["ai6", "ai7"])
ag_ui_only = pytest.mark.parametrize("client", ["ag-ui"])


class Page:
    def __init__(self, call_node, client, url, *, id="chat", user="ana", **options):
        self.client = client
        self._call_node, self._identity = call_node, (url, id, user)
        self._index = call_node(None, "open", client, {"url": url, "id": id, "headers": {"x-user": user}, **options})

    def start(self, action, *arguments):
        self._call_node(self._index, action, *arguments)

    def run(self, action, *arguments):
        """Run `action`, and return the page's state once it is idle."""
        self.start(action, *arguments)
        return self.get_view()

    def get_view(self):
        view = SimpleNamespace(**self._call_node(self._index, "getView"))
        view.states = [(call["name"], call["state"]) for call in view.calls]
        return view

    def copy(self, **changes):
        """Return a new page with the same messages, as in another tab or after a reload."""
        url, id, user = self._identity
        return Page(
            self._call_node,
            self.client,
            url,
            **{"id": id, "user": user, "messages": self.get_view().messages, **changes},
        )

    def get_transcript(self):
        url, id, user = self._identity
        parameter = "threadId" if self.client == "ag-ui" else "id"
        return httpx.get(url, params={parameter: id}, headers={"x-user": user}).json()

    def reload(self):
        """Return a new page that is initialized from the server's transcript."""
        transcript = self.get_transcript()
        return self.copy(messages=transcript["messages"], interrupts=transcript.get("interrupts", []))


def wait_until(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
