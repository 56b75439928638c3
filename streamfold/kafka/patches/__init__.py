"""Every use of a private name of aiokafka or Faust, which are pinned for that reason.

Each patch has a test in tests/patches/ that shows what goes wrong without it.
"""
