"""Cutting, sealing and committing sections, and their upkeep."""
