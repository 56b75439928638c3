"""Sections in the form in which they are mined."""
