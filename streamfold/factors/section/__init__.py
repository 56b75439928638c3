"""A section in memory, and its bytes."""
