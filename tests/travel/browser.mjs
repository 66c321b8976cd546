// Exposes Playwright pages to Python tests. All tests share the first tab, since a new renderer is slow to start.
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

// Only a failing test waits this long.
const TIMEOUT_MILLISECONDS = 50_000;

let browser, context, errors;

/** Runs in each page. Replaces its timers with ones that fire only when a test says so. */
function installClock() {
  const timers = new Map();
  let now = 0;
  function fireTimer([id, timer]) {
    if (timers.delete(id)) timer.callback();
  }
  window.setTimeout = (callback, delay = 0) => {
    timers.set(++clock.lastTimerId, { callback, delay, dueAt: now + delay });
    return clock.lastTimerId;
  };
  window.clearTimeout = (id) => timers.delete(id);
  window.clock = {
    lastTimerId: 0,
    advance(milliseconds) {
      const end = now + milliseconds;
      while (true) {
        const [next] = [...timers].sort(([, left], [, right]) => left.dueAt - right.dueAt);
        if (!next || next[1].dueAt > end) break;
        now = next[1].dueAt;
        fireTimer(next);
      }
      now = end;
    },
    // Polling intervals and the delay that enables a card are below this limit. Network timeouts are above it.
    fireShortTimers: () => [...timers].filter(([, { delay }]) => delay < 5000).forEach(fireTimer),
  };
}

const getTab = (tabIndex) => context.pages()[tabIndex];
const findVisible = (tabIndex, selector) => getTab(tabIndex).locator(selector).filter({ visible: true });

const commands = {
  async launch(executablePath) {
    browser = await chromium.launch({ executablePath, args: ["--disable-quic", "--disable-gpu"] });
    context = await browser.newContext({ hasTouch: true, reducedMotion: "reduce" });
    context.setDefaultTimeout(TIMEOUT_MILLISECONDS);
    context.on("weberror", (event) => errors.push(event.error().message));
    await context.addInitScript(installClock);
    await context.newPage();
  },
  quit: () => browser.close(),

  /** Leaves one tab, with no cookies or storage, on `emptyUrl`. */
  async reset(emptyUrl) {
    const [tab, ...otherTabs] = context.pages();
    await Promise.all(otherTabs.map((otherTab) => otherTab.close()));
    await tab.goto(emptyUrl);
    await tab.evaluate("localStorage.clear(), sessionStorage.clear()");
    await tab.setViewportSize({ width: 900, height: 700 });
    await context.clearCookies();
    errors = [];
  },
  async openTab() {
    await context.newPage();
    return context.pages().length - 1;
  },
  getErrors: () => errors,
  clearCookies: () => context.clearCookies(),

  /** Fires the page's short timers until `selector` has a visible match or, if not `isExpected`, has none. */
  async waitFor(tabIndex, selector, isExpected) {
    const deadline = Date.now() + TIMEOUT_MILLISECONDS;
    while ((await findVisible(tabIndex, selector).count()) > 0 !== isExpected) {
      if (Date.now() > deadline) {
        throw new Error(`Timed out on ${selector}. The page shows:\n${await getTab(tabIndex).innerText("body")}`);
      }
      await getTab(tabIndex).evaluate("clock.fireShortTimers()");
      await sleep(25);
    }
  },
  tapAt: (tabIndex, x, y) => getTab(tabIndex).touchscreen.tap(x, y),
  typeText: (tabIndex, text) => getTab(tabIndex).keyboard.type(text),
  getBoundingBox: (tabIndex, selector) => findVisible(tabIndex, selector).boundingBox(),
  getTexts: (tabIndex, selector) => findVisible(tabIndex, selector).allInnerTexts(),

  async callPageMethod(tabIndex, method, ...args) {
    const value = await getTab(tabIndex)[method](...args);
    return ["evaluate", "innerText", "inputValue"].includes(method) ? value : null;
  },
};

async function handleCommand(command, ...args) {
  return commands[command](...args);
}
