"""The travel page in headless Chromium, through a loopback proxy.

These tests are one module, so that one worker runs them all with one browser.
"""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.integrations.web.node import EXAMPLE
from tests.integrations.web.pages import wait_until
from tests.travel.model import END_EARLY, FinishReason, PlainResponse
from tests.travel.proxy import Fault
from tests.travel.server import select_column, start_server_process
from tests.travel.tab import APPROVE, CHAT_LINK, DECLINE, MESSAGE, OPTION, REASON, RETRY, STOP, TRIPS_LINK, WITHDRAW

SEARCH = ("search_flights", {"origin": "Lisbon", "destination": "<b>Oslo</b>", "day": "2099-05-17"})
PARTIAL_SEARCH = ("search_flights", '{"origin": "Lis')
UNREACHABLE = "The server can't be reached."

with_manager = pytest.mark.parametrize("needs_manager", [True])


@pytest.fixture
def flight_ids(tab, model):
    """The ids of the flights that a search in this chat returned."""
    model.queue_responses(SEARCH, "Which one?")
    tab.send_message("Search")
    tab.wait_for_text("Which one?")
    return [flight["id"] for flight in json.loads(model.get_contents("tool")[0])]


def build_booking_call(flight_id, passenger="Ada"):
    return ("book_flight", {"flight_id": flight_id, "passenger": passenger})


@pytest.fixture
def approval_tab(tab, model, flight_ids):
    """A tab with a pending approval request."""
    model.queue_responses(build_booking_call(flight_ids[0]))
    tab.send_message("Book it")
    tab.wait_for(REASON)
    return tab


def open_approval_request(tab, request="Lisbon to Oslo on 2099-05-17"):
    tab.send_message(request)
    tab.click(OPTION)
    tab.wait_for(REASON)


def assert_one_trip_booked(tab):
    tab.wait_for(".trips .ticket")
    (trip,) = tab.fetch_trips()
    assert trip["reference"] in tab("innerText", ".trips")
    tab.click(CHAT_LINK)
    tab.wait_for_text("Your trips are on the Trips page")
    assert tab.wait_until_idle().count(f"Your reference is {trip['reference']}") == 1


def request_manager_approval(tab, request="Lisbon to Oslo on 2099-05-17"):
    tab.send_message(request)
    tab.click(OPTION)
    tab.wait_for_removal(OPTION)
    tab.wait_until_idle()


def assert_alert_within_30_seconds(tab, text):
    tab.advance_clock(30)
    tab("waitForSelector", f".problem:has({RETRY}) >> text={text}")
    assert tab.count(".waiting") == 0


def get_small_targets(tab):
    """Return the visible controls that are less than 44 pixels wide or high."""
    script = """[...document.querySelectorAll("a, button, input")]
        .filter((control) => control.checkVisibility() && Math.min(control.offsetWidth, control.offsetHeight) < 44)
        .map((control) => control.outerHTML)"""
    return tab("evaluate", script)


def assert_focus_is_on_card(tab, selector):
    tab.wait_for(selector)
    assert tab("evaluate", f"document.activeElement.firstElementChild.matches({selector!r})")


# Booking with the scripted model


def test_page_all_tool_kinds_complete_and_double_click_books_once(tab):
    tab.wait_for_text("Scripted model")
    tab.wait_for_text("Nothing is booked until you approve it.")
    open_approval_request(tab, "Lisbon to Oslo for Friday")
    assert "This charges the card on your account." in tab("innerText", ".asking")
    assert "Demo Traveller" in tab("innerText", ".asking")
    assert tab.fetch_trips() == []
    tab.wait_for(APPROVE)
    tab("dblclick", APPROVE)
    assert_one_trip_booked(tab)
    kinds = tab("evaluate", "[...document.querySelectorAll('main .kind')].map((kind) => kind.textContent)")
    assert kinds == ["server", "interactive", "approval", "client"]


