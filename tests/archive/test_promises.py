"""What may, and may not, loosen a stored tuple."""

import json

import numpy as np
import pyarrow as pa
import pytest

import streamfold as sf
from streamfold.archive.format.store import MemoryStore
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write import upkeep
from streamfold.archive.write.sealing import Draft, seal
from streamfold.archive.write.writer import Writer
from streamfold.factors.settings import FactorSettings
from streamfold.tuples.batch import concatenate
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.sources import read

from .support import SECOND, batch_of, groups

DAY, START = 86_400 * SECOND, 1_800_000_000 * SECOND


def readings(tuples):
    """One each minute."""
    values = np.round(np.random.default_rng(0).normal(20, 3, tuples), 4)
    return pa.table({"at": pa.array(START + 60 * SECOND * np.arange(tuples), pa.timestamp("us")), "heat": values})


def tend(store, writer, now, kept_for=None, **options):
    round = upkeep.steps(writer, kept_for or ArchiveSettings(), writer.settings, now, **options)
    upkeep.carry_out(store, round)


@pytest.mark.parametrize("looser", [{"max_error": 0.5}, {"max_error": None}, {"precision": 1.0}])
@pytest.mark.parametrize("provisional", [True, False])
def test_a_restart_with_a_looser_setting_loosens_no_stored_tuple(looser, provisional):
    store, table = MemoryStore(), readings(2400)
    batch = concatenate(list(read(table, InputSettings())))
    for first, settings in (0, FactorSettings()), (1200, FactorSettings(**looser)):
        writer = Writer(store, 0, settings)
        for start in range(first, first + 1200, 300):
            store.apply(writer.append(seal(batch[start : start + 300], settings, provisional=provisional)))
    tend(store, writer, None, on_request=True)
    archive = sf.Archive(store)
    same = archive.table()["heat"].to_numpy() == table["heat"].to_numpy()
    assert len(archive.sections) < 8 and same[:1200].all()


def test_provisional_vectors_get_the_bound_that_they_were_stored_under():
    store, X = MemoryStore(), groups(900, 32)
    writer = Writer(store, 0, FactorSettings(max_error=0.01))
    store.apply(writer.append(seal(batch_of(X), writer.settings, provisional=True)))
    tend(store, Writer(store, 0, FactorSettings(max_error=0.5)), None, on_request=True)
    assert sf.Archive(store).sections[0].tolerance == sf.fold(X, max_error=0.01).sections[0].tolerance > 0


def test_exact_for_rounds_tuples_once_they_are_that_old_and_only_once():
    store, table, settings = (
        MemoryStore(),
        readings(4320),
        FactorSettings(max_error=0.1, exact_for="1d", section_size=1),
    )
    writer, batch = Writer(store, 0, settings), concatenate(list(read(table, InputSettings())))
    for day in range(3):
        store.apply(writer.append(seal(batch[1440 * day : 1440 * (day + 1)], settings, now=START + (day + 1) * DAY)))
    assert sf.Archive(store).table()["heat"].equals(table["heat"])
    tend(store, writer, START + 3 * DAY - 3600 * SECOND)
    missed = np.abs(sf.Archive(store).table()["heat"].to_numpy() - table["heat"].to_numpy())
    assert 0 < missed[:1440].max() <= 0.3 and not missed[1440:].any()
    assert not list(upkeep.steps(writer, ArchiveSettings(), settings, START + 3 * DAY - 3600 * SECOND))


def test_compact_rounds_only_when_exact_for_says_so():
    archive = sf.fold(readings(4320), section_size=1440)
    with pytest.raises(sf.SettingError, match="give exact_for"):
        archive.compact(max_error=0.1)
    archive.compact(max_error=0.1, exact_for="1d")
    missed = archive.table()["heat"].to_numpy() != readings(4320)["heat"].to_numpy()
    assert missed[:1440].any() and not missed[1440:].any()


@pytest.mark.parametrize("tuples", [100, 600])
def test_exact_for_does_not_round_a_column_again_or_forget_that_it_was_rounded(tuples):
    store, table, first = MemoryStore(), readings(tuples), FactorSettings(precision=0.1)
    batch = concatenate(list(read(table, InputSettings())))
    writer = Writer(store, 0, FactorSettings(precision=0.25, exact_for="1d"))
    store.apply(writer.append(Draft.final(batch, first.promise, first).sealed(None, START)))
    for _ in range(2):
        tend(store, writer, START + 3 * DAY, on_request=True)
        found = sf.Archive(store).table()
        [noted] = json.loads(found.schema.metadata[b"streamfold.approximate"])
        assert np.abs(found["heat"].to_numpy() - table["heat"].to_numpy()).max() <= noted["within"] <= 0.1


def test_a_tuple_dated_years_ahead_does_not_keep_its_section():
    store, times = MemoryStore(), START + SECOND * np.arange(300)
    writer, times[7] = Writer(store, 0), START + 3650 * DAY
    store.apply(writer.append(seal(batch_of(groups(300), times=times), writer.settings, now=START + DAY)))
    tend(store, writer, START + 30 * DAY, ArchiveSettings(retention="30d"))
    assert len(writer.entries) == 1
    tend(store, writer, START + 32 * DAY, ArchiveSettings(retention="30d"))
    assert not writer.entries


def test_the_few_sections_of_a_stream_that_has_paused_are_merged():
    store, X = MemoryStore(), groups(200)
    writer = Writer(store, 0)
    for step in range(5):
        batch, now = batch_of(X[40 * step : 40 * step + 40], 40 * step), START + 30 * SECOND * step
        store.apply(writer.append(seal(batch, writer.settings, now=now)))
        tend(store, writer, now + 20 * SECOND)
    assert len(Writer(store, 0).entries) == 5
    tend(store, writer, now + 100 * SECOND)
    assert len(writer.entries) == 1 and np.array_equal(sf.Archive(store).reconstruct(), X)
