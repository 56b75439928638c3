"""The first things that any reader needs of a store: its partitions' lists, and its sections' summaries."""

from collections.abc import Sequence
from functools import reduce

from streamfold.archive.format.journal import partitions
from streamfold.archive.format.store import Store, map_requests
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.format.summary import Summary
from streamfold.archive.write.writer import Writer
from streamfold.errors import DamageError
from streamfold.tuples.profile import Profile


def readable(store: Store, faults: list[str] | None) -> list[Writer]:
    """Each partition. Given `faults`, a damaged one is left out and noted there, as is any doubt about the store."""

    def load(partition: int) -> Writer | None:
        try:
            return Writer(store, partition)
        except DamageError as error:
            if faults is None:
                raise
            faults.append(str(error))

    if faults is not None and store.doubt:
        faults.append(store.doubt)
    return list(filter(None, map_requests(store.remote, load, list(partitions(store)))))


def summaries_of(sections: Sequence[StoredSection]) -> list[Summary]:
    """A section that cannot describe itself fails when its tuples are wanted, and spoils no other."""

    def read(stored: StoredSection) -> Summary | None:
        try:
            return stored.summary
        except DamageError:
            return None

    return list(filter(None, map_requests(bool(sections) and sections[0].store.remote, read, sections)))


def profiles_of(sections: Sequence[StoredSection]) -> list[Profile]:
    """The distinct ones, in order. Each takes the summary of just one section that has it."""
    alike: dict[int, list[StoredSection]] = {}
    for stored in sections:
        alike.setdefault(stored.entry.extent.profile, []).append(stored)
    summaries_of([first for first, *_ in alike.values()])  # side by side; each is then at hand
    found = (next(filter(None, (summaries_of([stored]) for stored in group)), []) for group in alike.values())
    return [summary.profile for summaries in found for summary in summaries]


def in_latest_roles(sections: list[StoredSection]) -> list[StoredSection]:
    """Where the roles of columns have been changed, all sections are read in the latest ones."""
    if len({stored.entry.extent.profile for stored in sections}) < 2:
        return sections
    profiles = profiles_of(sections)
    if len({profile.revision for profile in profiles}) < 2:
        return sections
    latest = reduce(Profile.merged, profiles)
    return [stored.under(latest) for stored in sections]
