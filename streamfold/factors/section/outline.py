"""What an archive's manifest remembers of each section."""

import msgspec


class Outline(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """Enough to describe a section and to plan its compaction without reading it. Errors are in scaled units."""

    tuples: int
    centroids: int
    #: Loadings a tuple, on average.
    loadings: float
    #: Stored exactly for now, to be factored by compaction.
    provisional: bool
    #: The greatest of its tuples' tolerances: 0 if they are stored exactly, None for pure factors.
    tolerance: float | None
    mean_error: float
    greatest_error: float
    #: Whether all of its error comes from rounded numbers, which a merge leaves as they are.
    only_rounded: bool = False
