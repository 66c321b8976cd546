import { useSyncExternalStore } from "react";

/** Creates a JSON value in `storage`, for input that must survive a reload until the server has it. */
export function createStoredValue(storage, key, defaultValue) {
  return {
    getText: () => storage.getItem(key),
    get: () => JSON.parse(storage.getItem(key)) ?? defaultValue,
    set(value) {
      storage.setItem(key, JSON.stringify(value));
      // The browser sends this event only to other tabs.
      dispatchEvent(new Event("storage"));
    },
  };
}

export function useStoredValue(storedValue) {
  useSyncExternalStore(subscribeToStorage, storedValue.getText);
  return storedValue.get();
}

function subscribeToStorage(onChange) {
  addEventListener("storage", onChange);
  return () => removeEventListener("storage", onChange);
}
