import "@fontsource-variable/inter/index.css";
import { Activity, useSyncExternalStore } from "react";
import { createRoot } from "react-dom/client";
import { Kind } from "./cards.jsx";
import { Conversation } from "./conversation.jsx";
import { focusContainer } from "./focus.js";
import { Icon } from "./icons.jsx";
import { ErrorAlert } from "./notices.jsx";
import "./style.css";
import { Trips } from "./trips.jsx";
import { useAccount } from "./useAccount.js";
import { useShowTripsTool } from "./useShowTripsTool.js";
import { openChat, useTravelChat } from "./useTravelChat.js";

const KINDS = {
  server: "Runs at once, in Python.",
  interactive: "Waits for your pick.",
  approval: "Runs once, if approved.",
  client: "Runs in this browser.",
};

function subscribeToHash(onChange) {
  addEventListener("hashchange", onChange);
  return () => removeEventListener("hashchange", onChange);
}

function App() {
  const chat = useTravelChat();
  useShowTripsTool(chat);
  const isTripsPage = useSyncExternalStore(subscribeToHash, () => location.hash === "#trips");

  // The trips are loaded again when their page opens, and whenever a booking in the chat changes state.
  const parts = chat.messages.flatMap((message) => message.parts);
  const bookingStates = parts.filter((part) => part.type === "tool-book_flight").map((part) => part.state);
  const version = [isTripsPage, ...bookingStates].join();
  const account = useAccount({ version, isVisible: isTripsPage, onWithdrawn: chat.refresh });
  const isBooking = chat.busy && bookingStates.includes("approval-responded");

  return (
    <>
      <Sidebar isTripsPage={isTripsPage} tripCount={account.trips.length} />
      <main tabIndex={-1} onClickCapture={(event) => focusContainer(event.target.closest("button"))}>
        {account.hasFailedWithdrawal && (
          <ErrorAlert onRetry={account.retry}>
            Your withdrawal has not arrived, so the flight can still be booked. Keep this page open to resend it.
          </ErrorAlert>
        )}
        {/* A hidden activity keeps its state, such as a typed reason. */}
        <Activity mode={isTripsPage ? "hidden" : "visible"}>
          <Conversation chat={chat} account={account} />
        </Activity>
        {isTripsPage && <Trips account={account} isBooking={isBooking} />}
        <p className="fine-print">
          {account.name && `You are ${account.name}. `}
          {account.model && `Model: ${account.model}. `}
          {account.model === null && "Scripted model: set OPENAI_API_KEY for a real one. "}
          The flights are made up.
        </p>
      </main>
    </>
  );
}

function Sidebar({ isTripsPage, tripCount }) {
  return (
    <aside>
      <p className="brand">
        <Icon name="plane" /> <span>toolwire travel</span>
      </p>
      <nav>
        <a href="#chat" aria-current={!isTripsPage}>
          <Icon name="chat" /> Chat
        </a>
        <a href="#trips" aria-current={isTripsPage}>
          <Icon name="bag" /> Trips {tripCount > 0 && <span className="count">{tripCount}</span>}
        </a>
        <button onClick={() => openChat()} aria-label="New chat">
          <Icon name="plus" /> <span>New chat</span>
        </button>
      </nav>
      <div className="legend">
        <h2>Four kinds of tool</h2>
        {Object.entries(KINDS).map(([kind, description]) => (
          <p key={kind}>
            <Kind kind={kind} /> {description}
          </p>
        ))}
      </div>
    </aside>
  );
}

createRoot(document.getElementById("root")).render(<App />);
