"""From a section's tuples to its factors."""

import numpy as np

from streamfold.factors.copies import Copies
from streamfold.factors.exact import Exact
from streamfold.factors.packing import Magnitudes
from streamfold.factors.ranges import Ranges, number_columns
from streamfold.factors.section import Contents, Section
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import Matrix
from streamfold.tuples.profile import Profile


def fold_section(values: Matrix, profile: Profile, settings: FactorSettings, *, provisional: bool = False) -> Section:
    copies, rows = Copies.of(values)
    errors = Magnitudes.above(np.zeros(copies.rows))
    parts = Ranges.of(rows, profile), np.ones(len(number_columns(profile))), np.zeros(1), errors, Exact.of(rows)
    return Section(profile, Contents(provisional, copies, *parts, None, np.arange(0), Exact.of(rows[:0, :0])))
