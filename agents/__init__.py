"""The three Faust agents, `factor`, `grid` and `compaction`, and what a user's own agent needs to subscribe."""
