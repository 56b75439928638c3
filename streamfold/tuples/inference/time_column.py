"""Finding the column that holds each tuple's time, and reading it."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfold.errors import InputError
from streamfold.tuples.fitting import fitted
from streamfold.tuples.inference.roles import are_recent_times, is_named_as_time, is_named_as_version, words
from streamfold.tuples.profile import VECTOR, Column
from streamfold.tuples.records import Records
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.narrowing import any_match, narrowest
from streamfold.tuples.values.numbers import to_floats, without_markers, without_missing
from streamfold.tuples.values.raw import RawColumn, is_matrix, is_number, is_whole, pc, present, to_scalars, to_text
from streamfold.tuples.values.times import FINE, NANOSECONDS, SERIAL, UNREADABLE, date_orders, times_of_day, to_ticks
from streamfold.tuples.values.types import is_instant, type_name

_DAY = 86_400_000_000
#: Text with a full year, before or after a day.
_DATE = r"^\d{4}[-/.]\d\d?[-/.]\d|^[\w,. /-]{3,26}[-/. ]\d{4}($|[^\d])"


def find_time(sample: Records, settings: InputSettings) -> Column | None:
    """The column that the settings name, or else the one that looks most like the tuples' time."""
    if name := settings.time_column:
        found = as_time(name, sample, settings)
        if found is None:
            example = next(iter(to_text(sample.columns[name]).drop_null()[:1].to_pylist()), "")
            raise InputError(
                f"Cannot read {example[:40]!r} in the column {name!r} as a time. Give its spelling, such as "
                "--time-format '%d.%m.%y %H:%M'."
            )
        return found
    if not sample.hints.untimed:
        return None
    taken = {*settings.named, VECTOR, *sample.hints.maps, *sample.hints.envelope}
    names = [name for name, cells in sample.columns.items() if name not in taken and not is_matrix(cells)]
    # Wide tables have their time near an edge, or say so in its name.
    names = [name for at, name in enumerate(names) if at < 32 or at >= len(names) - 8 or is_named_as_time(name)]

    def rank(name: str) -> tuple[bool, bool, int]:
        """A tuple's own time is one that nearly every tuple has, says so in its name, and is not nested."""
        return present(sample.columns[name][:2000]).mean() < 0.9, not is_named_as_time(name), name.count(".")

    for name in sorted(names, key=rank):
        if _may_be_time(name, sample.columns[name], settings) and (found := as_time(name, sample, settings)):
            return found
    return None


def as_time(name: str, sample: Records, settings: InputSettings) -> Column | None:
    """The column as the tuples' time, if most of its values are times."""
    written, untyped = to_scalars(sample.columns[name]), sample.hints.is_untyped(name)
    column = Column(name=name, role="time", type="null", time_format=settings.time_format)
    array = without_markers(written, settings.missing)
    array = narrowest(array, None, by_value=True) if array.type == pa.string() else array
    if array.null_count == len(array):
        return column
    if is_number(array.type) and not settings.time_format:
        column = replace(column, time_format=_date_format(name, array.drop_null().to_numpy()))
    # A source's own numbers stay numbers, whatever time they stand for.
    formatted = column.time_format not in (None, *NANOSECONDS) and (untyped or not is_number(written.type))
    if not is_instant(array.type) and (array.type == pa.string() or formatted):
        column = _spelled(column, to_text(array), settings)
    for head in (array[:20], array[:2000]):
        times = read_times({name: head}, column, settings)
        if (times == UNREADABLE).sum() > (times > UNREADABLE).sum():
            return None
    if (times[times > UNREADABLE] % _DAY == 0).all():
        column = replace(column, time_of_day=_clock_after(name, sample))
    return fitted(written, column, settings, untyped)[1]


def as_timestamps(column: Column, text: pa.Array, settings: InputSettings, untyped: bool) -> Column | None:
    """A column that is not the tuples' time, with a type for times, if all of `text` clearly spells them."""
    head = without_missing(text.drop_null()[:200]).drop_null()
    if is_named_as_version(column.name) or not pc.all(pc.match_substring_regex(head, _DATE)).as_py():
        return None
    try:
        column = _spelled(column, text, settings)
    except InputError:
        return None
    if not any_match(head, ":"):
        column = replace(column, type=type_name(pa.date32()))
    column = fitted(text, column, settings, untyped)[1]
    return None if column.type == "string" else column


