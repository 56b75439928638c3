"""Principal Direction Divisive Partitioning."""