def test_page_repeated_taps_on_flight_do_not_approve_booking(tab):
    tab("setViewportSize", {"width": 390, "height": 664})
    tab.send_message("Lisbon to Oslo on 2099-05-17")
    tab.wait_for(OPTION)
    tab("tap", f"{OPTION} >> nth=2")
    tab("waitForSelector", REASON)
    tab("waitForSelector", ".waiting", {"state": "detached"})
    approve = tab.get_bounding_box("button:text-is('Approve')")
    # The taps continue for longer than the delay that enables an untouched card.
    for _ in range(4):
        tab.tap_center(approve)
        tab.advance_clock(0.9)
    assert (tab.count(REASON), tab.fetch_trips()) == (1, [])
    tab.wait_for(APPROVE)
    tab("tap", APPROVE)
    assert_one_trip_booked(tab)


def test_page_approval_survives_reload_and_server_restart(tab, proxy, server, database):
    try:
        with start_server_process(database) as port:
            proxy.switch_server(port)
            open_approval_request(tab)
            tab("reload")
            tab.wait_for(APPROVE)
        tab.click(APPROVE)
        tab.wait_for_text(UNREACHABLE)
        assert "Your answer is not confirmed yet." in tab.wait_until_idle()
    finally:
        proxy.switch_server(server.port)
    tab.click(RETRY)
    assert_one_trip_booked(tab)


def test_page_enter_in_reason_input_denies_with_reason(tab):
    open_approval_request(tab)
    tab.wait_until_idle()
    tab("fill", REASON, "Too early")
    tab("press", REASON, "Enter")
    tab.wait_for_text("I've noted your reason: “Too early”")
    assert "Declined. Nothing was charged." in tab.wait_until_idle()
    assert_focus_is_on_card(tab, ".closed")
    assert all(text in tab("innerText", ".closed") for text in ("Lisbon", "Oslo", "17 May 2099", "Demo Traveller"))
    assert tab.fetch_trips() == []


def test_page_picker_interrupt_works_in_narrow_viewport(tab):
    tab("setViewportSize", {"width": 340, "height": 640})
    assert get_small_targets(tab) == []
    tab.send_message("Lisbon to Oslo")
    tab.click("text=Ask a question instead")
    tab.wait_for_text("What would you like to know?")
    assert tab("evaluate", "document.activeElement.ariaLabel") == "Message"

    tab.send_message("Which is cheapest?")
    tab.wait_for_text("is the cheapest")
    tab.send_message("What about bags?")
    tab.wait_for_text("A checked bag is included")
    assert tab.wait_until_idle().count("You had a question first.") == 2
    assert tab.count(".step.cross") == 0

    assert get_small_targets(tab) == []
    tab.click(OPTION)
    tab.wait_for(REASON)
    assert_focus_is_on_card(tab, ".picker")
    assert get_small_targets(tab) == []
    assert tab("evaluate", "[...document.querySelectorAll('html, .scroller')].every((box) => box.scrollWidth <= 340)")
    assert (
        tab("evaluate", "document.querySelector('.brand').scrollWidth") <= tab.get_bounding_box(".brand")["width"] + 1
    )

    tab.send_message("Show my trips")
    tab.wait_for_text("Nothing is booked yet")
    assert get_small_targets(tab) == []
    tab.click(CHAT_LINK)
    tab.wait_for(".closed:has-text('Cancelled. Nothing was charged.'):has-text('Oslo')")
    assert "did not run" not in tab.wait_until_idle()
    assert get_small_targets(tab) == []


def test_page_draft_and_reason_persist_across_navigation(tab):
    open_approval_request(tab)
    tab("fill", MESSAGE, "Lisbon to")
    tab("fill", REASON, "Too early")
    tab.click(TRIPS_LINK)
    tab.click(CHAT_LINK)
    tab.wait_for(REASON)
    assert (tab("inputValue", MESSAGE), tab("inputValue", REASON)) == ("Lisbon to", "Too early")
    tab.click(DECLINE)
    tab.wait_for_text("I've noted your reason: “Too early”")
    assert_focus_is_on_card(tab, ".closed")


def test_page_missing_cookie_creates_new_user(tab, browser, database):
    for _ in range(2):
        tab.wait_until_idle()
        browser("clearCookies")
        assert tab.fetch_trips() == []
        browser("clearCookies")
        open_approval_request(tab)
        tab.click(APPROVE)
        assert_one_trip_booked(tab)
    first, second = select_column(database, "bookings", "json_quote(owner)")[:2]
    assert first != second


