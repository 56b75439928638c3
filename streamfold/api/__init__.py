"""What Python callers get: `fold`, `open` and the `Archive`, which sits above both storage and mining."""
