"""Every use of a private name of Faust or aiokafka."""
