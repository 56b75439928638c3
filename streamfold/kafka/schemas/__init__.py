"""Messages that only a schema can explain: Avro, Protobuf and JSON Schema, through a registry or a descriptor file."""
