// The traveller's bookings and pending requests, from all chats.
import { useEffect, useRef, useState } from "react";
import { fetchJson } from "./api.js";
import { usePolling } from "./usePolling.js";
import { createStoredValue, useStoredValue } from "./useStoredValue.js";

const POLL_MILLISECONDS = 3000;

// The manager can book a flight until its withdrawal arrives, so each is stored and resent until the server has it.
const storedWithdrawals = createStoredValue(localStorage, "withdrawals", []);

/** Loads the account whenever `version` changes, and polls it while `isVisible`. Calls `onWithdrawn` on delivery. */
export function useAccount({ version, isVisible, onWithdrawn }) {
  const [account, setAccount] = useState({ trips: [], requests: [] });
  const [lastLoad, setLastLoad] = useState({ version: null, status: "loading" });
  // The references of the bookings that were made before their withdrawal arrived.
  const [lateReferences, setLateReferences] = useState([]);
  const withdrawals = useStoredValue(storedWithdrawals);
  const latestRequestId = useRef(0);

  async function sendWithdrawals() {
    for (const query of storedWithdrawals.get()) {
      const { reference } = await fetchJson(`/api/requests?${query}`, { method: "DELETE" });
      storedWithdrawals.set(storedWithdrawals.get().filter((other) => other !== query));
      if (reference) setLateReferences((references) => [...references, reference]);
      onWithdrawn();
    }
  }

  async function synchronize() {
    const requestId = ++latestRequestId.current;
    const loaded = await sendWithdrawals()
      .then(() => fetchJson("/api/account"))
      .catch(() => null);
    if (requestId !== latestRequestId.current) return;
    if (loaded) setAccount(loaded);
    setLastLoad({ version, status: loaded ? "loaded" : "failed" });
  }

  function withdrawRequest(flightId, passenger) {
    storedWithdrawals.set([...storedWithdrawals.get(), buildQuery(flightId, passenger)]);
    synchronize();
  }

  useEffect(() => void synchronize(), [version]);
  usePolling(synchronize, (isVisible || withdrawals.length > 0 || lastLoad.status === "failed") && POLL_MILLISECONDS);

  return {
    ...account,
    status: lastLoad.version === version ? lastLoad.status : "loading",
    hasFailedWithdrawal: withdrawals.length > 0 && lastLoad.status === "failed",
    isWithdrawing: (flightId, passenger) => withdrawals.includes(buildQuery(flightId, passenger)),
    lateReferences,
    withdrawRequest,
    retry: synchronize,
  };
}

function buildQuery(flightId, passenger) {
  return new URLSearchParams({ flight_id: flightId, passenger }).toString();
}
