"""Removing tuples for good, and keeping them from coming back."""
