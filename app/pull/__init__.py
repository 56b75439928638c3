"""An application's archive, copied from Kafka into a folder."""
