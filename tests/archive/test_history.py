from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.archive.folder import REJECTED, Folder
from streamfold.archive.history import HistoryWriter, read_cells
from streamfold.archive.write.writer import Writer

CELLS = st.lists(st.text("ab", max_size=6).map(str.encode), max_size=6)


@given(CELLS, CELLS, CELLS)
def test_cells_come_back_whole_after_a_cut_and_a_restart(tmp_path_factory, synced, lost, later):
    folder = Folder(tmp_path_factory.mktemp("history"))
    with folder.write() as store, closing(HistoryWriter(store)) as history:
        for seq, cells in enumerate(synced):
            history.add_cells("run", seq, cells)
        sizes = history.sync()
        store.apply(Writer(store, 0).commit())
        for cells in lost:
            history.add_cells("lost", 0, cells)
    with folder.write("append") as store, closing(HistoryWriter(store, sizes)) as history:
        for seq, cells in enumerate(later, len(synced)):
            history.add_cells("run", seq, cells)
    assert list(read_cells(folder)) == [("run", seq, cells) for seq, cells in enumerate(synced + later)]


@pytest.mark.parametrize("saved", [b"{}", b"{}\n"])
def test_a_reject_gets_a_line_of_its_own_however_the_file_was_saved(tmp_path, saved):
    folder = Folder(tmp_path)
    with folder.write() as store:
        (tmp_path / REJECTED).write_bytes(saved)
        with closing(HistoryWriter(store)) as history:
            history.add_reject(b"[]\n")
    assert (tmp_path / REJECTED).read_bytes() == b"{}\n[]\n"
