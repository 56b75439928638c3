"""The low-memory factored representation: PDDP, sparse coding, sections and their compaction."""
