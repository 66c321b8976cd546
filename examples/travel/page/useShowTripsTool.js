import { useEffect } from "react";
import { needsDecision } from "./useTravelChat.js";

/** Runs the client tool `show_trips`. It does not navigate away from a draft, or from a card that is still open. */
export function useShowTripsTool(chat) {
  useEffect(() => {
    if (chat.busy || chat.errorMessage) return;
    const parts = chat.messages.at(-1)?.parts ?? [];
    const call = parts.find((part) => part.type === "tool-show_trips" && needsDecision(part));
    if (!call) return;

    if (chat.draft !== null || parts.some(isOpenCard)) {
      chat.sendToolOutput(call, "The traveller is busy, so the chat shows a link to the trips page instead.");
    } else {
      location.hash = "trips";
      chat.sendToolOutput(call, "The trips page is open.");
    }
  }, [chat.busy, chat.errorMessage, chat.messages]);
}

function isOpenCard(part) {
  return part.type !== "tool-show_trips" && ["approval-requested", "input-available"].includes(part.state);
}