def read_times(columns: Mapping[str, RawColumn], column: Column, settings: InputSettings) -> np.ndarray:
    """The tuples' times in microseconds, or ABSENT, or UNREADABLE."""
    order, markers = settings.date_order or column.date_order, settings.missing
    times = to_ticks(columns[column.name], "us", order, column.time_format, markers)
    if column.time_of_day in columns:
        within = times_of_day(without_missing(to_text(columns[column.time_of_day or ""]), markers))
        times = np.where((times > UNREADABLE) & (within > UNREADABLE), times + within, times)
    return times


def _may_be_time(name: str, cells: RawColumn, settings: InputSettings) -> bool:
    """A number is a time only if it is a recent one, and its name says so or it hardly ever falls."""
    head = to_scalars(cells[:200]).drop_null()
    if not len(head) or not (is_number(head.type) or head.type == pa.string()):
        return len(head) > 0 and is_instant(head.type)
    values = to_floats(head, markers=settings.missing)
    words_among, values = np.isinf(values).sum(), values[np.isfinite(values)]
    if words_among > len(values):
        return head.type == pa.string() and any_match(head, r"\d.*\d.*\d")
    if not len(values) or (is_named_as_time(name) and (settings.time_format or _date_format(name, values))):
        return len(values) > 0
    times = to_ticks(pa.array(values))
    rising = len(values) >= 20 and np.mean(values[1:] >= values[:-1]) > 0.9 and values[-1] > values[0]
    steady = rising and np.ptp(times) < 366 * _DAY and words(name)[-1] not in ("id", "bytes", "total", "count")
    return are_recent_times(values) and (is_named_as_time(name) or bool(steady))


def _spelled(column: Column, text: pa.Array, settings: InputSettings) -> Column:
    order = settings.date_order
    orders = None if order or column.time_format else date_orders(text)
    if orders and len(orders) > 1:
        raise InputError(
            f"The column {column.name!r} has dates like {text.drop_null()[0].as_py()!r}, and none shows whether the "
            "day or the month comes first. Give --date-order dmy or --date-order mdy."
        )
    head = text.drop_null()[:2000]
    fine, zoned = (
        pc.any(pc.match_substring_regex(head, pattern)).as_py()
        for pattern in (FINE, r"(?i):\d\d([.,]\d+)? ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)$")
    )
    kind = pa.timestamp("ns" if fine else "us", "UTC" if zoned else None)
    return replace(column, type=str(kind), date_order=orders.pop() if orders else order)


def _clock_after(name: str, sample: Records) -> str | None:
    """The column of times of day that goes with a column of dates."""
    names = list(sample.columns)
    at = names.index(name)
    for other in (*names[at + 1 : at + 2], *filter(is_named_as_time, names)):
        text = to_text(sample.columns[other][:200]).drop_null()
        clocks = pc.filter(text, pc.match_substring_regex(text, r"^\d\d?(:\d\d|\.\d\d\.\d\d)"))
        if (times_of_day(clocks) > UNREADABLE).sum() > 0.9 * len(text):
            return other
    return None


def _date_format(name: str, values: np.ndarray) -> str | None:
    """The format of numbers that are dates: all like 20240131, or all a spreadsheet's days from 2000 to 2050."""
    if not len(values) or not np.isfinite(values).all():
        return None
    least, most, whole = values.min(), values.max(), is_whole(values)
    if whole and least > 19000000 and most < 21000000:
        fit = ((values // 100 % 100 - 1) % 100 < 12) & ((values % 100 - 1) % 100 < 31)
        return "%Y%m%d" if fit.all() else None
    dated = {"date", "datetime", "timestamp"} & set(words(name)) or (
        name.lower() in ("time", "when") and most - least < 366
    )
    return SERIAL if dated and least > 36526 and most < 54789 else None
