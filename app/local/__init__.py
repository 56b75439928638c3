"""Files and pipes into a folder, with no broker."""
