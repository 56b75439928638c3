"""What `run` or `replay` did with its input, and how the command ends."""

import sys
from dataclasses import dataclass, field

from streamfold.archive.folder import REJECTED, Folder

from ..options import INCOMPLETE
from ..terminal.overviews import counted
from ..terminal.progress import say

_FEW_COLUMNS = 8


@dataclass
class Outcome:
    added: int = 0
    rejected: int = 0
    first_reject: str | None = None
    #: Archived, but too late or too far ahead for any time window, or of one group too many.
    unclustered: int = 0
    #: For each column, the values that are stored, and missing as features.
    not_numbers: dict[str, int] = field(default_factory=dict)


def conclude(outcome: Outcome, folder: Folder, remedy: str) -> None:
    """`remedy` is for tuples whose time is in no window."""
    if counts := sorted(outcome.not_numbers.items(), key=lambda pair: -pair[1]):
        listed = ", ".join(f"{count:,} in {name}" for name, count in counts[:_FEW_COLUMNS])
        more = ", ..." * (len(counts) > _FEW_COLUMNS)
        say(f"Values that are not numbers are stored as written, and are missing as features: {listed}{more}.")
    if outcome.rejected:
        saved = folder.path_of(REJECTED)
        say(f"Rejected {counted(outcome.rejected, 'record')}, saved in {saved}. {outcome.first_reject}")
    if outcome.unclustered:
        say(
            "Archived but in no window, being too late or far ahead, or past max_groups: "
            f"{counted(outcome.unclustered, 'tuple')}. {remedy}"
        )
    if outcome.rejected or outcome.unclustered:
        sys.exit(INCOMPLETE)
