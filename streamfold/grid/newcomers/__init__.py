"""Small groups that are unlike anything seen. They get clusters of their own, though too small for the map."""
