"""Columns as their sources give them, read as numbers, times, vectors and text."""
