"""The invoice task through each SDK, on imported tools, with the approvals settled by another process."""

import json
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.providers.clients import make_user_message, send_request
from tests.providers.loopback import serve_responses
from tests.providers.traffic import STREAMING_PROVIDERS, make_provider_response
from toolwire import ToolRegistry
from toolwire.integrations.openapi import import_openapi

# A lookup does not depend on the provider, so only one provider makes all 300.
INVOICE_COUNTS = dict.fromkeys(STREAMING_PROVIDERS, 41) | {"anthropic": 300}
PROGRAM = """
invoices = await list_invoices()
customers = await asyncio.gather(*[get_customer(id=invoice["customer_id"]) for invoice in invoices])
debtors = [customer for customer in customers if customer["balance"] > 500]
await asyncio.gather(*(send_reminder(email=customer["email"]) for customer in debtors))
f"{len(debtors)} reminders for {len(invoices)} invoices"
"""
SETTLE_SCRIPT = """
import json, sys
from toolwire import Approve, ToolRegistry
from toolwire.integrations.openapi import import_openapi

tools = ToolRegistry(sys.argv[1], code_mode=True)
with import_openapi(tools, json.loads(sys.argv[2])):
    for owner in sys.argv[3:]:
        tools.settle_all([call.id for call in tools.pending(owner)], Approve(), owner=owner, resume=False)
"""


def create_spec(url):
    def create_content(**properties):
        return {"type": "object", "properties": {name: {"type": type} for name, type in properties.items()}}

    def create_operation(name, schema, **fields):
        response = {"description": "OK", "content": {"application/json": {"schema": schema}}}
        return {"operationId": name, "responses": {"200": response}, **fields}

    invoices = {"type": "array", "items": create_content(customer_id="integer")}
    parameters = [{"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}]
    customer = create_content(email="string", balance="number")
    body = {"required": True, "content": {"application/json": {"schema": create_content(email="string")}}}
    paths = {
        "/invoices": {"get": create_operation("list_invoices", invoices)},
        "/customers/{id}": {"get": create_operation("get_customer", customer, parameters=parameters)},
        "/reminders": {"post": create_operation("send_reminder", {"type": "boolean"}, requestBody=body)},
    }
    return {"openapi": "3.1.0", "info": {"title": "Billing", "version": "1"}, "servers": [{"url": url}], "paths": paths}


@pytest.fixture
def billing_api():
    """Yield the spec, the list of invoices that it serves, and the count of each request."""
    invoices, request_counts, lock = [], Counter(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = -1

        def do_GET(self):
            if self.path == "/invoices":
                return self.send_json(self.path, invoices)
            index = int(self.path.rpartition("/")[2])
            return self.send_json(self.path, {"email": f"{index}@example.com", "balance": 900 * (index < 40)})

        def do_POST(self):
            self.send_json(self.rfile.read(int(self.headers["Content-Length"])), True)

        def send_json(self, request, data):
            with lock:
                request_counts[request] += 1
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body := json.dumps(data).encode())))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield create_spec(f"http://127.0.0.1:{server.server_port}"), invoices, request_counts
        server.shutdown()


def test_invoice_task_takes_two_requests_through_each_sdk(billing_api, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    spec, invoices, request_counts = billing_api
    store_url = f"sqlite:///{tmp_path}/calls.db"
    tools = ToolRegistry(store_url, code_mode=True)

    def request_turn(provider, messages, response):
        choice = None if provider == "ollama" else tools.tool_choice(provider, "auto")
        with serve_responses(provider, response) as (url, requests):
            payload = send_request(provider, url, tools.export(provider), messages, choice=choice)
        return tools.dispatch_all(provider, payload, owner=provider), json.dumps(requests[0])

    with import_openapi(tools, spec):
        turn_ids = {}
        for provider, invoice_count in INVOICE_COUNTS.items():
            invoices[:] = [{"customer_id": index} for index in range(invoice_count)]
            call = (None if provider == "ollama" else "call_1", "run_code", {"code": PROGRAM})
            response = make_provider_response(provider, call)
            turn, request = request_turn(provider, [make_user_message(provider)], response)
            assert "get_customer -> {email: str, balance: float}" in request
            assert [call.name for call in turn.pending] == ["send_reminder"] * 40
            turn_ids[provider] = turn.id
        assert len(request_counts) == 301

        subprocess.run([sys.executable, "-c", SETTLE_SCRIPT, store_url, json.dumps(spec), *turn_ids], check=True)

        for provider, turn_id in turn_ids.items():
            turn = tools.turn(turn_id, owner=provider)
            assert turn.just_finished
            messages = [make_user_message(provider), *turn.messages]
            turn, request = request_turn(provider, messages, make_provider_response(provider, text="Done."))
            assert f"40 reminders for {INVOICE_COUNTS[provider]} invoices" in request
            assert "@example.com" not in request
            assert turn.stop == "done"

    assert len(request_counts) == 341
    assert {request_counts.pop(f"/customers/{index}") for index in range(41, 300)} == {1}
    assert set(request_counts.values()) == {len(STREAMING_PROVIDERS)}
