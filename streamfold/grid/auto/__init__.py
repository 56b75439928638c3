"""Automatic mode: cells that fit the data, and clusters with no tuning."""
