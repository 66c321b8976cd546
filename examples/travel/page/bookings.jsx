// The booking cards that the chat and the trips page share.
import { formatDate, formatJourney } from "./format.js";
import { Icon } from "./icons.jsx";
import { useDelayedEnable } from "./useDelayedEnable.js";

/** A flight that is not booked. `children` is the footer. */
export function Request({ title, description, badge, flight, passenger, isClosed, children }) {
  return (
    <section className={isClosed ? "card closed" : "card asking"} aria-label={title}>
      <header>
        <Icon name={isClosed ? "cross" : "shield"} />
        <div>
          <h2>{title}</h2>
          {description && <p>{description}</p>}
        </div>
        {badge}
      </header>
      {flight && <Itinerary flight={flight} passenger={passenger} />}
      {children}
    </section>
  );
}

export function Withdrawal({ account, flightId, passenger, children }) {
  const isWithdrawing = account.isWithdrawing(flightId, passenger);
  const enabled = useDelayedEnable(!isWithdrawing);
  return (
    <footer>
      <p className="note">{isWithdrawing ? "Your withdrawal is not confirmed yet." : children}</p>
      <button className="button" disabled={!enabled} onClick={() => account.withdrawRequest(flightId, passenger)}>
        Withdraw
      </button>
    </footer>
  );
}

export function Ticket({ booking, account, badge }) {
  return (
    <section className="card ticket" aria-label="Booking">
      <header>
        <Icon name="check" />
        <h2>Confirmed</h2>
        <code>{booking.reference}</code>
        {badge}
      </header>
      <Itinerary flight={booking.flight} passenger={booking.passenger} />
      {account.lateReferences.includes(booking.reference) && (
        <footer role="alert">This flight was booked before your withdrawal arrived.</footer>
      )}
    </section>
  );
}

function Itinerary({ flight, passenger }) {
  const facts = {
    Passenger: passenger,
    Date: formatDate(flight.day),
    Airline: flight.airline,
    Total: `€${flight.price_eur}`,
  };
  return (
    <>
      <div className="route">
        <p>
          <b>{flight.departs}</b> {flight.origin}
        </p>
        <span>{formatJourney(flight)}</span>
        <p>
          <b>{flight.arrives}</b> {flight.destination}
        </p>
      </div>
      <dl>
        {Object.entries(facts).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
    </>
  );
}