def test_page_trips_opens_and_withdraws_request_from_other_chat(tab):
    open_approval_request(tab)
    tab.click("[aria-label='New chat']")
    tab("waitForSelector", ".welcome")
    tab.click(TRIPS_LINK)
    tab.wait_for(".trips .asking:has-text('Waiting for your approval'):has-text('Oslo')")
    assert "Nothing is booked yet" not in tab.wait_until_idle()
    assert get_small_targets(tab) == []
    tab.click("text=Open its chat")
    tab("waitForSelector", REASON)
    tab.click(TRIPS_LINK)
    tab.click(f".trips {WITHDRAW}")
    tab.wait_for_text("Nothing is booked yet")
    assert tab.fetch_account()["requests"] == []
    tab.click(CHAT_LINK)
    tab.wait_for_text("Understood, nothing was booked.")


def test_page_trips_shows_booking_from_other_chat_on_focus(tab):
    tab.click(TRIPS_LINK)
    tab.wait_for_text("Nothing is booked yet")
    tab("evaluate", "localStorage.removeItem('chatId')")
    other_tab = tab.open_new_tab()
    open_approval_request(other_tab)
    other_tab.click(APPROVE)
    assert_one_trip_booked(other_tab)
    tab("evaluate", "dispatchEvent(new Event('focus'))")
    tab("waitForSelector", ".trips .ticket")
    assert "Nothing is booked yet" not in tab("innerText", "main")


# Approval by a manager


@with_manager
def test_page_manager_booking_can_be_withdrawn_or_approved(tab, database):
    assert "until you approve" not in tab.wait_until_idle()
    tab.wait_for_text("goes to your manager, and is booked as soon as they approve it")
    tab.send_message("Rome to Paris on 2099-05-17")
    tab.wait_for(".picker >> text=The flight you pick goes to your manager")
    tab.click(OPTION)
    tab.wait_for(WITHDRAW)
    request_manager_approval(tab)
    assert (tab.count("text=Waiting for your manager"), tab.count("button:text-is('Approve')")) == (2, 0)
    tab.click(f"{WITHDRAW} >> nth=0")
    tab.wait_for(".closed:has-text('Withdrawn. Nothing was charged.'):has-text('Paris')")
    assert_focus_is_on_card(tab, ".closed")
    assert "The user denied" not in tab.wait_until_idle()

    command = [sys.executable, EXAMPLE / "manager.py", "--database", database]
    process = subprocess.run(command, input="y\n", capture_output=True, text=True, check=True)
    assert process.stdout.count("asks to book") == 1
    assert f"You are {process.stdout.partition(' asks to book')[0].splitlines()[-1]}." in tab.wait_until_idle()
    assert_one_trip_booked(tab)
    assert tab.fetch_trips()[0]["flight"]["destination"] == "Oslo"


@with_manager
def test_page_manager_denial_shows_reason_and_flight(tab, run_manager):
    request_manager_approval(tab)
    run_manager("n", "Take the train")
    tab.wait_for(".closed:has-text('Your manager said no: “Take the train”'):has-text('Oslo')")
    tab.wait_for_text("Would you like to see the flights again?")
    assert "An approver" not in tab.wait_until_idle()


@with_manager
@pytest.mark.parametrize("fault", [Fault.DROP_REQUESTS, Fault.STALL_REQUESTS])
def test_page_withdrawal_during_outage_is_resent(tab, proxy, run_manager, fault):
    request_manager_approval(tab)
    tab.wait_for(WITHDRAW)
    with proxy.inject_fault(fault):
        tab("click", WITHDRAW)
        tab("waitForSelector", "text=Your withdrawal is not confirmed yet.")
        assert_alert_within_30_seconds(tab, "the flight can still be booked")
    tab.wait_for_text("Withdrawn. Nothing was charged.")
    tab.wait_for_removal(".problem")
    assert (run_manager("y"), tab.fetch_trips()) == ("Requests waiting for you: 0\n", [])


