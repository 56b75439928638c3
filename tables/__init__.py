"""Changelog-backed tables."""
