"""What the agents run on: a task for each partition, and what the tasks of a worker share."""
