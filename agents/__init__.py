"""Faust agents: thin shells round the state machines of the library."""
