"""Timing, and the row that every benchmark reports."""

import time
from dataclasses import dataclass


@dataclass
class Row:
    """One figure of ours, beside a peer's from the same run where there is a peer."""

    job: str
    data: str
    ours: float
    unit: str
    peer: str = ""
    theirs: float | None = None
    #: What is asked of the ratio, or of `ours` where there is no peer: ">= 12" or "<= 0.6".
    target: str = ""
    interface: str = "Python"
    peak_mb: float | None = None

    @property
    def ratio(self):
        return None if not self.theirs else self.ours / self.theirs

    @property
    def met(self):
        if not self.target:
            return None
        sign, limit = self.target.split()
        figure = self.ours if self.ratio is None else self.ratio
        return bool(figure >= float(limit) if sign == ">=" else figure <= float(limit))


def size_on_disk(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def timed(job, repeats=3, clock=time.process_time):
    """The least CPU seconds that `job` took, and its result. The least also leaves out compiling."""
    best, result = float("inf"), None
    for _ in range(repeats):
        start = clock()
        result = job()
        best = min(best, clock() - start)
    return best, result
