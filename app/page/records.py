"""Records as a small table of text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

_MOST_COLUMNS = 200
_MOST_ELEMENTS = 12
_LONGEST_TEXT = 60


class TextTable(msgspec.Struct):
    columns: list[str]
    rows: list[list[str]]
    #: The columns that there was no room for.
    left_out: int


def table_of(records: Sequence[Any], first: Sequence[str] = ()) -> TextTable:
    """Nested fields get dotted names. Those of `first` that the records have come before the others."""
    flat = [dict(_fields(record if isinstance(record, Mapping) else {"tuple": record})) for record in records]
    present = dict.fromkeys(name for record in flat for name in record)
    names = list(dict.fromkeys([*(name for name in first if name in present), *present]))
    shown = names[:_MOST_COLUMNS]
    rows = [[_text(record.get(name)) for name in shown] for record in flat]
    return TextTable(list(map(_text, shown)), rows, len(names) - len(shown))


def _fields(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, Mapping) and {"indices", "values"} <= value.keys():
            pairs = zip(value["indices"], value["values"], strict=False)
            yield f"{prefix}{name}", [f"{index}: {_text(each, 4)}" for index, each in pairs]
        elif isinstance(value, Mapping):
            yield from _fields(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _text(value: Any, digits: int = 12) -> str:
    if isinstance(value, list):
        first = ", ".join(_text(each, 4) for each in value[:_MOST_ELEMENTS])
        value = f"[{first}{', …' * (len(value) > _MOST_ELEMENTS)}]"
    text = "" if value is None else f"{value:.{digits}g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…"
