"""Kafka without Faust: connections, topics, and reading and writing their records."""
