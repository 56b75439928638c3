import os
import subprocess
import sys

MODULE = """
from streamfold.kernels import kernel

@kernel
def first(values):
    return values[0]
"""
PROGRAM = """
import numpy as np
from made import first
print(first(np.array([7], np.int32)), first(np.array([2.5])), sum(first.stats.cache_hits.values()))
"""


def test_code_that_two_workers_left_under_each_others_entries_is_compiled_again(tmp_path):
    def run():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, text=True)

    (tmp_path / "made.py").write_text(MODULE)
    assert run() == "7 2.5 0\n"
    one, other = tmp_path.rglob("*.nbc")
    one.write_bytes(other.read_bytes())
    assert run() == "7 2.5 1\n"
    assert run() == "7 2.5 2\n"


def test_kernels_run_where_no_folder_can_hold_a_cache(tmp_path):
    (tmp_path / "made.py").write_text(MODULE)
    (tmp_path / "__pycache__").write_text("A file, since permissions would not stop root.")
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.devnull)
    output = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, env=environment, text=True)
    assert output == "7 2.5 0\n"
