import { useEffect, useRef } from "react";
import { Request, Ticket, Withdrawal } from "./bookings.jsx";
import { ErrorAlert, LoadingIndicator } from "./notices.jsx";
import { openChat } from "./useTravelChat.js";

export function Trips({ account, isBooking }) {
  const column = useRef();
  const isLoading = account.status === "loading" || isBooking;
  const isEmpty = account.status === "loaded" && !isBooking && account.trips.length + account.requests.length === 0;

  useEffect(() => column.current.focus({ preventScroll: true }), []);

  return (
    <div className="scroller">
      <div className="column trips" ref={column} tabIndex={-1}>
        <header>
          <h1>Your trips</h1>
          <a className="button" href="#chat">
            Back to chat
          </a>
        </header>
        {account.status === "failed" && !account.hasFailedWithdrawal && (
          <ErrorAlert onRetry={account.retry}>Your trips could not be loaded.</ErrorAlert>
        )}
        {isEmpty && <p className="empty">Nothing is booked yet. Ask for a flight in the chat.</p>}
        {account.requests.map((request, index) => (
          <PendingRequest key={`${index} ${request.flight.id}`} request={request} account={account} />
        ))}
        {account.trips.map((booking) => (
          <Ticket key={booking.reference} booking={booking} account={account} />
        ))}
        {isLoading && <LoadingIndicator>Checking your bookings…</LoadingIndicator>}
      </div>
    </div>
  );
}

function PendingRequest({ request, account }) {
  const { flight, passenger } = request;
  const chatLink = (
    <button className="link" onClick={() => openChat(request.chat_id)}>
      Open its chat
    </button>
  );
  return (
    <Request title="Not booked yet" badge={chatLink} flight={flight} passenger={passenger}>
      <Withdrawal account={account} flightId={flight.id} passenger={passenger}>
        {request.needs_manager ? "Waiting for your manager." : "Waiting for your approval."}
      </Withdrawal>
    </Request>
  );
}
