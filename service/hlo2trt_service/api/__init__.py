"""The HTTP API. It moves bytes and rows, and never parses a module."""
