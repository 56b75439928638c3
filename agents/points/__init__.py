"""NAME-points, the log between the factor agents and the grid: its records, its writers and its reader."""
