"""The factor agent's steps: from a source partition's messages to tuples, rejects and stored sections."""
