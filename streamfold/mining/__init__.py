"""Algorithms that work on the factors of an archive."""
