"""Stored turns: pending calls, decisions and at-most-once execution. Start at `record.py` and `manager.py`."""
