"""How far off each column of an archive can come back, in its own units."""

import math
from collections.abc import Container

import msgspec

from streamfold.archive.format.summary import Summary
from streamfold.tuples.profile import Column


class ColumnBound(msgspec.Struct, omit_defaults=True):
    """A value can be off by `within` + `relative` × its size. For a vector that is a distance, unless `each`."""

    name: str
    role: str
    within: float
    relative: float = 0.0
    #: Whether the bound is that of each element of a vector.
    each: bool = False


def bound_of(column: Column, summary: Summary) -> ColumnBound:
    bound, rounding = summary.bounds.get(column.name, 0.0), summary.rounding.get(column.name, 0.0)
    if not bound:
        return ColumnBound(column.name, column.role, rounding, each=rounding > 0 and column.role == "vector")
    if column.transform == "asinh":
        # sinh(a + e) - sinh(a) is at most |sinh(a)| (exp(e) - 1) + sinh(e).
        bound = min(bound, 700)
        return ColumnBound(column.name, column.role, max(column.knee * math.sinh(bound), rounding), math.expm1(bound))
    return ColumnBound(column.name, column.role, max(bound, rounding * math.sqrt(column.width)))


def as_metadata(summary: Summary, names: Container[str]) -> dict[str | bytes, str | bytes] | None:
    """For Arrow and Parquet: a JSON list of the approximate columns among `names`; None if all are exact."""
    inexact = summary.bounds.keys() | summary.rounding.keys()
    bounds = [bound_of(c, summary) for c in summary.profile.columns if c.name in inexact and c.name in names]
    bounds = [bound for bound in bounds if bound.within]
    return {"streamfold.approximate": msgspec.json.encode(bounds)} if bounds else None
