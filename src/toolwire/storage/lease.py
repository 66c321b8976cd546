"""Leases: time-limited ownership of a stored resource, which lapses if the holder's process dies."""

from collections.abc import Callable
from time import time

from toolwire._utils.ids import generate_token
from toolwire.errors import StoreError
from toolwire.storage.heartbeat import Heartbeat

_RENEWALS_PER_LEASE = 4


def create_heartbeat(lease_duration: float) -> Heartbeat:
    """Return a heartbeat that is frequent enough to renew leases of `lease_duration` seconds."""
    return Heartbeat(lease_duration / _RENEWALS_PER_LEASE)


def is_lease_expired(expires_at: float) -> bool:
    return expires_at < time()


class Lease:
    """One holder's lease. The holder writes `holder` and `compute_expiry()` to the row that it acquires.

    Args:
        duration: Seconds for which each renewal is valid.
        heartbeat: Runs the renewals. Many leases share one.
    """

    def __init__(self, duration: float, heartbeat: Heartbeat) -> None:
        self.holder = generate_token()
        self.duration = duration
        self._heartbeat = heartbeat

    def compute_expiry(self) -> float:
        """Return when the lease expires if it is acquired or renewed now."""
        return time() + self.duration

    def start_renewal(self, renew: Callable[[], object]) -> None:
        """Call the blocking function `renew` on the heartbeat's thread until `stop_renewal`."""

        def renew_with_retry() -> None:
            try:
                renew()
            except StoreError:  # The dead connection has now been replaced, and the next beat may be too late.
                renew()

        self._heartbeat.start(self.holder, renew_with_retry)

    def stop_renewal(self) -> None:
        self._heartbeat.stop(self.holder)