@with_manager
def test_page_withdrawal_survives_reload_and_reports_earlier_booking(tab, proxy, run_manager):
    request_manager_approval(tab, "Rome to Paris on 2099-05-17")
    request_manager_approval(tab)
    tab.click(TRIPS_LINK)
    tab.wait_for(f".trips {WITHDRAW} >> nth=1")
    with proxy.inject_fault(Fault.DROP_REQUESTS):
        tab.click(WITHDRAW)
        tab.click(WITHDRAW)
        tab.wait_for_text("the flight can still be booked")
        tab("goto", "about:blank")
    run_manager("y", "")
    tab("goto", f"{tab.url}/#trips")
    tab.wait_for(".trips .ticket:has-text('Paris'):has-text('booked before your withdrawal arrived')")
    assert tab.fetch_account()["requests"] == []


@with_manager
def test_page_trips_shows_manager_booking_from_other_chat(tab, run_manager):
    request_manager_approval(tab)
    tab.click("[aria-label='New chat']")
    tab("waitForSelector", ".welcome")
    tab.click(TRIPS_LINK)
    tab.wait_for(".trips .asking:has-text('Waiting for your manager')")
    run_manager("y")
    tab.wait_for(".trips .ticket")
    assert tab.count(".asking") == 0


@with_manager
def test_page_manager_approval_while_typing_does_not_navigate(tab, run_manager):
    request_manager_approval(tab)
    tab.click(MESSAGE)
    tab.type_text("Rome to")
    run_manager("y")
    tab.wait_for_text("Your trips are on the Trips page")
    tab.type_text(" Paris")
    assert (tab("inputValue", MESSAGE), tab.count(".trips")) == ("Rome to Paris", 0)
    tab.click("text=Go to Trips")
    tab.wait_for(".trips .ticket")


# Unexpected model output


def test_page_navigation_beside_pending_approval_keeps_card_visible(tab, model, flight_ids):
    model.queue_responses([("show_trips", {}), build_booking_call(flight_ids[0])], "Booked.")
    tab.send_message("Book it")
    tab.wait_for_text("Go to Trips")
    tab.click(APPROVE)
    tab.wait_for_text("Booked.")
    assert (tab.count(".trips"), tab.count(".ticket")) == (0, 1)
    assert "shows a link to the trips page instead" in model.get_contents("tool")[1]


def test_page_invalid_booking_arguments_show_closed_cards(tab, model, flight_ids):
    invalid_calls = [build_booking_call(flight_ids[0], passenger) for passenger in (" ", {"toString": 1})]
    model.queue_responses([*invalid_calls, ("book_flight", "[")], "Sorry.")
    tab.send_message("Book it")
    tab.wait_for_text("Sorry.")
    assert "passenger" not in tab.wait_until_idle()
    assert (tab.count(".closed:has-text('This could not be booked.')"), tab.count(".asking")) == (3, 0)


def test_page_options_show_route_and_date(tab, model):
    routes = [("Oslo", "2099-05-17"), ("Oslo", "2099-05-18"), ("Rome", "2099-05-17")]
    searches = [("search_flights", {"origin": "Lisbon", "destination": city, "day": day}) for city, day in routes]
    model.queue_responses(searches, "Which one?")
    tab.send_message("Search")
    tab.wait_for_text("Which one?")
    model.queue_responses(
        ("pick_flight", {"flight_ids": [json.loads(text)[0]["id"] for text in model.get_contents("tool")]})
    )
    tab.send_message("Show them")
    tab.wait_for(OPTION)
    assert [text.replace(",", "").splitlines() for text in tab.get_texts(".option .leg")] == [
        ["Lisbon to Oslo", "Sun 17 May 2099"],
        ["Lisbon to Oslo", "Mon 18 May 2099"],
        ["Lisbon to Rome", "Sun 17 May 2099"],
    ]


def test_page_invalid_model_response_shows_error_and_retry_replaces_it(tab, model):
    invalid_responses = [
        ["Half a sen", END_EARLY],
        ["Half a sen", PARTIAL_SEARCH, END_EARLY],
        END_EARLY,
        FinishReason("stop"),
        PlainResponse(200, {"error": {"message": "key=example"}}),
        PlainResponse(500, {"error": {"message": "key=example"}}),
    ]
    model.queue_responses(*invalid_responses, "A whole sentence.")
    tab.send_message("Hello")
    for request_count in range(1, len(invalid_responses) + 1):
        wait_until(lambda request_count=request_count: len(model.requests) == request_count)
        text = tab.wait_until_idle()
        assert "Please try again." in text
        assert "Half a sen" not in text
        assert "key=example" not in text
        tab.click(RETRY)
    tab.wait_for_text("A whole sentence.")
    assert "Model: small" in tab.wait_until_idle()
    assert tab.count(".problem, .step, .spinner") == 0
    assert [message["role"] for message in model.requests[-1]["messages"]] == ["system", "user"]


