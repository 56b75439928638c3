"""What all workers of an application must see alike, as a function of the records of NAME-profile."""

from typing import Any

import msgspec
import xxhash
from msgspec.structs import replace

from streamfold.archive.erasure.record import Erasure
from streamfold.grid.settings import GridSettings
from streamfold.tuples.inference.overrides import given_profile
from streamfold.tuples.profile import Profile
from streamfold.tuples.settings import InputSettings

#: These say only where to find something, so workers may differ in them.
_LOCAL_SETTINGS = ("schema_registry", "schema_registry_auth", "profile", "protobuf_descriptor")


class Shared(msgspec.Struct, frozen=True):
    """The settings that decide what a tuple's features and point are."""

    reading: InputSettings
    grid: GridSettings

    def written(self) -> dict[str, Any]:
        settings = msgspec.to_builtins(self.reading) | msgspec.to_builtins(self.grid)
        return {name: value for name, value in settings.items() if name not in _LOCAL_SETTINGS}

    @property
    def digest(self) -> int:
        """Equal for workers that agree. A profile counts by what its file holds, wherever that is."""
        return xxhash.xxh3_64_intdigest(msgspec.json.encode([self.written(), given_profile(self.reading)]))

    def read(self, written: dict[str, Any]) -> "Shared":
        """The settings of another worker, with this one's local ones."""
        written = written | {name: getattr(self.reading, name) for name in _LOCAL_SETTINGS}
        return Shared(msgspec.convert(written, InputSettings), msgspec.convert(written, GridSettings))


class Proposal(msgspec.Struct, frozen=True, omit_defaults=True):
    #: The name of the run, if this begins one.
    run: str
    #: The source topic, and its sender's `Shared` settings.
    settings: dict[str, Any]
    #: Of a profile that has only grown, just the columns that changed.
    profile: Profile | None = None
    #: The number of versions that its sender knew. If no other has come since, its settings take over.
    replaces: int | None = None
    #: It begins a run although nothing has changed.
    restarts: bool = False
    #: The partitions of NAME-points that those settings spread the groups over.
    grids: int = 1
    #: What is added to the source's offsets to make positions.
    shift: int = 0
    #: The id of NAME-points, which is another on another cluster.
    points_id: str = ""


class Terms(msgspec.Struct, frozen=True):
    """One version of what is agreed."""

    version: int
    run: str
    settings: Shared
    profile: Profile
    grids: int

    def after(self, proposal: Proposal) -> "Terms":
        """The next version, or this one if the proposal changes nothing."""
        assert proposal.profile
        if proposal.replaces == self.version + 1:
            settings = self.settings.read(proposal.settings)
            later = replace(self, settings=settings, profile=proposal.profile, grids=proposal.grids)
        elif proposal.replaces is None:
            later = replace(self, profile=self.profile.merged(proposal.profile))
        else:
            return self
        if proposal.restarts or later.settings.grid != self.settings.grid or not later.makes_points_as(self):
            later = replace(later, run=proposal.run)
        return self if later == self else replace(later, version=self.version + 1)

    def shows_keys_of(self, erasure: Erasure) -> bool:
        """Whether the grid holds the erased values as text, which only a new run is free of."""
        texts = {column.name for column in self.profile.categories} | set(self.settings.grid.group_by)
        return any(test.column in texts for test in erasure.keys)

    def makes_points_as(self, other: "Terms") -> bool:
        """Whether a grid under these terms can take points that were made under the `other`."""
        shapes = [
            (terms.profile.revision, terms.grids, grid.fixed, grid.timed, grid.distinct_by, grid.group_by)
            for terms in (self, other)
            for grid in [terms.settings.grid]
        ]
        return shapes[0] == shapes[1]
