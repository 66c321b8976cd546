// One component per tool. The label, kind and approval description come from the call's metadata.
import { useState } from "react";
import { Request, Ticket, Withdrawal } from "./bookings.jsx";
import { focusContainer } from "./focus.js";
import { formatDate, formatJourney, formatRoute } from "./format.js";
import { Icon } from "./icons.jsx";
import { useDelayedEnable } from "./useDelayedEnable.js";

const UNKNOWN_FLIGHT_MESSAGE =
  "The assistant named a flight that no search in this chat has found. Ask it to search again.";

// A part's `errorText` is written for the model, so the page has its own text for each status.
const CALL_NOTES = { error: "This did not work.", cancelled: "Cancelled.", expired: "Expired." };
const BOOKING_NOTES = {
  error: "This could not be booked.",
  cancelled: "Cancelled. Nothing was charged.",
  expired: "Nobody answered in time. Nothing was charged.",
  unknown: "This may or may not have been booked. Check your trips.",
};

export function ToolCall(props) {
  const { part, chat } = props;
  if (part.state !== "input-streaming" && part.type === "tool-book_flight") return <Booking {...props} />;
  if (part.state === "output-error") return <Step part={part} icon="cross" note={CALL_NOTES[getStatus(part)]} />;
  if (part.state !== "input-streaming" && part.type === "tool-pick_flight") return <Picker {...props} />;
  if (part.state === "output-available") return <Step part={part} icon="check" note={<Result part={part} />} />;
  if (chat.busy) return <Step part={part} />;
  return <Step part={part} icon="cross" note="Interrupted." />;
}

/** Returns the status of a call in the "output-error" state. It has none if the server no longer stores the call. */
function getStatus(part) {
  return part.toolMetadata.status ?? "cancelled";
}

export function Kind({ kind }) {
  return <span className={`kind ${kind}`}>{kind}</span>;
}

function Step({ part, icon, note }) {
  return (
    <div className={`step ${icon ?? ""}`}>
      {icon ? <Icon name={icon} /> : <span className="spinner" />}
      <p>
        <strong>{part.title}</strong> {note && <span>{note}</span>}
      </p>
      <Kind kind={part.toolMetadata.kind} />
    </div>
  );
}

function Result({ part }) {
  if (part.type === "tool-search_flights") return `${formatRoute(part.output[0])}, ${formatDate(part.output[0].day)}`;
  return (
    <a className="link" href="#trips">
      Go to Trips
    </a>
  );
}

function Picker({ part, chat, account, flights, input }) {
  const ids = [...new Set(part.input.flight_ids)];
  const options = ids.filter((id) => flights.has(id)).map((id) => flights.get(id));
  const lowestPrice = Math.min(...options.map((flight) => flight.price_eur));
  const isOpen = part.state === "input-available";
  if (!isOpen && !part.output.flight_id) return <Step part={part} icon="chat" note="You had a question first." />;

  function interruptPicker() {
    input.current.focus();
    chat.sendToolOutput(part, { status: "interrupted" });
  }

  return (
    <section className="picker" aria-label={part.title}>
      <header>
        <h2>{part.title}</h2>
        <Kind kind={part.toolMetadata.kind} />
      </header>
      {isOpen && account.needs_manager && <p className="note">The flight you pick goes to your manager to approve.</p>}
      {options.length < ids.length && <p className="note">{UNKNOWN_FLIGHT_MESSAGE}</p>}
      <div className="options">
        {options.map((flight) => (
          <Option
            key={flight.id}
            flight={flight}
            isCheapest={flight.price_eur === lowestPrice}
            isPicked={part.output?.flight_id === flight.id}
            disabled={!isOpen || chat.busy}
            onPick={() => chat.sendToolOutput(part, { flight_id: flight.id })}
          />
        ))}
      </div>
      {isOpen && (
        <button className="link" disabled={chat.busy} onClick={interruptPicker}>
          Ask a question instead
        </button>
      )}
    </section>
  );
}

