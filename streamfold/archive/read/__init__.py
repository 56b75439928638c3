"""Reading, selecting and describing stored tuples."""
