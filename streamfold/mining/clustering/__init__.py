"""PDDP and k-means on the factors."""
