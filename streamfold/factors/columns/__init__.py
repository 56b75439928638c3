"""Any Arrow table to bytes and back, exactly; and rounding, for those who ask for it."""
