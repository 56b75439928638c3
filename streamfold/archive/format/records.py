"""A section's three records, as format 2 has them: its summary, its factors and its table of exact columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from streamfold.archive.format import columns
from streamfold.archive.format.manifest import Entry
from streamfold.archive.format.store import Store
from streamfold.archive.format.summary import Summary
from streamfold.factors.columns.decoding import StoredTable, head_size
from streamfold.factors.section.approximated import Approximated, Contents
from streamfold.factors.section.codec import decode, encode
from streamfold.factors.section.leaves import Leaves
from streamfold.factors.section.outline import Outline
from streamfold.factors.section.packing import Packed, narrow
from streamfold.factors.section.share import Share
from streamfold.tuples.batch import columns_of

#: So many bytes hold the head of all but very wide tables.
_HEAD_BYTES = 2048
_FEW_TO_DESCRIBE = 256


class SectionRecords(Protocol):
    """What `StoredSection` needs of any format."""

    @cached_property
    def summary(self) -> Summary: ...

    def columns(self, names: Sequence[str], coded: bool = False) -> columns.Stored:
        """Those of the stored `names` that the section has. If `coded`, text may come as dictionaries."""
        ...

    def approximated(self) -> tuple[Share, Approximated | None]: ...

    def leaves(self) -> Leaves | None: ...


class _Factors(Packed, frozen=True):
    #: The approximated numbers and vectors, each with its approximated elements; None for all.
    elements: dict[str, np.ndarray | None]
    contents: Contents | None
    #: Their labels are a column of the table, where they help to predict the others.
    leaves: Leaves | None


def is_brief(outline: Outline) -> bool:
    """Whether the reader works out the summary from the columns, since storing it would double their bytes."""
    return outline.provisional and outline.tuples < _FEW_TO_DESCRIBE


def factor_bytes(share: Share, approximated: Approximated | None, leaves: Leaves | None) -> bytes:
    elements = {name: None if own is None else narrow(own) for name, own in share.elements.items()}
    contents = approximated.contents if approximated else None
    return encode(_Factors(elements, contents, replace(leaves, labels=leaves.labels[:0]) if leaves else None))


@dataclass(frozen=True, eq=False)
class CurrentRecords:
    store: Store
    entry: Entry

    @cached_property
    def summary(self) -> Summary:
        stored = self._stored_summary
        if not is_brief(self.entry.extent.outline):
            return stored
        scalars = stored.profile.scalars
        table = pa.table({name[1:]: array for name, array in self.columns(columns.stored_names(scalars)).items()})
        return stored.describing(scalars, table)

    def columns(self, names: Sequence[str], coded: bool = False) -> columns.Stored:
        table, held = self._table
        wanted = [name for name in names if name in held]
        return columns_of(table.read(partial(self.entry.columns.read_ranges, self.store), wanted, coded))

    def approximated(self) -> tuple[Share, Approximated | None]:
        factors = self._factors()
        share = Share(self.summary.profile, factors.elements)
        return share, Approximated(share.profile, factors.contents) if factors.contents else None

    def leaves(self) -> Leaves | None:
        if (leaves := self._factors().leaves) is None:
            return None
        labels = self.columns([columns.LEAF]).get(columns.LEAF)
        return replace(leaves, labels=np.zeros(self.entry.tuples, np.uint8) if labels is None else labels.to_numpy())

    @cached_property
    def _stored_summary(self) -> Summary:
        return Summary.from_bytes(self.entry.summary.read(self.store))

    def _factors(self) -> _Factors:
        return decode(self.entry.factors.read(self.store), _Factors)

    @cached_property
    def _table(self) -> tuple[StoredTable, set[str]]:
        blob = self.entry.columns
        [head] = blob.read_ranges(self.store, [(0, min(_HEAD_BYTES, blob.size))])
        if (size := min(head_size(head), blob.size)) > len(head):
            [head] = blob.read_ranges(self.store, [(0, size)])
        table = StoredTable(head, columns.known_names(self._stored_summary.profile))
        return table, set(table.names)
