"""Prints how many MB a call on a large archive adds to the peak memory of the same call on a small one. Linux only."""

import os
import re
import sys
from pathlib import Path

import streamfold as sf

CALLS = {
    "PDDP": lambda archive: archive.cluster(36),
    "k-means": lambda archive: archive.cluster(36, "kmeans"),
    "neighbours": lambda archive: archive.neighbors(archive.reconstruct(slice(256)), 10),
    "outliers": lambda archive: archive.outliers(200),
    "components": lambda archive: archive.components(8),
    "export": lambda archive: archive.export(os.devnull, "parquet", overwrite=True),
}


def peak_after(call, folder):
    """`getrusage` would give the parent's peak, which a child inherits."""
    with sf.open(folder) as archive:
        CALLS[call](archive)
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


if __name__ == "__main__":
    call, small, large = sys.argv[1:]
    before = peak_after(call, small)
    print(peak_after(call, large) - before)
