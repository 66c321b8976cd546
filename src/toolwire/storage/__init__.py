"""Persistence: the `Store` interface, its implementations, and compare-and-swap and leases on top of it."""
