"""Pagination of truncated results through the built-in tool `read_result`."""
