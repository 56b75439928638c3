"""Series of 64-bit integers, each predicted from itself and from the others, and entropy coded."""
