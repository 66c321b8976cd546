import { useEffect, useEffectEvent } from "react";

const EVENT_TYPES = ["focus", "online", "visibilitychange"];

/** Calls `load` when the user or the network returns, and, if `interval` is set, that many milliseconds apart. */
export function usePolling(load, interval) {
  const onPoll = useEffectEvent(load);

  useEffect(() => {
    const controller = new AbortController();
    for (const type of EVENT_TYPES) addEventListener(type, () => onPoll(), { signal: controller.signal });
    return () => controller.abort();
  }, []);

  useEffect(() => {
    if (!interval) return;
    let isActive = true;
    let timer = setTimeout(poll, interval);
    async function poll() {
      await onPoll();
      if (isActive) timer = setTimeout(poll, interval);
    }
    return () => {
      isActive = false;
      clearTimeout(timer);
    };
  }, [interval]);
}
