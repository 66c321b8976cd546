"""Tool search and deferred tool loading."""
