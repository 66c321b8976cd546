"""Repair, conversion and compaction of message histories, over one neutral form with a format for each provider."""
