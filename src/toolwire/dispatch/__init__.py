"""The pipeline from a call to its result. Start at `dispatcher.py`."""
