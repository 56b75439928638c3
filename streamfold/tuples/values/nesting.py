"""Objects as columns: nested fields get dotted names, but a map, whose keys are data, is kept whole."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any

from streamfold.tuples.limits import MAX_FIELDS, MAX_NESTING
from streamfold.tuples.profile import OTHER, Profile
from streamfold.tuples.records import Hints, Records
from streamfold.tuples.values.raw import Objects
from streamfold.tuples.values.vectors import Faults, beside_sparse, is_sparse_form

TOO_DEEP = f"it is nested more than {MAX_NESTING} deep"

#: Keys are data if there are this many times as many as one object has, and also more than one of the counts below:
_SPREAD = 2.5
#: new keys that do not repeat; or all keys, where objects keep bringing mostly such ones; or all keys in any case.
_NEW_KEYS, _CHANGING_KEYS, _MOST_KEYS = 24, 128, 512
_REPEATS = 3

Object = dict[Any, Any]


class Fields:
    """The fields that a stream's objects have had so far, starting with those of its profile."""

    def __init__(self, profile: Profile | None = None) -> None:
        columns = profile.columns if profile else ()
        self._known: dict[str, None] = {}
        #: The number of known fields directly inside each object. The outermost one is "".
        self._inside: Counter[str] = Counter()
        self._maps = {column.name for column in columns if column.map}
        self._empty: list[str] = []
        for column in columns:
            self._add(column.name)

    @property
    def known(self) -> tuple[str, ...]:
        """Their dotted names, and those of the objects that they are in."""
        return tuple(self._known)

    @property
    def maps(self) -> frozenset[str]:
        return frozenset(self._maps)

    def records(self, objects: Sequence[Object], faults: Faults) -> Records:
        flat: dict[str, Objects] = {}
        self._spread("", objects, 0, flat, faults)
        return self._records(flat, len(objects), faults)

    def of_columns(self, columns: dict[str, Objects], length: int) -> Records:
        """Of objects that all have these keys."""
        flat: dict[str, Objects] = {}
        faults: Faults = {}
        for name, cells in columns.items():
            self._column(str(name).strip(), cells, 1 + str(name).count("."), flat, faults)
        return self._records(flat, length, faults)

    def are_known(self, keys: Iterable[str]) -> bool:
        return all(key in self._known for key in keys)

    def _records(self, flat: dict[str, Objects], length: int, faults: Faults) -> Records:
        hints = Hints(maps=tuple(name for name in flat if name in self._maps))
        empty, self._empty = tuple(self._empty), []
        return Records(length, dict(flat), faults, hints, empty=empty)

    def _add(self, name: str) -> None:
        while name and name not in self._known:
            self._known[name] = None
            name = name.rpartition(".")[0]
            self._inside[name] += 1

    def _spread(
        self, name: str, objects: Sequence[Object], depth: int, flat: dict[str, Objects], faults: Faults
    ) -> set[Any]:
        """Add a column to `flat` for each field. The result is the keys that got none."""
        counts = Counter(chain.from_iterable(objects))
        names = {key: f"{name}.{str(key).strip()}" if depth else str(key).strip() for key in counts}
        new = {key: count for key, count in counts.items() if names[key] not in self._known}
        loose = self._loose(name, new, objects, depth) if new else set()
        keys = [key for key in counts if key not in loose]
        if len(keys) > 1 and all(counts[key] == len(objects) for key in keys):
            columns = zip(*map(itemgetter(*keys), objects), strict=True)
        else:
            columns = ([each.get(key) for each in objects] for key in keys)
        for key, cells in zip(keys, columns, strict=True):
            self._column(names[key], cells, depth + 1, flat, faults)
        if loose and not depth:
            self._maps.add(OTHER)
            rests = [{key: value for key, value in each.items() if key in loose} or None for each in objects]
            self._keep(OTHER, rests, {dict}, depth, flat, faults)
        return loose

    def _loose(self, name: str, new: dict[Any, int], objects: Sequence[Object], depth: int) -> set[Any]:
        """Those of the new keys that are data rather than names of fields."""
        if depth and name in self._maps:
            return set(new)
        rare = {key for key, count in new.items() if count < _REPEATS}
        total, largest = self._inside[name] + len(new), max(map(len, objects))
        is_map = total > max(_MOST_KEYS, _SPREAD * largest)
        if not is_map and total > max(_NEW_KEYS, _SPREAD * largest):
            bringing = sum(len(each) for each in objects if not rare.isdisjoint(each))
            changing = total > _CHANGING_KEYS and 2 * len(rare) > bringing
            is_map = changing or len(rare) > max(_NEW_KEYS, _SPREAD * largest, len(new) / 2)
        loose = set() if not is_map else set(new) if depth else rare
        return set(new) if len(self._known) + len(new) - len(loose) > MAX_FIELDS else loose

    def _column(self, name: str, cells: Objects, depth: int, flat: dict[str, Objects], faults: Faults) -> None:
        kinds = {float} if _are_numbers(cells) else set(map(type, cells))
        if kinds == {dict} and depth < MAX_NESTING and name not in self._maps and self._are_alike(name, cells):
            for key in cells[0]:
                self._column(f"{name}.{key}", list(map(itemgetter(key), cells)), depth + 1, flat, faults)
            return
        if dict in kinds and depth < MAX_NESTING:
            nested = [type(value) is dict and not is_sparse_form(value) for value in cells]
            objects = [value if inner else beside_sparse(value) for value, inner in zip(cells, nested, strict=True)]
            if loose := self._spread(name, objects, depth, flat, faults):
                self._maps.add(name)
            cells = [
                None if inner and loose.isdisjoint(value) and value else value
                for value, inner in zip(cells, nested, strict=True)
            ]
            kinds = set(map(type, cells))
        self._keep(name, cells, kinds, depth, flat, faults)

    def _are_alike(self, name: str, objects: Sequence[Object]) -> bool:
        """Whether all have the same keys, each a known field. It is the usual case, and needs no counting."""
        keys = objects[0].keys()
        known = bool(keys) and "indices" not in keys and self.are_known(f"{name}.{key}" for key in keys)
        return known and all(map(keys.__eq__, map(dict.keys, objects)))

    def _keep(
        self, name: str, cells: Objects, kinds: set[type], depth: int, flat: dict[str, Any], faults: Faults
    ) -> None:
        if dict in kinds or (list in kinds and not _are_numbers(map(sum, cells))):
            faults |= {row: TOO_DEEP for row, value in enumerate(cells) if is_too_deep(value, depth)}
        if name in flat:
            pairs = list(zip(flat[name], cells, strict=True))
            twice = (row for row, pair in enumerate(pairs) if None not in pair)
            faults |= dict.fromkeys(twice, f"it has the field {name[:40]!r} twice")
            flat[name] = [one if other is None else other for one, other in pairs]
        elif kinds != {type(None)}:
            flat[name] = cells
            self._add(name)
        else:
            self._empty.append(name)


def hold_maps(values: Sequence[Any]) -> bool:
    """Whether the objects among `values`, or some inside them, have far more keys between them than one has."""
    objects = [value for value in values if type(value) is dict]
    keys = set().union(*objects)
    if len(keys) > max(_MOST_KEYS, _SPREAD * max(map(len, objects), default=0)):
        return True
    nested = {key for each in objects for key, value in each.items() if type(value) is dict}
    return any(hold_maps([each.get(key) for each in objects]) for key in nested)


def _are_numbers(values: Iterable[Any]) -> bool:
    """Adding them up is the quickest way to tell."""
    try:
        sum(values)
    except (TypeError, ArithmeticError):
        return False
    return True


def is_too_deep(value: Any, depth: int) -> bool:
    level = [] if type(value) is list and _are_numbers(value) else [value]
    while level := [item for item in level if type(item) in (list, dict)]:
        if (depth := depth + 1) > MAX_NESTING:
            return True
        level = [item for group in level for item in (group.values() if type(group) is dict else group)]
    return False
