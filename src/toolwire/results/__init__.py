"""Encoding of tool return values as the text and files that are sent to the model."""
