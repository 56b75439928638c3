"""The stretch of a stream that `--from` and `--to` choose."""

from streamfold.errors import SettingError


def time_span(start: str | None, end: str | None) -> tuple[int | None, int | None]:
    """In microseconds since 1970. The end is not included."""
    if start is None and end is None:
        return None, None
    from streamfold.tuples.values.times import to_microseconds

    first, last = (None if text is None else to_microseconds(text) for text in (start, end))
    if first is not None and last is not None and first >= last:
        raise SettingError(f"--from {start} is not before --to {end}, so there is nothing between them.")
    return first, last
