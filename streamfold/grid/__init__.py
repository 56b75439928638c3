"""Live density clusters of a sliding window."""
