"""Control the travel page in a browser tab, whose clock advances only when a test says so."""

APPROVE = "button:enabled:text-is('Approve')"
DECLINE = "button:enabled:text-is('Decline')"
WITHDRAW = "button:enabled:text-is('Withdraw')"
MESSAGE = "[aria-label=Message]"
REASON = "[aria-label='Reason for declining']"
RETRY = "button:text-is('Try again')"
STOP = "[aria-label=Stop]"
OPTION = ".option:enabled"
TRIPS_LINK = "nav >> text=Trips"
CHAT_LINK = "text=Back to chat"


class Tab:
    """`tab(method, *arguments)` calls a method of the Playwright page, and fires no timer.

    The methods that wait fire the page's polling timers, but never a network timeout. Only `advance_clock` does.
    """

    def __init__(self, browser, url, index=0):
        self.browser = browser
        self.url = url
        self.index = index
        self("goto", url)
        self.wait_for(".fine-print:has-text('You are')")
        self.wait_until_idle()

    def __call__(self, method, *arguments):
        return self.browser("callPageMethod", self.index, method, *arguments)

    def open_new_tab(self):
        return Tab(self.browser, self.url, self.browser("openTab"))

    def advance_clock(self, seconds):
        self("evaluate", f"clock.advance({seconds * 1000})")

    def wait_for(self, selector):
        self.browser("waitFor", self.index, selector, True)

    def wait_for_removal(self, selector):
        self.browser("waitFor", self.index, selector, False)

    def wait_for_text(self, text):
        self.wait_for(f"text={text}")

    def wait_until_idle(self):
        """Wait until the page is idle, and return its text."""
        self.wait_for_removal(".waiting")
        return self("innerText", "main")

    def click(self, selector):
        self.wait_for(selector)
        self("click", f"{selector} >> visible=true")

    def send_message(self, text):
        self("fill", MESSAGE, text)
        self.click("[aria-label=Send]:enabled")

    def get_texts(self, selector):
        """Return the text of each visible match."""
        return self.browser("getTexts", self.index, selector)

    def count(self, selector):
        return len(self.get_texts(selector))

    def get_bounding_box(self, selector):
        return self.browser("getBoundingBox", self.index, selector)

    def tap_center(self, box):
        self.browser("tapAt", self.index, box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def type_text(self, text):
        """Send keystrokes to the element that has the focus."""
        self.browser("typeText", self.index, text)

    def fetch_account(self):
        return self("evaluate", "fetch('/api/account').then((response) => response.json())")

    def fetch_trips(self):
        return self.fetch_account()["trips"]
