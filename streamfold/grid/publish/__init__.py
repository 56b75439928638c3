"""What is told of each slide: clusters, their ids, and events."""
