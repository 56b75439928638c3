"""What a column is, judged from its name and its first values. No rule depends on a column's units."""

import re
from collections.abc import Container

import numpy as np
import pyarrow as pa

from streamfold.tuples.limits import MAX_CATEGORIES
from streamfold.tuples.profile import Role
from streamfold.tuples.values.raw import is_whole, pc
from streamfold.tuples.values.times import to_ticks

#: A category has this many values at most, not counting a tail of rare ones.
FEW = 256

_IDS = {"id", "ids", "uid", "uuid", "guid", "pid", "tid", "serial", "idx", "seq", "seqno", "sequence", "rowid", "qid"}
_IDS |= {"ip", "addr", "address", "mac", "saddr", "daddr", "srcip", "dstip", "srcaddr", "dstaddr", "imei", "imsi"}
_IDS |= {"phone", "hash", "mmsi", "timestamp", "date", "datetime", "sku", "ean", "upc", "gtin", "isbn", "barcode"}
_IDS |= {"ssn", "msisdn", "iccid"}
#: Whole numbers are ids too where another word comes before one of these, as in `order_no`.
_NUMBERED = {"no", "nr", "nbr", "number", "key"}
#: Words that end in "id" and name none.
_NOT_IDS = re.compile(r"^(b|m)id$|(acid|valid|grid|humid|liquid|fluid|solid|lipid|paid|rapid|hybrid|oid)$")
_CALENDAR = {"year", "yr", "month", "day", "weekday", "dow", "week", "quarter", "hour"}
_LABELS = {"label", "labels", "class", "target", "index", "key"}
_CODES = {"port", "sport", "dport", "srcport", "dstport", "dsport", "proto", "protocol", "code", "status", "type"}
_CODES |= {"kind", "category", "flags", "zip", "zipcode", "postcode", "asn", "vlan", "tos", "mode", "state"}
_CODES |= {"plz", "postal", "fips"}
_VERSIONS = {"version", "ver", "firmware", "revision"}
_COUNTERS = {"counter", "total", "uptime", "cumulative", "odometer", "time", "step", "row", "offset", "no", "number"}
_POSITION = ("partition", "offset", "row")
_SIZES = {"bytes", "octets", "packets", "pkts"}
_TIMES = {"time", "timestamp", "ts", "date", "datetime", "epoch", "at", "t", "when", "created", "unixtime"}
_LATITUDES, _LONGITUDES = {"lat", "latitude"}, {"lon", "lng", "long", "longitude"}

#: Whole numbers that are codes wherever they make up most of a column: ports, IP protocols, HTTP statuses.
_KNOWN_CODES = (
    ({21, 22, 23, 25, 53, 80, 110, 123, 143, 443, 445, 993, 3306, 3389, 5432, 8080, 8443}, 443, 0.4),
    ({1, 2, 6, 17, 41, 47, 50, 58, 132}, 17, 0.98),
    ({200, 201, 204, 206, 301, 302, 304, 400, 401, 403, 404, 429, 500, 502, 503, 504}, 404, 0.95),
)
_ADDRESS = (
    r"(?i)^(\d{1,3}(\.\d{1,3}){3}([:/]\d+)?|[\da-f]*:[\da-f]*:[\da-f:.]*|([\da-f]{2}-){5}[\da-f]{2}"
    r"|[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}|\S+@\S+\.\S+|[a-z]+://.*)$"
)
_DATE_OR_JSON = r"^\d{4}-\d\d-\d\d|^\d\d?:\d\d|^[\[{]"


def words(name: str) -> list[str]:
    """The words of a name in snake, camel or any other case."""
    return [word.lower() for word in re.findall(r"[A-Z]{2,}(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+", name)] or [""]


def is_named_as_time(name: str) -> bool:
    return bool(_TIMES & set(words(name)))


def is_named_as_code(name: str) -> bool:
    return is_named_as_id(name) or words(name)[-1] in _CODES | _VERSIONS


