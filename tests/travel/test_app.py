"""The travel example without a browser: its scripted model, its account API and manager.py."""

import json
import shutil
import subprocess
from datetime import date, timedelta
from secrets import token_hex

import httpx
import pytest

from tests.integrations.web.node import EXAMPLE, start_node
from tests.integrations.web.pages import Page
from tests.travel.server import select_column
from toolwire import Approve, NotAllowed

TODAY = date.today()
NEXT_FRIDAY = next(day for day in (TODAY + timedelta(days) for days in range(1, 8)) if day.weekday() == 4)
NEXT_17_MAY = next(day for day in (date(TODAY.year + years, 5, 17) for years in (0, 1)) if day >= TODAY)

with_manager = pytest.mark.parametrize("needs_manager", [True])


@pytest.fixture
def client(server, app):
    with httpx.Client(base_url=server.url, timeout=60, verify=False) as client:
        yield client


def send_messages(client, *texts):
    """Send `texts` in one new chat, and return the parts of the last reply."""
    chat_id = token_hex()
    for index, text in enumerate(texts):
        message = {"id": str(index), "role": "user", "parts": [{"type": "text", "text": text}]}
        assert '"finish"' in client.post("/api/chat", json={"id": chat_id, "messages": [message]}).text
    parts = client.get("/api/chat", params={"id": chat_id}).json()["messages"][-1]["parts"]
    return [part for part in parts if part["type"] != "step-start"]


def request_booking(client, model, passenger="Ada", destination="Oslo"):
    """Have the model search and call `book_flight` in a new chat. Return the flight."""
    model.queue_responses(("search_flights", {"origin": "Rome", "destination": destination, "day": "2099-05-17"}), "OK")
    flight = send_messages(client, "Search")[0]["output"][0]
    model.queue_responses(("book_flight", {"flight_id": flight["id"], "passenger": passenger}), "Sorry.")
    send_messages(client, "Book")
    model.script.clear()
    return flight


def get_account(client):
    return client.get("/api/account").json()


def withdraw_request(client, flight, **options):
    return client.delete("/api/requests", params={"flight_id": flight["id"], "passenger": "Ada"}, **options).json()


@pytest.mark.parametrize("passenger", [" ", "\t\n", "\u200b", "\u3164", "\uffa0 \u115f", "-"])
def test_book_flight_blank_passenger_is_rejected(client, model, passenger):
    request_booking(client, model, passenger)
    assert "a name must contain a letter" in model.get_contents("tool")[0]
    assert get_account(client)["requests"] == []


def test_book_flight_passenger_is_normalized_to_nfc(client, model):
    request_booking(client, model, "Zoe\u0308")
    assert [request["passenger"] for request in get_account(client)["requests"]] == ["Zo\u00eb"]


def test_delete_requests_withdraws_only_matching_requests_of_user(client, model):
    flight = request_booking(client, model)
    request_booking(client, model, " Ada ")
    request_booking(client, model, "李明")
    withdraw_request(client, flight, headers={"cookie": "traveller=other"})
    assert len(get_account(client)["requests"]) == 3
    for _ in range(2):
        assert withdraw_request(client, flight) == {"reference": None}
        (request,) = get_account(client)["requests"]
        assert (request["flight"], request["passenger"], request["needs_manager"]) == (flight, "李明", False)


@with_manager
def test_manager_prints_requester_flight_and_outcome(client, model, run_manager):
    flight = request_booking(client, model)
    request_booking(client, model, "Bo")
    request_booking(client, model, "Cy")
    request_booking(client, model, "Di")
    output = run_manager("y", "n", "Too expensive", "")
    account = get_account(client)
    assert output.count(f"{account['name']} asks to book") == 4
    for text in ("Rome to Oslo", "Sun 17 May 2099", flight["airline"], flight["departs"], f"{flight['price_eur']} EUR"):
        assert output.count(text) == 4
    reference = account["trips"][0]["reference"]
    texts = ["Ada", f"Booked, with reference {reference}.", "Bo\n", "Denied.", "Cy", "Skipped.", "Di", "Stopped."]
    assert sorted(texts, key=output.index) == texts
    assert "{" not in output
    assert client.cookies["traveller"] not in output
    assert [request["passenger"] for request in account["requests"]] == ["Cy", "Di"]


@with_manager
def test_manager_approval_that_books_nothing_prints_cause(client, model, run_manager):
    flight = request_booking(client, model)
    request_booking(client, model, "Bo")
    request_booking(client, model, "Bo")

    def withdraw_and_approve():
        withdraw_request(client, flight)
        return "y"

    output = run_manager(withdraw_and_approve, "y", "y")
    assert "The traveller has withdrawn this request. Nothing was booked." in output
    assert "Not booked. Bo is already booked on that flight" in output
    assert [trip["passenger"] for trip in get_account(client)["trips"]] == ["Bo"]


