"""From batches to points: where each tuple lies in the grid."""
