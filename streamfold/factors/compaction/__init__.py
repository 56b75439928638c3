"""Making neighbouring sections into one."""
