"""Exponential back-off."""


class Backoff:
    """A delay that starts at `initial_delay` and doubles with each failure, up to `max_delay`. Both are in seconds."""

    def __init__(self, initial_delay: float, max_delay: float) -> None:
        self._initial_delay = initial_delay
        self._max_delay = max_delay
        self.delay = 0.0
        """Seconds to wait before the next attempt. Zero until the first failure."""

    def increase(self) -> float:
        """Record a failed attempt, and return the new delay."""
        self.delay = min(max(self.delay * 2, self._initial_delay), self._max_delay)
        return self.delay

    def reset(self) -> None:
        self.delay = 0.0
