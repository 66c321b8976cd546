import { useEffect, useRef } from "react";
import { ToolCall } from "./cards.jsx";
import { Icon } from "./icons.jsx";
import { ErrorAlert, LoadingIndicator } from "./notices.jsx";

const SUGGESTIONS = ["Lisbon to Oslo on Friday", "Fly from Berlin to Athens tomorrow", "Show my trips"];
const FINISH_REASON_NOTICES = {
  length: "The reply was cut short at the model's length limit.",
  "content-filter": "The model declined to go on.",
};

export function Conversation({ chat, account }) {
  const scroller = useRef();
  const column = useRef();
  const input = useRef();
  const flights = indexFlightsById(chat.messages);
  const isNew = chat.messages.length === 0 && !chat.busy && !chat.errorMessage;

  // On a touch screen, focusing the input would cover the chat with a keyboard.
  useEffect(() => (matchMedia("(pointer: coarse)").matches ? column : input).current.focus(), []);

  useEffect(() => {
    scroller.current.scrollTo(0, scroller.current.scrollHeight);
  }, [chat.messages.length, JSON.stringify(chat.messages.at(-1)), chat.busy, chat.errorMessage]);

  return (
    <>
      <div className="scroller" ref={scroller}>
        <div className="column" role="log" ref={column} tabIndex={-1}>
          {isNew && <Welcome send={chat.sendMessage} needsManager={account.needs_manager} />}
          {chat.messages.map((message, index) => (
            <Message key={index} message={message} chat={chat} account={account} flights={flights} input={input} />
          ))}
          {chat.busy && <LoadingIndicator>{chat.status === "loading" ? "Loading…" : "Working…"}</LoadingIndicator>}
          {chat.errorMessage && <ErrorAlert onRetry={chat.retry}>{chat.errorMessage}</ErrorAlert>}
        </div>
      </div>
      <Composer chat={chat} input={input} />
    </>
  );
}

/** Returns the search results by flight id. Cards render these, so the model cannot misquote a price. */
function indexFlightsById(messages) {
  const searches = messages.flatMap((message) => message.parts).filter((part) => part.type === "tool-search_flights");
  const flights = searches.flatMap((part) => part.output ?? []);
  return new Map(flights.map((flight) => [flight.id, flight]));
}

function Message({ message, ...cardProps }) {
  const finishNotice = FINISH_REASON_NOTICES[message.metadata?.finishReason];
  return (
    <article className={message.role}>
      {message.parts.map((part, index) => {
        if (!part.toolCallId) return part.text && <p key={index}>{part.text}</p>;
        return (
          <div key={part.toolCallId} tabIndex={-1}>
            <ToolCall part={part} {...cardProps} />
          </div>
        );
      })}
      {finishNotice && <p className="note">{finishNotice}</p>}
    </article>
  );
}

function Composer({ chat, input }) {
  const text = chat.draft?.trim();

  function handleSubmit(event) {
    event.preventDefault();
    if (chat.busy || !text) return;
    chat.setDraft(null);
    chat.sendMessage(text);
  }

  function handleStop(event) {
    // Stop replaces Send at the same position, so ignore the second click of a double click.
    if (event.detail < 2) chat.stop();
  }

  return (
    <form className="composer" onSubmit={handleSubmit} onClick={() => input.current.focus()}>
      <input
        ref={input}
        aria-label="Message"
        placeholder="Where would you like to go?"
        maxLength={2000}
        value={chat.draft ?? ""}
        onChange={(event) => chat.setDraft(event.target.value)}
      />
      {chat.sending ? (
        <button key="stop" type="button" aria-label="Stop" onClick={handleStop}>
          <Icon name="stop" />
        </button>
      ) : (
        <button key="send" aria-label="Send" disabled={chat.busy || !text}>
          <Icon name="up" />
        </button>
      )}
    </form>
  );
}

function Welcome({ send, needsManager }) {
  return (
    <div className="welcome">
      <h1>Where to next?</h1>
      <p>
        I can find flights and book one for you.
        {needsManager === false && " Nothing is booked until you approve it."}
        {needsManager && " The flight you pick goes to your manager, and is booked as soon as they approve it."}
      </p>
      <div>
        {SUGGESTIONS.map((text) => (
          <button key={text} className="button" onClick={() => send(text)}>
            {text}
          </button>
        ))}
      </div>
    </div>
  );
}
