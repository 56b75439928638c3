"""Settings that name many columns at once, with patterns such as `temp_*`."""

from fnmatch import fnmatchcase
from typing import TypeAlias

#: The greatest error of every column, or of those that each name or pattern matches.
Precision: TypeAlias = float | dict[str, float]


def matches(name: str, pattern: str) -> bool:
    """Whether `pattern` is the name, in any case, or matches it as a shell matches the name of a file."""
    name, pattern = name.casefold(), pattern.casefold()
    return name == pattern or fnmatchcase(name, pattern)


def precision_of(name: str, precision: Precision | None) -> float | None:
    """What is given for this very column, or else for the longest pattern that matches it."""
    if not isinstance(precision, dict):
        return precision
    fitting = [pattern for pattern in precision if matches(name, pattern)]
    best = max(fitting, key=lambda each: (each == name, each.casefold() == name.casefold(), len(each)), default=None)
    return None if best is None else precision[best]