@with_manager
def test_manager_escapes_control_characters(client, model, run_manager):
    request_booking(client, model, "Ada\x1b[2J", destination="Oslo\u202e")
    output = run_manager("")
    assert "Ada\\x1b[2J" in output
    assert "Oslo\\u202e" in output


@pytest.mark.parametrize("user_id", ["ada", "manager"])
def test_manager_cannot_see_or_approve_traveller_approval_request(
    client, model, example, database, run_manager, user_id
):
    client.cookies["traveller"] = user_id
    request_booking(client, model)
    assert run_manager("y") == "Requests waiting for you: 0\n"
    tools = example.travel_tools.create_registry(f"sqlite:///{database}", needs_manager=True)
    (call,) = tools.pending(user_id)
    with pytest.raises(NotAllowed):
        tools.settle(call.id, Approve(), by="manager")


@pytest.mark.parametrize("content", [None, "", "Not a database, but a text file."])
def test_manager_wrong_database_exits_without_writing(tmp_path, run_manager, capsys, content):
    path = tmp_path / "typo.db"
    if content is not None:
        path.write_text(content)
    with pytest.raises(SystemExit, match="2"):
        run_manager(database=path)
    assert f"{path} is not a database of scripts/demo-web" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ([] if content is None else [content])


def test_travel_ag_ui_client_completes_booking(server, app, database):
    with start_node("clients.mjs") as call_node:
        page = Page(call_node, "ag-ui", f"{server.url}/api/chat", headers={"cookie": "traveller=ada"})
        search, pick = page.run("send", "Berlin to Athens for Ada Lovelace").calls
        page.run("answer", "pick_flight", {"flight_id": pick["input"]["flight_ids"][1]})
        booking = page.run("approve", "book_flight", True).calls[2]["output"]
        view = page.run("answer", "show_trips", "The trips page is open.")
    assert (booking["flight"], booking["passenger"]) == (search["output"][1], "Ada Lovelace")
    assert select_column(database, "bookings", "booking")[0] == booking
    assert ([state for _, state in view.states], view.error) == (["ok"] * 4, None)


@pytest.mark.parametrize(
    ("text", "origin", "destination", "day"),
    [
        ("Lisbon to Oslo for Friday", "Lisbon", "Oslo", NEXT_FRIDAY),
        ("New York to Oslo on 17 May", "New York", "Oslo", NEXT_17_MAY),
        ("on May 17th, rio de janeiro to são paulo please", "Rio De Janeiro", "São Paulo", NEXT_17_MAY),
        ("I want to go to New York from St. Louis tomorrow.", "St. Louis", "New York", TODAY + timedelta(1)),
        ("Book me a flight from Oslo to Rome for May Smith on 1 March 2099", "Oslo", "Rome", date(2099, 3, 1)),
    ],
)
def test_scripted_model_parses_route_and_date(client, text, origin, destination, day):
    assert send_messages(client, text)[0]["input"] == {"origin": origin, "destination": destination, "day": str(day)}


@pytest.mark.parametrize("text", ["Book me a flight", "to Oslo tomorrow", "Rome to Oslo"])
def test_scripted_model_reports_default_values(client, text):
    note, search, *_ = send_messages(client, text)
    assert note["text"].startswith(("You didn't say", "You named no route"))
    assert search["state"] == "output-available"


@pytest.mark.parametrize(
    "text",
    [
        "hello",
        "?",
        "to",
        "to Oslo on 2099-13-45",
        "Rome to Oslo on 31 February",
        "Rome to Oslo on 17/5",
        "Rome to Oslo on Monday 17 May 2099",
        "Rome to Oslo on Monday or Friday",
        "Rome to Oslo in May",
        "Rome to Oslo for Christmas",
        "Rome to Oslo for two",
        "Rome to Oslo sometime",
        "Rome to Oslo to Paris",
        pytest.param("🙂" * 900, id="emoji"),
        pytest.param("to " * 3000, id="long"),
    ],
)
def test_scripted_model_reports_unparsable_request(client, text):
    (reply,) = send_messages(client, "Lisbon to Athens tomorrow", text)
    assert reply["text"].startswith("I didn't understand that")


def test_search_flights_past_date_returns_error(client):
    reply = send_messages(client, "Lisbon to Oslo on 2020-01-01")
    assert reply[-1]["text"] == "That didn't work. 2020-01-01 is in the past."
    assert "pick_flight" not in json.dumps(reply)


@pytest.mark.parametrize("version", [None, 24])
def test_demo_script_missing_or_old_node_prints_required_version(tmp_path, version):
    for program in ("bash", "dirname"):
        (tmp_path / program).symlink_to(shutil.which(program))
    if version:
        for program in ("node", "npm"):
            (tmp_path / program).write_text(f"#!/bin/sh\necho {version}\n")
            (tmp_path / program).chmod(0o755)
    script = EXAMPLE.parents[1] / "scripts/demo-web"
    process = subprocess.run([script], env={"PATH": str(tmp_path)}, capture_output=True, text=True, timeout=30)
    assert process.returncode == 1
    assert "Node.js 26" in process.stderr