def is_named_as_version(name: str) -> bool:
    return words(name)[-1] in _VERSIONS


def is_named_as_calendar(name: str) -> bool:
    """A year that comes back as the next one is wrong, however small the error."""
    parts = words(name)
    return parts[-1] in _CALENDAR and "per" not in parts


def are_addresses(text: pa.Array) -> bool:
    """Whether most are IP addresses."""
    found = pc.match_substring_regex(text[:200], r"(?i)^(\d{1,3}(\.\d{1,3}){3}|[\da-f:]*:[\da-f]*:[\da-f]*:[\da-f]*)$")
    return (pc.mean(found).as_py() or 0) > 0.5


def are_client_ports(name: str, values: np.ndarray) -> bool:
    """Whether the values fill the range from which systems pick ports. It takes addresses beside them to be sure."""
    inside = len(values) > 0 and is_whole(values) and values.min() >= 0 and values.max() < 2**16
    return bool(inside and np.mean(values >= 2**15) > 0.2 and not _SIZES & set(words(name)))


def are_recent_times(values: np.ndarray) -> bool:
    """Whether most fall from 2001 to 2050 as times since 1970. Only then is a number taken for a time unasked."""
    times = to_ticks(pa.array(values[:2000]))
    return len(times) > 0 and bool(np.mean((times >= 1e15) & (times < 2.525e15)) > 0.9)


def are_times_near(values: np.ndarray, times: np.ndarray) -> bool:
    """Whether the values, as times since 1970, lie within a day of the tuples' own, as the end of a flow does."""
    if not len(times) or not len(values) or values[0] < 1e9:
        return False
    return bool(abs(np.median(to_ticks(pa.array(values[: len(times)]))) - np.median(times)) < 86_400e6)


def text_role(name: str, text: pa.Array) -> Role:
    """A category if it has few values and they repeat; kept if it is an id, an address, a label or free text."""
    text = text.drop_null()
    distinct = text.unique()
    if is_named_as_id(name) or not _has_few_values(text):
        return "kept"
    addresses = pc.mean(pc.match_substring_regex(distinct, f"{_ADDRESS}|{_DATE_OR_JSON}")).as_py() > 0.5
    return "kept" if addresses or pc.mean(pc.binary_length(distinct)).as_py() > 60 else "category"


def number_role(name: str, values: np.ndarray) -> Role:
    """`values` are finite, in their order of arrival."""
    whole = is_whole(values)
    *before, last = words(name)
    if is_named_as_id(name) and (whole or last in ("timestamp", "date", "datetime", "id", "label")):
        return "kept"
    if whole and ((before and last in _NUMBERED) or (last.endswith("id") and not _NOT_IDS.search(last))):
        return "kept"
    if is_named_as_time(name) and are_recent_times(values):
        return "kept"
    if len(values) and (last in {"code", *_VERSIONS} or (whole and (last in _CODES or _are_known_codes(values)))):
        return "category" if _has_few_values(pa.array(values)) else "kept"
    return "number"


def is_source_position(name: str, names: Container[str]) -> bool:
    """Whether the column is one of the three that an archive's table adds, so that an export reads back the same."""
    return name.lstrip("_") in _POSITION and all(part in names for part in _POSITION)


def is_counter(name: str, values: np.ndarray, others: int) -> bool:
    """Whether the column only rises, as row numbers and running totals do. `others` features would be left.

    A table that is merely sorted by a column does not rise at a steady rate, unless that column is uniform. So an
    unnamed counter must be steady, and must leave enough features that the table is still worth clustering.
    """
    before, after = values[:-1], values[1:]
    if len(values) < 8 or not others or (after < before).any() or np.mean(after > before) < 0.5:
        return False
    if _COUNTERS & set(words(name)) or (values[0] in (0, 1) and (after == before + 1).all()):
        return True
    with np.errstate(all="ignore"):
        ramp = np.linspace(values[0], values[-1], len(values))
        return others >= 2 and len(values) >= 20 and np.abs(values - ramp).max() < 0.1 * (values[-1] - values[0])


