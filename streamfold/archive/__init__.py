"""The stored format over a key-value mapping, its writer and its reader."""
