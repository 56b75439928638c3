"""Asking an archive for some rows and columns: conditions, Arrow filters and SQL."""
