"""Batches of tuples, and how files and messages become them."""
