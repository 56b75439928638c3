"""From Kafka messages to records, and from records to blocks."""
