"""What sets some tuples apart from the others, in the user's own columns and units."""
