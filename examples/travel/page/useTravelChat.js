// The unmodified useChat, with the server as the source of truth. The page stores only the chat id and unconfirmed
// input, and loads the transcript on mount, on focus and after every request.
import { Chat, useChat } from "@ai-sdk/react";
import { DefaultChatTransport, generateId } from "ai";
import { useEffect, useRef, useState } from "react";
import { fetchJson, fetchStream, isNetworkError } from "./api.js";
import { usePolling } from "./usePolling.js";
import { createStoredValue, useStoredValue } from "./useStoredValue.js";

// The polling interval for each status that can change without user input.
const POLL_MILLISECONDS = { working: 500, waiting: 2000, unreachable: 3000 };

const chatId = localStorage.getItem("chatId") ?? generateId();
localStorage.setItem("chatId", chatId);
const chat = new Chat({ id: chatId, transport: new DefaultChatTransport({ fetch: fetchStream }) });

// The `id` and `text` of the last message, until a reply or the transcript confirms its delivery.
const storedMessage = createStoredValue(sessionStorage, `message:${chatId}`, null);

export function useTravelChat() {
  const { messages, error } = useChat({ chat });
  const unconfirmedMessage = useStoredValue(storedMessage);
  // Null unless the user has typed since the last message.
  const [draft, setDraft] = useState(null);
  const [sending, setSending] = useState(false);
  // Either "loading", "unreachable" or the transcript's own status.
  const [status, setStatus] = useState("loading");
  const [hasUnsentDecision, setHasUnsentDecision] = useState(false);
  // Incremented for each request, so that a stale transcript cannot overwrite newer state.
  const latestRequestId = useRef(0);
  const isFirstLoad = useRef(true);

  const busy = sending || status === "working" || status === "loading";
  const unsentText = sending || status === "loading" ? null : unconfirmedMessage?.text;
  const errorMessage = sending ? null : getErrorMessage({ status, error, unsentText, hasUnsentDecision });

  /** Replaces the messages with the server's, except for the decisions that it has not received. */
  async function loadTranscript() {
    const requestId = ++latestRequestId.current;
    const transcript = await fetchJson(`/api/chat?id=${chatId}`).catch(() => null);
    if (requestId !== latestRequestId.current) return;
    setStatus(transcript?.status ?? "unreachable");
    if (!transcript) return;

    setHasUnsentDecision(restoreUnsentDecisions(transcript.messages.at(-1)?.parts ?? []));
    chat.messages = transcript.messages;
    if (transcript.messages.some(({ id }) => id === storedMessage.get()?.id)) storedMessage.set(null);
    if (isNetworkError(chat.error)) chat.clearError();
  }

  /** Runs `action`, which posts to the chat, and then reloads the transcript. */
  async function runRequest(action) {
    latestRequestId.current++;
    setSending(true);
    try {
      await action();
      // Report a network failure now, since the transcript may take another timeout to fail. Polling recovers.
      if (isNetworkError(chat.error)) setStatus("unreachable");
      else await loadTranscript();
    } finally {
      setSending(false);
    }
  }

  function sendMessage(text) {
    // A resent message keeps its id, so that the server can recognize it.
    const id = unconfirmedMessage?.text === text ? unconfirmedMessage.id : generateId();
    storedMessage.set({ id, text });
    return runRequest(async () => {
      const previousMessages = chat.messages;
      await interruptPickers();
      await chat.sendMessage({ id, role: "user", parts: [{ type: "text", text }] });
      if (chat.lastMessage.id === id) chat.messages = previousMessages;
      else storedMessage.set(null);
    });
  }

  /** Posts a decision immediately, without waiting for the other pending calls. */
  async function postDecision(addDecision) {
    const messageId = getLastUserMessageId();
    await runRequest(async () => {
      await addDecision();
      await chat.sendMessage();
    });
    // Another tab has continued the chat. The card now shows the actual outcome, so no retry is needed.
    if (getLastUserMessageId() !== messageId) chat.clearError();
  }

  // Posting is idempotent: the server resends missed events, and never runs a call twice.
  function retry() {
    if (unsentText) return sendMessage(unsentText);
    if (chat.messages.length === 0) return runRequest(async () => chat.clearError());
    return runRequest(() => chat.sendMessage());
  }

  async function refresh() {
    if (!sending) await loadTranscript();
  }

  useEffect(() => void refresh(), []);
  usePolling(refresh, POLL_MILLISECONDS[status]);

  // The call was settled elsewhere or has expired, so resume the reply.
  useEffect(() => {
    if (status === "settled" && !sending && !errorMessage) retry();
  }, [status, sending, errorMessage]);

  // A reload aborts a streaming reply, so retry it once after mount.
  useEffect(() => {
    if (!isFirstLoad.current || status === "loading" || status === "working") return;
    isFirstLoad.current = false;
    if (status === "unfinished" && !unsentText) retry();
  }, [status]);

  // An unsent message returns to the input, until it is resent or a later transcript confirms it.
  useEffect(() => {
    if (!unsentText) return;
    setDraft((currentDraft) => currentDraft || unsentText);
    return () => setDraft((currentDraft) => (currentDraft === unsentText ? null : currentDraft));
  }, [unsentText]);

  return {
    messages,
    status,
    sending,
    busy,
    errorMessage,
    draft,
    setDraft,
    sendMessage,
    sendApproval: (part, approved, reason) =>
      postDecision(() => chat.addToolApprovalResponse({ id: part.approval.id, approved, reason })),
    sendToolOutput: (part, output) => postDecision(() => chat.addToolOutput({ toolCallId: part.toolCallId, output })),
    retry,
    refresh,
    stop: chat.stop,
  };
}

export function openChat(id = generateId()) {
  localStorage.setItem("chatId", id);
  location.assign("/");
}

/** Whether the call waits for this page's approval or output. */
export function needsDecision(part) {
  return part.state === "approval-requested" || (part.state === "input-available" && !part.providerExecuted);
}

/** Copies this page's decisions to the `serverParts` that still need them. Returns whether there were any. */
function restoreUnsentDecisions(serverParts) {
  const decidedParts = chat.lastMessage?.parts.filter(isDecided) ?? [];
  let hasUnsentDecision = false;
  for (const part of serverParts.filter(needsDecision)) {
    const decidedPart = decidedParts.find(({ toolCallId }) => toolCallId === part.toolCallId);
    if (!decidedPart) continue;
    Object.assign(part, decidedPart);
    hasUnsentDecision = true;
  }
  return hasUnsentDecision;
}

function isDecided(part) {
  return part.state === "approval-responded" || part.state === "output-available";
}

/** Sending a message interrupts any open picker. The interrupts are posted with the message. */
async function interruptPickers() {
  for (const part of chat.lastMessage?.parts ?? []) {
    if (part.type === "tool-pick_flight" && needsDecision(part)) {
      await chat.addToolOutput({ toolCallId: part.toolCallId, output: { status: "interrupted" } });
    }
  }
}

function getLastUserMessageId() {
  return chat.messages.findLast(({ role }) => role === "user")?.id;
}

/** Returns the error message to display, or null. */
function getErrorMessage({ status, error, unsentText, hasUnsentDecision }) {
  const cause = status === "unreachable" ? "The server can't be reached." : error?.message;
  if (unsentText) return `Your message was not sent. ${cause ?? ""}`;
  if (hasUnsentDecision) return cause ?? "Your answer was not sent.";
  if (status === "unfinished") return cause ?? "The reply was stopped before it finished.";
  return cause ?? null;
}