def test_page_length_limit_shows_notice(tab, model):
    model.queue_responses(["Half a sen", FinishReason("length")])
    tab.send_message("Hello")
    tab.wait_for_text("The reply was cut short")
    assert "Half a sen" in tab.wait_until_idle()


def test_page_stalled_model_shows_status_and_can_be_stopped(tab, model):
    model.queue_responses(["Half a sen", model.create_stall()], "A whole sentence.")
    tab("fill", MESSAGE, "Hello")
    tab("dblclick", "[aria-label=Send]")
    tab.wait_for_text("Half a sen")
    assert tab("innerText", "[role=status]") == "Working…"
    tab.click(STOP)
    tab.wait_for_text("The reply was stopped")
    tab.click(RETRY)
    tab.wait_for_text("A whole sentence.")
    assert "Half a sen" not in tab.wait_until_idle()


def test_page_stalled_model_times_out(tab, model, server):
    model.queue_responses(model.create_stall(), ["Half a sen", model.create_stall()])
    tab.send_message("Hello")
    wait_until(lambda: model.requests)
    server.advance_clock(300)
    tab.wait_for_text("The model took too long to answer.")
    tab.click(RETRY)
    tab.wait_for_text("Half a sen")
    server.advance_clock(300)
    assert "The model took too long to answer." in tab.wait_until_idle()
    assert len(model.requests) == 2


def test_page_reload_during_call_stream_replaces_incomplete_step(tab, model):
    model.queue_responses(["Let me lo", PARTIAL_SEARCH, model.create_stall()], ["Searching now.", SEARCH], "Which one?")
    tab.send_message("Search")
    tab.wait_for(".step .spinner")
    tab("reload")
    tab.wait_for_text("Which one?")
    assert "Let me lo" not in tab.wait_until_idle()
    assert (tab.count(".step"), tab.count(".spinner")) == (1, 0)


def test_page_first_of_two_approvals_applies_immediately(tab, model, flight_ids):
    model.queue_responses([build_booking_call(flight_ids[0]), build_booking_call(flight_ids[1])], "As you wish.")
    tab.send_message("Book both")
    tab.click(f"{APPROVE} >> nth=0")
    tab.wait_for(".ticket")
    tab.send_message("Only that one")
    tab.wait_for_text("As you wish.")
    assert "Cancelled. Nothing was charged." in tab.wait_until_idle()
    assert tab.count(".ticket") == 1
    assert [trip["flight"]["id"] for trip in tab.fetch_trips()] == [flight_ids[0]]


def test_page_guards_reject_unknown_and_departed_flights_before_approval(tab, model, database, flight_ids):
    departed = {**select_column(database, "flights", "flight")[0], "id": "OLD", "day": "2020-01-01"}
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("INSERT INTO flights VALUES (?, ?)", ("OLD", json.dumps(departed)))
    model.queue_responses(
        [
            build_booking_call("made-up"),
            ("pick_flight", {"flight_ids": [flight_ids[0], "made-up"]}),
            build_booking_call("OLD"),
        ],
        "Sorry.",
    )
    tab.send_message("Book it")
    tab.wait_for_text("Sorry.")
    text = tab.wait_until_idle()
    assert "made-up" not in text
    assert "Search first" not in text
    assert tab.count(".asking, .picker") == 0
    assert model.get_contents("tool")[1:] == ["No flight has that id. Search first."] * 2 + [
        "That flight has already left."
    ]


