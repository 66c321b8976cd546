"""Helpers that know nothing of tools or providers."""
