"""Errors that a user can act on. Each message names the cause and, where there is one, the remedy."""


class StreamfoldError(Exception):
    """The command line prints one of these as a single message, with no traceback."""


class SettingError(StreamfoldError, ValueError):
    """A setting or an argument is wrong."""


class InputError(StreamfoldError, ValueError):
    """Tuples cannot be read."""


class ArchiveError(StreamfoldError):
    """An archive is missing, damaged, in use or too new."""


class DamageError(ArchiveError):
    """Stored bytes are missing or wrong. Unlike a bucket that does not answer, trying again will not help."""


class BrokerError(StreamfoldError):
    """Kafka cannot be reached, or is not set up as the application needs."""
