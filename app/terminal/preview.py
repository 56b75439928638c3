"""What a sample of tuples takes when it is exact, and what rounding would save and cost."""

from collections.abc import Iterable
from itertools import chain

from streamfold.archive.format.summary import Summary
from streamfold.archive.write.sealing import Draft
from streamfold.factors.settings import SECTION_SIZE, FactorSettings, MaxError
from streamfold.tuples.batch import Batch, concatenate

_ERRORS = (0.01, 0.03, 0.1)
#: The most values in a sample, and the most columns that are listed.
_MOST_VALUES, _MOST_LISTED = 2_000_000, 40


def first_section(first: Batch, rest: Iterable[Batch]) -> Batch:
    """As many of the first tuples as a section holds, or fewer if they are wide."""
    taken, most = [], min(SECTION_SIZE, max(_MOST_VALUES // first.profile.row_size, 256))
    for batch in chain([first], rest):
        taken.append(batch)
        if sum(map(len, taken)) >= most:
            break
    return concatenate(taken)[:most]


def preview(sample: Batch) -> str:
    """A table with a column for each `max_error`: the bytes a tuple, then how each column would be changed."""
    errors: list[MaxError] = [0.0, "auto", *_ERRORS]
    sizes, changes = zip(*(_trial(sample, error) for error in errors), strict=True)
    changed = [name for name in sample.profile.by_name if any(name in change for change in changes)]
    rows = [["max_error", "0", "auto", *map(str, _ERRORS)], ["bytes a tuple", *(f"{size:.2f}" for size in sizes)]]
    rows += [[name, *(change.get(name, "exact") for change in changes)] for name in changed[:_MOST_LISTED]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"The first {len(sample):,} tuples, as one section. Steps and errors are in each column's own units."]
    lines += ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
    if len(changed) > _MOST_LISTED:
        lines.append(f"{len(changed) - _MOST_LISTED:,} more columns would change.")
    elif len(changed) < len(sample.profile.columns):
        lines.append("All other columns stay exact." if changed else "All columns stay exact.")
    return "\n".join(lines)


def _trial(sample: Batch, error: MaxError) -> tuple[float, dict[str, str]]:
    settings = FactorSettings(max_error=error)
    sealed = Draft.final(sample, settings.promise, settings).sealed(None, None)
    summary = Summary.from_bytes(sealed.summary)
    changes = {name: f"step {2 * half:g}" for name, half in summary.rounding.items()}
    return sealed.size / len(sample), changes | {name: f"within {bound:.2g}" for name, bound in summary.bounds.items()}
