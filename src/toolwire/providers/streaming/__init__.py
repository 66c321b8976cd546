"""Accumulate stream events into a complete response."""