def knee(name: str, values: np.ndarray) -> float | None:
    """For a heavy-tailed column, the size from which errors should be relative; else None.

    Its sizes must span orders of magnitude and fill them. Two distant groups, or one wild value, are not a tail.
    """
    positive, negative = values[values > 0], -values[values < 0]
    crossing = min(len(positive), len(negative)) > 0.05 * len(values)
    # A few values of the other sign are markers, such as -1.
    sizes = np.sort(np.concatenate([positive, negative]) if crossing else max(positive, negative, key=len))
    if set(words(name)) & (_LATITUDES | _LONGITUDES):
        return None
    if len(sizes) < 20:
        # Too few to judge by. The name must do, and smaller values must be expected.
        least = float(sizes[0]) / 100 if len(sizes) else 0
        return (least or 1.0) if _SIZES & set(words(name)) else None
    least, low, median, high, top = (float(sizes[int(q * (len(sizes) - 2))]) for q in (0.01, 0.1, 0.5, 0.9, 0.998))
    if _SIZES & set(words(name)) and top > 10 * least:
        return least
    if crossing:
        # Sizes near zero say nothing where the values cross it.
        return low if top > 5 * high > 40 * median else None
    logs = np.log(sizes)
    first, last = np.log(least), np.log(top)
    filled = np.mean(np.abs(logs - (first + last) / 2) < (last - first) / 6) > 0.02
    # Where most values are alike, a tail is thin, and shows by going on far past its quantile.
    tail = top > 20 * median or (top > 10 * median and sizes[-2] > 40 * median)
    return least if filled and (tail or high > 1000 * low) else None


def center_and_scale(features: np.ndarray) -> tuple[float, float]:
    """The median and a robust deviation. Where most values are equal, it is that of the others."""
    if not len(features):
        return 0.0, 1.0
    with np.errstate(over="ignore"):
        center = float(np.quantile(features, 0.5, method="lower"))
        deviations = np.abs(features - center)
        scale = 1.4826 * np.median(deviations) or (np.median(deviations[deviations > 0]) if deviations.any() else 0)
    return center, float(scale if 0 < scale < np.inf else abs(center) or 1.0)


def positions(names: list[str]) -> list[tuple[str, str]]:
    """Pairs of a latitude and a longitude: names that differ only in that word."""
    found: dict[tuple[str, ...], dict[bool, str]] = {}
    for name in names:
        parts = words(name)
        if set(parts) & (_LATITUDES | _LONGITUDES):
            rest = tuple(word for word in parts if word not in _LATITUDES | _LONGITUDES)
            found.setdefault(rest, {}).setdefault(bool(set(parts) & _LATITUDES), name)
    return [(pair[True], pair[False]) for pair in found.values() if len(pair) == 2]


def is_named_as_id(name: str) -> bool:
    parts = words(name)
    return parts[-1] in _IDS or parts[0] == "id" or parts[-1] in ("label", "labels") or "".join(parts) in _LABELS


def _has_few_values(array: pa.Array) -> bool:
    """The values must repeat. Servers' ports are few in this sense, with their long tail; clients' ports are not."""
    counts = np.sort(pc.value_counts(array).field("counts").to_numpy())[::-1]
    repeating = 0 < len(counts) <= min(max(len(array) / 2, 12), MAX_CATEGORIES)
    return bool(repeating and counts[:FEW].sum() >= 0.8 * len(array))


def _are_known_codes(values: np.ndarray) -> bool:
    return len(values) >= 20 and any(
        np.mean(values == telltale) > 0.002
        and np.mean(np.isin(values, list(codes))) >= share
        and len(codes & set(np.unique(values).tolist())) >= 2
        for codes, telltale, share in _KNOWN_CODES
    )