function Option({ flight, isCheapest, isPicked, disabled, onPick }) {
  return (
    <button className="option" disabled={disabled} aria-pressed={isPicked} onClick={onPick}>
      <span className="airline">
        {flight.airline}
        {isPicked && <Icon name="check" />}
        {isCheapest && !isPicked && <em>Cheapest</em>}
      </span>
      <span className="leg">
        <span>{formatRoute(flight)}</span> <span>{formatDate(flight.day)}</span>
      </span>
      <span className="times">
        {flight.departs} – {flight.arrives}
      </span>
      <span className="facts">{formatJourney(flight)}</span>
      <span className="price">€{flight.price_eur}</span>
    </button>
  );
}

function Booking({ part, chat, account, flights }) {
  const badge = <Kind kind={part.toolMetadata.kind} />;
  if (part.output?.reference) return <Ticket booking={part.output} account={account} badge={badge} />;

  // A rejected or incomplete call may have any arguments, or none.
  const flight = flights.get(part.input?.flight_id);
  const passenger = typeof part.input?.passenger === "string" ? part.input.passenger : "";
  const details = { badge, flight, passenger };
  if (part.state === "output-error" || part.state === "output-denied") {
    const title = getStatus(part) === "unknown" ? "Not confirmed" : "Not booked";
    const isBooked = account.trips.some((trip) => trip.flight.id === flight?.id && trip.passenger === passenger);
    return <Request {...details} title={title} description={getClosedNote(part, isBooked)} isClosed />;
  }
  return (
    <Request {...details} title={part.title} description={part.toolMetadata.description}>
      {!flight && <p className="note">{UNKNOWN_FLIGHT_MESSAGE}</p>}
      <BookingFooter part={part} chat={chat} account={account} canApprove={Boolean(flight)} />
    </Request>
  );
}

function getClosedNote(part, isBooked) {
  const { deniedBy, denialReason } = part.toolMetadata;
  if (part.state === "output-denied") return "Declined. Nothing was charged.";
  if (deniedBy === "owner") return "Withdrawn. Nothing was charged.";
  if (deniedBy === "approver") return `Your manager said no${denialReason ? `: “${denialReason}”` : "."}`;
  if (getStatus(part) === "error" && isBooked) return `${part.input.passenger} is already booked on that flight.`;
  return BOOKING_NOTES[getStatus(part)];
}

function BookingFooter({ part, chat, account, canApprove }) {
  if (part.state === "approval-requested") return <Decision part={part} chat={chat} canApprove={canApprove} />;
  if (part.state === "input-available" && part.toolMetadata.needsApprover) {
    return (
      <Withdrawal account={account} flightId={part.input.flight_id} passenger={part.input.passenger}>
        Waiting for your manager. You can go on chatting.
      </Withdrawal>
    );
  }
  const note = chat.busy ? "Confirming your answer…" : "Your answer is not confirmed yet.";
  return <footer className="note">{note}</footer>;
}

function Decision({ part, chat, canApprove }) {
  const [reason, setReason] = useState("");
  const enabled = useDelayedEnable(!chat.busy);

  function approveCall() {
    chat.sendApproval(part, true);
  }

  function declineCall() {
    chat.sendApproval(part, false, reason.trim());
  }

  function declineOnEnter(event) {
    if (event.key !== "Enter" || event.nativeEvent.isComposing || chat.busy) return;
    focusContainer(event.target);
    declineCall();
  }

  return (
    <footer>
      <input
        aria-label="Reason for declining"
        placeholder="If you decline, say why (optional)"
        maxLength={200}
        value={reason}
        onChange={(event) => setReason(event.target.value)}
        onKeyDown={declineOnEnter}
      />
      <button className="button" disabled={!enabled} onClick={declineCall}>
        Decline
      </button>
      <button className="button primary" disabled={!enabled || !canApprove} onClick={approveCall}>
        Approve
      </button>
    </footer>
  );
}
