"""The live page, and the document that it shares with the report."""
