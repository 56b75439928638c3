"""What a column is, judged from its name and its first values. No rule depends on a column's units."""

import re
from collections.abc import Container
from functools import lru_cache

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
_IDS |= {f"{thing}id" for thing in ("user", "customer", "device", "session", "order", "product", "item", "account")}
#: A name is an id's too where another word comes before one of these, as in `order_no`.
_NUMBERED = {"no", "nr", "nbr", "key"}
_LABELS = {"label", "labels", "class", "target", "index", "key"}
_CODES = {"port", "sport", "dport", "srcport", "dstport", "dsport", "proto", "protocol", "code", "status", "type"}
_CODES |= {"kind", "category", "flags", "zip", "zipcode", "postcode", "asn", "vlan", "tos", "mode", "state"}
_CODES |= {"plz", "postal", "fips"}
_VERSIONS = {"version", "ver", "firmware", "revision"}
_COUNTERS = {"counter", "total", "uptime", "cumulative", "odometer", "time", "step", "row", "offset", "no", "number"}
_POSITION = ("partition", "offset", "row")
_TIMES = {"time", "timestamp", "ts", "date", "datetime", "epoch", "at", "t", "when", "created", "unixtime"}
_LATITUDES, _LONGITUDES = {"lat", "latitude"}, {"lon", "lng", "long", "longitude"}

_ADDRESS = (
    r"(?i)^(\d{1,3}(\.\d{1,3}){3}([:/]\d+)?|[\da-f]*:[\da-f]*:[\da-f:.]*|([\da-f]{2}-){5}[\da-f]{2}"
    r"|[\da-f]{8}(-?[\da-f]{4}){3}-?[\da-f]{12}|\S+@\S+\.\S+|[a-z]+://.*)$"
)
_IPV4 = r"^((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)$"
_DATE_OR_JSON = r"^\d{4}-\d\d-\d\d|^\d\d?:\d\d|^[\[{]"


@lru_cache(1 << 13)
def words(name: str) -> tuple[str, ...]:
    """The words of a name in snake, camel or any other case."""
    return tuple(map(str.lower, re.findall(r"[A-Z]{2,}(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+", name) or [""]))


def is_named_as_time(name: str) -> bool:
    return bool(_TIMES & set(words(name)))


def is_named_as_version(name: str) -> bool:
    """Its 1.10 is not 1.1."""
    return words(name)[-1] in {"code", *_VERSIONS}


def is_named_as_place(name: str) -> bool:
    return bool(set(words(name)) & (_LATITUDES | _LONGITUDES))


def are_recent_times(values: np.ndarray) -> bool:
    """Whether most fall from 2001 to 2050 as times since 1970. Only then is a number taken for a time unasked."""
    times = to_ticks(pa.array(values[:2000]))
    return len(times) > 0 and bool(np.mean((times >= 1e15) & (times < 2.525e15)) > 0.9)


def are_addresses(array: pa.Array) -> bool:
    """Whether most are like 192.168.100.101, which could also be read as billions."""
    head = array.drop_null()[:200] if array.type == pa.string() else ()
    return len(head) > 0 and pc.mean(pc.match_substring_regex(head, _IPV4)).as_py() > 0.5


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
    last = words(name)[-1]
    if is_named_as_id(name) and (whole or last in ("timestamp", "date", "datetime", "id", "label")):
        return "kept"
    if is_named_as_time(name) and are_recent_times(values):
        return "kept"
    if len(values) and (is_named_as_version(name) or (whole and last in _CODES)):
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


def positions(names: list[str]) -> list[tuple[str, str]]:
    """Pairs of a latitude and a longitude: names that differ only in that word."""
    found: dict[tuple[str, ...], dict[bool, str]] = {}
    for name in names:
        parts = words(name)
        if is_named_as_place(name):
            rest = tuple(word for word in parts if word not in _LATITUDES | _LONGITUDES)
            found.setdefault(rest, {}).setdefault(bool(set(parts) & _LATITUDES), name)
    return [(pair[True], pair[False]) for pair in found.values() if len(pair) == 2]


def is_named_as_id(name: str) -> bool:
    parts = words(name)
    numbered = bool(parts[:-1]) and parts[-1] in _NUMBERED
    return (
        numbered
        or parts[-1] in _IDS
        or parts[0] == "id"
        or parts[-1] in ("label", "labels")
        or "".join(parts) in _LABELS
    )


def _has_few_values(array: pa.Array) -> bool:
    """The values must repeat. Servers' ports are few in this sense, with their long tail; clients' ports are not."""
    counts = np.sort(pc.value_counts(array).field("counts").to_numpy())[::-1]
    repeating = 0 < len(counts) <= min(max(len(array) / 2, 12), MAX_CATEGORIES)
    return bool(repeating and counts[:FEW].sum() >= 0.8 * len(array))
