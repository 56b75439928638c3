"""From the first records and the user's settings to a profile."""
