"""Erasures of one partition's sections, as steps that a host carries out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec

from streamfold.archive.erasure.matching import gone_from, reaching, unlisted
from streamfold.archive.erasure.record import Erasure
from streamfold.archive.format.manifest import Position
from streamfold.archive.format.store import Commit
from streamfold.archive.format.stored import StoredSection
from streamfold.archive.write.resealing import without
from streamfold.archive.write.sealing import Sealed
from streamfold.archive.write.writer import Writer


class ErasedSoFar(msgspec.Struct, frozen=True, array_like=True):
    """The first `count` erasures have been applied to all sections before `position`."""

    count: int = 0
    position: Position = Position(0)

    @staticmethod
    def of(writer: Writer) -> "ErasedSoFar":
        return msgspec.convert(writer.notes.get("erased", []), ErasedSoFar)


@dataclass
class Cleaning:
    """Heavy work on one section, for any thread."""

    stored: StoredSection
    erasures: Sequence[Erasure]
    done: bool = False
    #: The tuples that it found; whether the section has changed; and what is left of it then, if anything.
    tuples: int = 0
    changed: bool = False
    left: Sealed | None = None

    def work(self) -> None:
        stored = self.stored
        gone, own = gone_from(stored, self.erasures), stored.summary.profile
        # An erasure that ends within the section leaves the key to the tuples after that.
        profile = unlisted(own, reaching(self.erasures, stored.partition, stored.entry.extent.last.offset))
        self.tuples, self.changed = int(gone.sum()), bool(gone.any()) or profile is not own
        self.left = without(stored, gone, profile) if self.changed else None
        self.done = True


class Purge:
    """The host now frees the bytes of all that commits have made unreachable."""


def steps(writer: Writer, erasures: Sequence[Erasure]) -> Iterator[Commit | Cleaning | Purge]:
    """Apply what is still due of `erasures`, a list that only ever grows at its end.

    The host stores each `Commit`, and does each `Cleaning`'s `work`, before it takes the next step. Sections may be
    appended meanwhile. If a `work` fails, the next round tries again.
    """
    before, after, partition = (
        ErasedSoFar.of(writer),
        ErasedSoFar(len(erasures), writer.position),
        writer.journal.partition,
    )
    new = erasures[before.count :]
    old = reaching(erasures[: before.count], partition, before.position.offset)
    if not new and (not old or after.position == before.position):
        return
    whole = True
    for stored in writer.stored(list(writer.entries)):
        if due := [*new, *old] if stored.entry.extent.last >= before.position else new:
            yield (cleaning := Cleaning(stored, due))
            whole &= cleaning.done
            if cleaning.done and cleaning.changed:
                yield writer.swap(stored.entry, cleaning.left)
    yield Purge()
    if whole:
        writer.notes["erased"] = msgspec.to_builtins(after)
        yield writer.commit()
