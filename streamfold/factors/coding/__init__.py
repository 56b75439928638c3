"""From a section's tuples to its centroids, loadings and residuals."""
