"""The grid for Python callers."""
