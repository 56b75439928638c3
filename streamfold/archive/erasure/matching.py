"""Which tuples of a section or a batch some erasures remove."""

from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfold.archive.erasure.record import OWN, Erasure
from streamfold.archive.format.files import FileStore
from streamfold.archive.format.store import Store
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.query.conditions import comparable_type
from streamfold.archive.read.arrow import ADDED, free_name
from streamfold.tuples.batch import Batch
from streamfold.tuples.profile import Profile


def erasures_in(store: Store) -> list[Erasure]:
    """Those that have been applied to all that it holds."""
    return list(map(Erasure.from_bytes, store.root.erasures)) if isinstance(store, FileStore) else []


def schema_of(sections: Sequence[StoredSection]) -> pa.Schema:
    """The columns that a condition can name."""
    profile = reduce(Profile.merged, (stored.summary.profile for stored in sections))
    timed = any(stored.entry.extent.times for stored in sections)
    added = [(free_name(name, profile.by_name), kind) for name, kind in ADDED.items() if timed or name != "time"]
    return pa.schema(
        [*(pa.field(c.name, comparable_type(c.arrow_type), metadata=OWN) for c in profile.scalars), *added]
    )


def everywhere(erasures: Sequence[Erasure], partition: int) -> list[Erasure]:
    """The same erasures, reaching to the end of the partition."""
    return [replace(erasure, until={partition: 2**62}) for erasure in erasures]


def reaching(erasures: Sequence[Erasure], partition: int, offset: int) -> list[Erasure]:
    return [erasure for erasure in erasures if offset < erasure.until.get(partition, 0)]


def gone_from(stored: StoredSection, erasures: Sequence[Erasure]) -> np.ndarray:
    """Only the columns that they test are read."""
    erasures = reaching(erasures, stored.partition, stored.entry.extent.first.offset)
    if not erasures:
        return np.zeros(stored.entry.tuples, bool)
    profile, (offsets, rows) = stored.summary.profile, stored.read_positions()
    names = {test.column for erasure in erasures for test in erasure.tests} & profile.by_name.keys()
    cells = stored.read_columns(list(names))
    return _gone(erasures, profile, stored.partition, offsets, rows, stored.read_times, cells.__getitem__)


def screened(batch: Batch, erasures: Sequence[Erasure]) -> Batch:
    """The batch without the tuples that were erased."""
    if not len(batch) or not (erasures := reaching(erasures, batch.partition, int(batch.offsets[0]))):
        return batch
    places = batch.partition, batch.offsets, batch.rows
    return batch.only(~_gone(erasures, batch.profile, *places, lambda: batch.times, batch.table.column))


def unlisted(profile: Profile, erasures: Sequence[Erasure]) -> Profile:
    """The profile without erased keys among the values that its categories declare."""
    by_key, columns = [erasure for erasure in erasures if len(erasure.tests) == 1], []
    for column in profile.columns:
        if levels := column.levels:
            left = (value for value in levels.values if not any(each.names(column.name, value) for each in by_key))
            column = replace(column, levels=replace(levels, values=tuple(left)))
        columns.append(column)
    return profile if tuple(columns) == profile.columns else replace(profile, columns=tuple(columns))


def _gone(
    erasures: Sequence[Erasure],
    profile: Profile,
    partition: int,
    offsets: np.ndarray,
    rows: np.ndarray,
    times: Callable[[], np.ndarray | None],
    own: Callable[[str], pa.Array | pa.ChunkedArray],
) -> np.ndarray:
    scalars = {column.name for column in profile.scalars}

    @cache
    def column_of(name: str) -> pa.Array:
        cells = own(name) if name in scalars else pa.nulls(len(offsets))
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells

    @cache
    def added(name: str) -> pa.Array:
        places = {"partition": np.full(len(offsets), partition), "offset": offsets, "row": rows}
        values = times() if name == "time" else places[name]
        return pa.nulls(len(offsets)) if values is None else pa.array(values).cast(ADDED[name])

    return np.logical_or.reduce(
        [each.matches(column_of, added) & (offsets < each.until[partition]) for each in erasures]
    )