def test_page_markup_in_arguments_is_escaped(tab, model, flight_ids):
    markup = "<img src=x onerror=alert(1)>"
    model.queue_responses(build_booking_call(flight_ids[0], markup))
    tab.send_message("Book it")
    tab.wait_for(REASON)
    assert markup in tab("innerText", ".asking")
    assert "<b>Oslo</b>" in tab("innerText", ".asking")
    assert tab.count("main img, .route p > b:not(:first-child)") == 0


# Network failures and other tabs


def test_page_stall_at_send_shows_alert_and_retry_delivers_message(tab, proxy, model):
    model.queue_responses("Hello.")
    with proxy.inject_fault(Fault.STALL_REQUESTS):
        tab.send_message("First")
        wait_until(lambda: b"First" in proxy.lost_data)
        assert_alert_within_30_seconds(tab, "Your message was not sent.")
        assert (tab.count("article.user"), tab("inputValue", MESSAGE)) == (0, "First")
    tab.click(RETRY)
    tab.wait_for_text("Hello.")
    tab.wait_until_idle()
    assert (tab.get_texts("article.user"), tab("inputValue", MESSAGE), tab.count(".problem")) == (["First"], "", 0)


def test_page_reload_during_stall_at_send_restores_message(tab, proxy):
    with proxy.inject_fault(Fault.STALL_REQUESTS):
        tab.send_message("First")
        wait_until(lambda: b"First" in proxy.lost_data)
        tab("goto", "about:blank")
    tab("goto", tab.url)
    tab.wait_for_text("Your message was not sent.")
    wait_until(lambda: tab("inputValue", MESSAGE) == "First")


def test_page_stall_in_reply_shows_alert_and_then_whole_reply(tab, proxy, model):
    stall = model.create_stall()
    model.queue_responses(["A whole ", stall, "sentence."])
    tab.send_message("Hello")
    tab.wait_for_text("A whole")
    with proxy.inject_fault(Fault.STALL_RESPONSES):
        stall.set()
        wait_until(lambda: b"[DONE]" in proxy.lost_data)
        assert_alert_within_30_seconds(tab, UNREACHABLE)
    tab.wait_for_text("A whole sentence.")
    tab.wait_for_removal(".problem")
    assert (tab.count("article.user"), tab("inputValue", MESSAGE), len(model.requests)) == (1, "", 1)


def test_page_stall_after_approve_shows_alert_and_then_booking(approval_tab, proxy, model):
    model.queue_responses("Booked.")
    approval_tab.wait_for(APPROVE)
    with proxy.inject_fault(Fault.STALL_RESPONSES):
        approval_tab.click(APPROVE)
        wait_until(lambda: b"[DONE]" in proxy.lost_data)
        assert_alert_within_30_seconds(approval_tab, UNREACHABLE)
    approval_tab.wait_for_text("Booked.")
    approval_tab.wait_for_removal(".problem")
    assert (approval_tab.count(".ticket"), len(approval_tab.fetch_trips())) == (1, 1)


def test_page_slow_model_with_keep_alives_does_not_time_out(tab, server, model):
    stall = model.create_stall()
    model.queue_responses(["A whole ", stall, "sentence."])
    tab.send_message("Hello")
    tab.wait_for_text("A whole")
    for _ in range(6):
        tab.advance_clock(10)
        timer_id = tab("evaluate", "clock.lastTimerId")
        server.advance_clock(10)
        wait_until(lambda timer_id=timer_id: tab("evaluate", "clock.lastTimerId") > timer_id)
    assert (tab.count(".problem"), tab.count(STOP)) == (0, 1)
    stall.set()
    tab.wait_for_text("A whole sentence.")


def test_page_undelivered_decisions_stay_failed_until_retry(tab, proxy):
    tab.send_message("Lisbon to Oslo on 2099-05-17")
    for control, request_text in [(OPTION, b"output-available"), (APPROVE, b"approval-responded")]:
        tab.wait_for(control)
        with proxy.inject_fault(Fault.STALL_REQUESTS):
            tab.click(control)
            wait_until(lambda request_text=request_text: request_text in proxy.lost_data)
            assert_alert_within_30_seconds(tab, UNREACHABLE)
        tab.wait_for_text("Your answer was not sent.")
        assert (tab.count(control), tab.fetch_trips()) == (0, [])
        tab.click(RETRY)
    assert_one_trip_booked(tab)


