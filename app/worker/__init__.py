"""The worker: the Faust application and its web port."""
