"""A stretch of a topic through the local runner."""