@pytest.mark.parametrize("fault", [Fault.DROP_REQUESTS, Fault.BAD_GATEWAY])
def test_page_unsent_message_is_restored_to_input(tab, proxy, model, fault):
    with proxy.inject_fault(fault):
        tab.send_message("First")
        tab.wait_for_text("Your message was not sent.")
        assert tab.get_texts(".problem p") == [f"Your message was not sent. {UNREACHABLE}"]
        assert (tab.count("article.user"), tab("inputValue", MESSAGE)) == (0, "First")
    tab.wait_for_removal(f"text={UNREACHABLE}")
    assert tab.get_texts(".problem p") == ["Your message was not sent."]
    model.queue_responses("Hello.")
    tab.send_message("Second")
    tab.wait_for_text("Hello.")
    assert "First" not in tab.wait_until_idle()
    assert model.get_contents("user") == ["Second"]


def test_page_lost_response_does_not_duplicate_message(tab, proxy, model):
    model.queue_responses("Hello.")
    with proxy.inject_fault(Fault.DROP_RESPONSES):
        tab.send_message("First")
        tab.click(RETRY)
        tab.wait_for(RETRY)
    tab.wait_for_text("Hello.")
    tab.wait_for_removal(".problem")
    assert (tab.count("article.user"), tab("inputValue", MESSAGE), len(model.requests)) == (1, "", 1)


def test_page_trips_loads_during_reply_and_reports_load_failure(approval_tab, proxy, model):
    model.queue_responses(["You are ", model.create_stall()])
    approval_tab.click(APPROVE)
    approval_tab.click(TRIPS_LINK)
    approval_tab.wait_for(".trips .ticket")
    approval_tab.click(CHAT_LINK)
    with proxy.inject_fault(Fault.DROP_REQUESTS):
        approval_tab.click(TRIPS_LINK)
        approval_tab.wait_for_text("Your trips could not be loaded.")
        assert "Nothing is booked" not in approval_tab("innerText", "main")


def lose_approval_response(tab, proxy):
    tab.wait_for(APPROVE)
    with proxy.inject_fault(Fault.DROP_RESPONSES):
        tab("click", APPROVE)
        tab("waitForSelector", "text=Your answer is not confirmed yet.")
        wait_until(lambda: b"[DONE]" in proxy.lost_data)


def test_page_lost_approval_response_does_not_duplicate_booking(approval_tab, proxy, model, flight_ids):
    model.queue_responses("Booked.", build_booking_call(flight_ids[0]), "You have it already.")
    lose_approval_response(approval_tab, proxy)
    approval_tab.send_message("Book it again")
    approval_tab.wait_for_text("You have it already.")
    approval_tab.wait_for(".closed >> text=Ada is already booked on that flight")
    approval_tab.wait_until_idle()
    assert (approval_tab.count(".ticket"), approval_tab.count(".asking"), len(approval_tab.fetch_trips())) == (1, 0, 1)


def test_page_lost_approval_response_is_recovered_by_polling(approval_tab, proxy, model):
    model.queue_responses("Booked.")
    lose_approval_response(approval_tab, proxy)
    approval_tab.wait_for_text("Booked.")
    approval_tab.wait_for_removal(".problem")
    assert (approval_tab.count(".ticket"), len(approval_tab.fetch_trips())) == (1, 1)


def test_page_other_tabs_show_same_chat_and_outcome(approval_tab, model):
    typing_tab = approval_tab.open_new_tab()
    stale_tab = approval_tab.open_new_tab()
    for tab in (typing_tab, stale_tab):
        tab.wait_for(REASON)
    model.queue_responses("Booked.", "You're welcome.")
    approval_tab.click(APPROVE)
    approval_tab.wait_for_text("Booked.")

    typing_tab.send_message("Thanks")
    typing_tab.wait_for_text("You're welcome.")
    stale_tab.click(APPROVE)
    for tab in (typing_tab, stale_tab):
        tab.wait_for(".ticket")
        text = tab.wait_until_idle()
        assert text.index("Confirmed") < text.index("Booked.") < text.index("You're welcome.")
        assert tab.count(".step.cross, .closed, .asking, .problem") == 0
    assert len(approval_tab.fetch_trips()) == 1
