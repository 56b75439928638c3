"""What tests of every part share."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
STREAMFOLD = [sys.executable, "-m", "streamfold.app"]


def public_data(name):
    """The path of a public data set. The test skips where the folder is absent."""
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not in ../shared/data")
    return path


def cli(*arguments, status=0, **options):
    """Run the command line in a process of its own. It must end with `status`, and never with a traceback."""
    done = subprocess.run([*STREAMFOLD, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stdout + done.stderr
    return done
