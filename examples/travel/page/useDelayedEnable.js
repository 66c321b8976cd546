import { useEffect, useState } from "react";

const DELAY_MILLISECONDS = 1000;

/**
 * Returns true once `active` is true and there has been no pointer input for `DELAY_MILLISECONDS`. A card can render
 * or scroll under a tap that targets another element, and that tap must not count as a decision.
 */
export function useDelayedEnable(active) {
  const [enabled, setEnabled] = useState(false);

  useEffect(() => {
    if (!active) return;
    let timer;
    function enable() {
      removeEventListener("pointerdown", restartTimer);
      setEnabled(true);
    }
    function restartTimer() {
      clearTimeout(timer);
      timer = setTimeout(enable, DELAY_MILLISECONDS);
    }
    restartTimer();
    addEventListener("pointerdown", restartTimer);
    return () => {
      clearTimeout(timer);
      removeEventListener("pointerdown", restartTimer);
      setEnabled(false);
    };
  }, [active]);

  return active && enabled;
}
