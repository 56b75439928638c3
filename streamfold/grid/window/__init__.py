"""Count windows and time windows."""
