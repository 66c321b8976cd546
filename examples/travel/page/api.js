// A connection can stay open and pass no bytes, and fetch has no timeout of its own.
const JSON_TIMEOUT_MILLISECONDS = 10_000;
// The chat endpoint sends a keep-alive every 10 seconds, however slow the model or a tool is.
const STREAM_TIMEOUT_MILLISECONDS = 20_000;

/** Fetches JSON from `path`. */
export async function fetchJson(path, options) {
  const response = await fetchWithTimeout(path, options, JSON_TIMEOUT_MILLISECONDS);
  return response.json();
}

/** The `fetch` for useChat's transport. */
export function fetchStream(path, options) {
  return fetchWithTimeout(path, options, STREAM_TIMEOUT_MILLISECONDS);
}

/** Like fetch, this module reports a network failure as a TypeError. Any other error has a message for the user. */
export function isNetworkError(error) {
  return error instanceof TypeError;
}

/** Fails on an HTTP error status, or once no bytes have arrived for `timeout` milliseconds. */
async function fetchWithTimeout(path, options, timeout) {
  const controller = new AbortController();
  let timer;
  function restartTimer() {
    clearTimeout(timer);
    timer = setTimeout(() => controller.abort(new TypeError(`${path} timed out.`)), timeout);
  }

  restartTimer();
  const signal = AbortSignal.any([controller.signal, options?.signal].filter(Boolean));
  const response = await fetch(path, { ...options, signal, cache: "no-store" });
  if (!response.ok) {
    // The application rejects a request in plain text. Any other body is an error page, such as a proxy's.
    const isRejection = response.status < 500 && response.headers.get("content-type")?.startsWith("text/plain");
    throw isRejection ? new Error(await response.text()) : new TypeError(`${path} returned ${response.status}.`);
  }

  const monitor = new TransformStream({
    transform(chunk, stream) {
      restartTimer();
      stream.enqueue(chunk);
    },
    flush: () => clearTimeout(timer),
  });
  return new Response(response.body.pipeThrough(monitor), response);
}
