"""Times in their usual spellings. One with no zone is UTC, whatever the machine's zone is."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamfold.errors import SettingError
from streamfold.tuples.settings import DateOrder
from streamfold.tuples.values.numbers import cast, to_floats, without_missing
from streamfold.tuples.values.raw import RawColumn, is_number, pc, to_mask, to_scalars, to_text

#: In place of a time: none was given, or it cannot be read.
ABSENT = np.iinfo(np.int64).min
UNREADABLE = ABSENT + 1

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
#: The format of spreadsheets: days since 30 December 1899.
SERIAL = "serial"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
#: Seconds from 1970 within which times may lie: to the year 9999, or as far as int64 nanoseconds reach.
_REACH = {"us": (-62135596800, 253402300799), "ns": (-9223372035, 9223372035)}

_CLOCK = (
    r"(?i)^(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,](?P<fraction>\d{1,12}))?)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?(?: utc)?$"
)
NUMBER = r"^-?\d+(\.\d*)?([eE][-+]?\d+)?$"
#: A time with digits finer than a microsecond.
FINE = r":\d\d[.,]\d{6}0*[1-9]"
_DATE_THEN_CLOCK = r"^(?P<date>.{6,}?),?[T :_] ?(?P<clock>\d\d?[:.]\d\d.*)$"
_WEEKDAY = re.compile(r"(?i)^(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?,? ")
_NUMERIC_DATE = re.compile(r"\d\d?([-/.])\d\d?\1\d{4}|\d\d?/\d\d?/\d\d")
_SPELLINGS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y")


def to_microseconds(value: Any) -> int:
    return to_tick(value, "us")


def to_tick(value: Any, unit: str) -> int:
    """One time as a user gives it: a date, a date and time, seconds or milliseconds since 1970, or a datetime."""
    if isinstance(value, np.datetime64) and np.datetime_data(value.dtype)[0] in ("Y", "M"):
        value = value.astype("M8[D]")
    if isinstance(value, str) and re.fullmatch(r"(19|20)\d\d", value):
        raise SettingError(f"The time {value} may be a year or seconds since 1970. Write {value}-01-01 or {value}.0.")
    text = to_text([value])
    compact = re.fullmatch(r"(19|20)\d{6}", str(value)) and isinstance(value, str)
    time = int(to_ticks(text, unit, time_format="%Y%m%d" if compact else None)[0])
    if time <= UNREADABLE:
        raise SettingError(
            f"Cannot read {value!r} as a time. Write it as 2024-05-01, 2024-05-01T10:00 (UTC, unless it ends in an "
            "offset such as +02:00), or seconds since 1970."
        )
    return time


def to_ticks(
    cells: RawColumn,
    unit: str = "us",
    date_order: DateOrder | None = None,
    time_format: str | None = None,
    markers: Sequence[str] = (),
) -> np.ndarray:
    """Each time in `unit` ("us" or "ns") since 1970, or ABSENT, or UNREADABLE."""
    array = to_scalars(cells)
    array = array.cast(pa.timestamp("s")) if pa.types.is_date(array.type) else array
    if pa.types.is_timestamp(array.type):
        return _from_epoch(array.cast(pa.int64()), unit, array.type.unit)
    if markers:
        array = pc.if_else(pc.is_in(to_text(array), pa.array(markers)), None, array)
    if time_format == SERIAL:
        return _from_epoch(pa.array(_from_serial(to_floats(array))), unit, "us")
    if time_format is not None and time_format not in NANOSECONDS:
        coded = without_missing(to_text(array)).dictionary_encode(null_encoding="encode")
        ticks = [_formatted(text, time_format, unit) for text in coded.dictionary.to_pylist()]
        return np.array(ticks, np.int64)[coded.indices.to_numpy()]
    if is_number(array.type):
        return _from_epoch(array, unit, time_format)
    text = to_text(array)
    for kind in (pa.timestamp(unit), pa.timestamp(unit, "UTC")):
        if (quick := cast(text, kind)) is not None:
            return _from_epoch(quick.cast(pa.int64()), unit, unit)
    if pc.all(pc.ascii_is_decimal(text)).as_py() and (quick := cast(text, pa.int64())) is not None:
        return _from_epoch(quick, unit, time_format)
    coded = text.dictionary_encode(null_encoding="encode")
    words = without_missing(coded.dictionary)
    return _spelled(words, unit, date_order, time_format)[coded.indices.to_numpy()]


def times_of_day(text: pa.Array, unit: str = "us") -> np.ndarray:
    """Each time of day in `unit` since midnight UTC, or ABSENT, or UNREADABLE."""
    coded = text.dictionary_encode(null_encoding="encode")
    parts = pc.extract_regex(coded.dictionary, _CLOCK)
    fields = dict(zip((field.name for field in parts.type), parts.flatten(), strict=True))
    fields["fraction"] = pc.utf8_slice_codeunits(pc.utf8_rpad(fields["fraction"], 9, "0"), 0, 9)
    hour, minute, second, fraction, hours, minutes = (
        pc.utf8_lpad(fields[name].fill_null(""), 1, "0").cast(pa.int64()).to_numpy()
        for name in ("hour", "minute", "second", "fraction", "hours", "minutes")
    )
    morning, evening = (to_mask(pc.equal(pc.ascii_lower(fields["half"]), half)) for half in ("am", "pm"))
    valid = to_mask(parts.is_valid()) & (hour < np.where(morning | evening, 13, 24)) & (minute < 60) & (second < 61)
    valid &= (hours < 24) & (minutes < 60)
    hour = np.where(morning | evening, hour % 12 + 12 * evening, hour)
    ahead = (hours * 60 + minutes) * np.where(to_mask(pc.equal(fields["sign"], "-")), -1, 1)
    ticks = (((hour * 60 + minute - ahead) * 60 + second) * 10**9 + fraction) // NANOSECONDS[unit]
    ticks = np.where(valid, ticks, np.where(to_mask(coded.dictionary.is_valid()), UNREADABLE, ABSENT))
    return ticks[coded.indices.to_numpy()]


def date_orders(text: pa.Array) -> set[DateOrder] | None:
    """The orders of day and month that fit the most of `text`; None if it holds no dates like 01/02/2024."""
    head = text.drop_null()[:100].to_pylist()
    if 2 * sum(bool(_NUMERIC_DATE.match(value.strip())) for value in head) <= len(head):
        return None
    found = pc.extract_regex(text.unique(), r"^\s*(?P<date>\d\d?[-/.]\d\d?[-/.]\d+)").flatten()[0]
    dates = found.unique().drop_null().to_pylist()
    orders: tuple[DateOrder, ...] = ("dmy", "mdy")
    fits = {order: sum(_day(date, order) > UNREADABLE for date in dates) for order in orders}
    # 24/01/31 may as well start with its year, so short years never prove that the day comes first.
    if all(re.search(r"/\d\d$", date) for date in dates):
        fits["dmy"] = min(fits["dmy"], fits["mdy"])
    return {order for order in orders if fits[order] == max(fits.values())}


def _spelled(text: pa.Array, unit: str, date_order: DateOrder | None, epoch_unit: str | None) -> np.ndarray:
    """Distinct dates are few, so Python reads those; Arrow reads the times of day."""
    date, clock = _dates_and_clocks(text)
    coded = pc.if_else(pc.match_substring_regex(date, NUMBER), None, date)
    coded = coded.dictionary_encode(null_encoding="encode")
    days = np.array([_day(value, date_order) for value in coded.dictionary.to_pylist()], np.int64)
    days, within = days[coded.indices.to_numpy()], times_of_day(clock.fill_null("0"), unit)
    valid = (days >= _REACH[unit][0] // 86400 + 1) & (days < _REACH[unit][1] // 86400 + (unit == "us"))
    ticks = np.where(valid & (within > UNREADABLE), days * (86400 * 10**9 // NANOSECONDS[unit]) + within, UNREADABLE)
    if (rows := np.flatnonzero(days == ABSENT)).size:
        rest = text.take(rows)
        for pattern, kind in ((NUMBER, pa.float64()), (r"^-?\d{1,18}$|^[1-8]\d{18}$", "i8")):
            numbers = pc.match_substring_regex(rest, pattern)
            ticks[rows[to_mask(numbers)]] = _from_epoch(rest.filter(numbers).cast(kind), unit, epoch_unit)
    return np.where(to_mask(text.is_valid()), ticks, ABSENT)


def _dates_and_clocks(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    halves = pc.split_pattern(text, " ", max_splits=1)
    if pc.all(pc.match_substring_regex(text, r"^[-/.\d]+ \d\d?[:.]")).as_py() and not text.null_count:
        return pc.list_element(halves, 0), pc.list_element(halves, 1)
    text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d)[T ](\d\d)($|Z|[-+])", r"\1T\2:00\3")
    date, clock = pc.extract_regex(text, _DATE_THEN_CLOCK).flatten()
    return pc.coalesce(date, text), clock


@lru_cache(1 << 14)
def _day(text: str | None, order: DateOrder | None) -> int:
    """Days since 1970. With no order, a date that could be read in two ways is unreadable."""
    if text is None:
        return ABSENT
    if not (6 <= len(text) <= 32 and any(map(str.isdigit, text))):
        return UNREADABLE
    words = re.sub(r"[-/., ]+", " ", _WEEKDAY.sub("", text)).strip()
    spellings = _SPELLINGS
    if _NUMERIC_DATE.fullmatch(text):
        year = "%Y" if len(words.split()[-1]) == 4 else "%y"
        both = {"dmy": f"%d %m {year}", "mdy": f"%m %d {year}"}
        spellings = (both[order],) if order else tuple(both.values()) if year == "%Y" else ()
    days = set()
    for spelling in spellings:
        with suppress(ValueError):
            days.add((datetime.strptime(words, spelling).replace(tzinfo=UTC) - _EPOCH).days)
    return days.pop() if len(days) == 1 else UNREADABLE


def _formatted(text: str | None, time_format: str, unit: str) -> int:
    if text is None:
        return ABSENT
    try:
        time = datetime.strptime(text, time_format)
    except (ValueError, re.error):
        return UNREADABLE
    since = (time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH
    inside = _REACH[unit][0] <= since.total_seconds() <= _REACH[unit][1]
    return since // timedelta(microseconds=1) * 1000 // NANOSECONDS[unit] if inside else UNREADABLE


def _from_serial(days: np.ndarray) -> np.ndarray:
    """Microseconds since 1970: the whole second or millisecond, where the digits of the days allow that."""
    with np.errstate(all="ignore"):
        exact = (days - 25569) * 86400e6
        slack = 43200e6 / 10.0 ** sum(np.round(days, digits) != days for digits in range(10))
        times = np.rint(exact)
        for step in (1e3, 1e6):
            near = np.rint(exact / step) * step
            times = np.where(np.abs(near - exact) <= slack, near, times)
    return times


def _from_epoch(numbers: pa.Array, unit: str, given: str | None) -> np.ndarray:
    """Where no unit is given, its size tells a number's: 1e11 is the year 5138 in seconds, 1973 in milliseconds."""
    whole = pa.types.is_integer(numbers.type)
    if whole and given and len(numbers) and not numbers.null_count and NANOSECONDS[given] >= NANOSECONDS[unit]:
        counts, (first, last) = numbers.to_numpy(), (end * 10**9 // NANOSECONDS[given] for end in _REACH[unit])
        if first < int(counts.min()) and int(counts.max()) <= last:  # the usual case, in a tenth of the time
            return counts.astype(np.int64, copy=False) * (NANOSECONDS[given] // NANOSECONDS[unit])
    size = numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    step = NANOSECONDS[given] if given else 1000 ** (3 - np.searchsorted([1e11, 1e14, 1e17], abs(size), "right"))
    with np.errstate(all="ignore"):
        seconds = size * (step / 1e9)
        valid = (seconds >= _REACH[unit][0]) & (seconds <= _REACH[unit][1]) & (abs(size) < 2**63)
        units = numbers.fill_null(0).to_numpy().astype(np.int64) if whole else np.floor(size).astype(np.int64)
        per = NANOSECONDS[unit]
        ticks = units * np.maximum(step // per, 1) // np.maximum(per // step, 1)
        if not whole:
            ticks += np.rint((size - units) * (step // 1000)).astype(np.int64) * (1000 // per)
    return np.where(valid, ticks, np.where(np.isnan(size), ABSENT, UNREADABLE))


def to_iso(microseconds: int) -> str:
    """ISO 8601 in UTC, with a fraction of a second only where there is one."""
    return f"{np.datetime_as_string(np.datetime64(microseconds, 'us'), 'us' if microseconds % 10**6 else 's')}Z"
