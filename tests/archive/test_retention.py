import numpy as np
import pyarrow as pa
import pytest

import streamfold as sf
from streamfold.errors import SettingError

from .support import groups


def minutes(count, wrong=None):
    times = np.datetime64("2026-01-01", "s") + np.arange(count) * np.timedelta64(60, "s")
    if wrong is not None:
        times[wrong] = np.datetime64("2090-01-01")
    return pa.table({"time": times, "x": np.arange(count) % 7 / 3})


def offsets(archive):
    return archive.table()["offset"].to_pylist()


def test_a_tuple_count_drops_only_whole_sections_outside_it():
    assert offsets(sf.fold(groups(1000), section_size=100, retention=250)) == list(range(700, 1000))


def test_a_size_keeps_at_least_that_much_and_no_spare_section():
    sizes = [section.bytes for section in sf.fold(groups(3000), section_size=100, retention="20kB").sections]
    assert sum(sizes[1:]) < 20_000 <= sum(sizes)


def test_an_age_counts_back_from_the_newest_tuples():
    assert offsets(sf.fold(minutes(600), section_size=60, time_column="time", retention="2h")) == list(range(420, 600))


def test_one_far_future_time_does_not_expire_the_archive():
    archive = sf.fold(minutes(600, wrong=590), section_size=60, time_column="time", retention="2h")
    assert offsets(archive) == list(range(420, 600))


def test_compaction_does_not_merge_what_retention_must_drop_apart():
    archive = sf.fold(groups(4000), section_size=100)
    archive.compact(retention=4000)
    assert 4 <= len(archive.sections) < 40
    assert max(len(section.rows) for section in archive.sections) <= 1000


@pytest.mark.parametrize(("retention", "cause"), [("soon", "give an age"), (0, "keep nothing"), ("1h", "time_column")])
def test_a_retention_that_cannot_work_is_refused(retention, cause):
    with pytest.raises(SettingError, match=cause):
        sf.fold(groups(10), retention=retention)


@pytest.mark.parametrize("how", ["overwrite", "append"])
def test_an_age_for_tuples_with_no_time_leaves_the_archive_as_it_was(tmp_path, how):
    sf.fold(groups(50), tmp_path)
    with pytest.raises(SettingError, match="time_column"):
        sf.fold(groups(10), tmp_path, retention="1h", **{how: True})
    assert len(sf.open(tmp_path)) == 50
