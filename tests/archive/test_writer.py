from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamfold.api.archive import Archive
from streamfold.archive.format import manifest
from streamfold.archive.format.manifest import Position
from streamfold.archive.format.store import MemoryStore
from streamfold.archive.settings import ArchiveSettings
from streamfold.archive.write import upkeep
from streamfold.archive.write.resealing import merge
from streamfold.archive.write.sealing import seal
from streamfold.archive.write.sectioning import Sectioner
from streamfold.archive.write.writer import Writer
from streamfold.factors.settings import FactorSettings

from .support import batch_of, copied, groups, unreachable

SETTINGS, FOREVER = FactorSettings(), ArchiveSettings()


def written(X, size):
    """A store of provisional sections, and its writer."""
    store = MemoryStore()
    writer = Writer(store, 0, SETTINGS)
    for start in range(0, len(X), size):
        store.apply(writer.append(seal(batch_of(X[start : start + size], start), SETTINGS, provisional=True)))
    return store, writer


@given(st.lists(st.integers(0, 200)), st.integers(1, 70), st.integers(1, 9), st.integers(0, 30))
def test_sections_do_not_depend_on_how_batches_are_cut_or_repeated(cuts, size, per_message, overlap):
    whole = batch_of(groups(200), per_message=per_message)
    sectioner = Sectioner(size, Position(0))
    sections = []
    for start, stop in pairwise([0, *sorted(cuts), 200]):
        sections += sectioner.add(whole[max(0, start - overlap) : stop])
    sections += sectioner.drain()
    assert [len(section) for section in sections] == [min(size, 200 - start) for start in range(0, 200, size)]
    assert np.array_equal(np.concatenate([section.values for section in sections]), whole.values)


def test_a_restart_goes_on_in_the_middle_of_a_message():
    store, whole = MemoryStore(), batch_of(groups(30), per_message=7)
    store.apply(Writer(store, 0, SETTINGS).append(seal(whole[:10], SETTINGS)))
    sectioner = Sectioner(100, Writer(store, 0).position)
    sectioner.add(whole)
    assert np.array_equal(sectioner.drain()[0].values, whole.values[10:])


def test_a_crash_at_any_record_of_a_compaction_leaves_the_old_sections_or_the_new_and_no_litter():
    X = groups(600)
    store, writer = written(X, 100)
    run = next(writer.runs(FOREVER, on_request=True))
    commit = writer.replace(run, merge(run, SETTINGS, on_request=True))
    steps = [*commit.chunks, commit.checkpoint, *((key, None) for key in commit.garbage)]
    for done in range(len(steps) + 1):
        crashed = copied(store)
        for key, value in steps[:done]:
            crashed.records.pop(key) if value is None else crashed.records.update({key: value})
        archive = Archive(crashed)
        assert len(archive.sections) == (1 if done > len(commit.chunks) else 6)
        assert np.all(np.linalg.norm(archive.reconstruct() - X, axis=1) <= archive.errors)
        restarted = Writer(crashed, 0)
        restarted.journal.sweep()
        crashed.apply(restarted.commit())
        assert not unreachable(crashed)


def test_a_merge_of_sections_that_have_since_expired_is_not_applied():
    store, writer = written(groups(600), 100)
    run = next(writer.runs(FOREVER, on_request=True))
    merged = merge(run, SETTINGS, on_request=True)
    store.apply(writer.expire(ArchiveSettings(retention=300)))
    assert writer.replace(run, merged) is None
    assert len(Archive(store)) == 300


def test_provisional_sections_are_factored_once_another_profile_follows_them():
    store, writer = written(groups(3000), 1000)
    later = batch_of(groups(100), 3000, times=np.arange(100))
    store.apply(writer.append(seal(later, SETTINGS, provisional=True)))
    for _ in range(2):
        upkeep.carry_out(store, upkeep.steps(writer, FOREVER, writer.settings))
    assert [(entry.tuples, entry.extent.outline.provisional) for entry in writer.entries] == [
        (3000, False),
        (100, True),
    ]


def test_a_checkpoint_does_not_grow_with_the_archive():
    store = MemoryStore()
    writer, sealed = Writer(store, 0, SETTINGS), seal(batch_of(groups(3)), SETTINGS)
    sizes = []
    for _ in range(2500):
        commit = writer.append(sealed)
        store.apply(commit)
        sizes.append(sum(len(value) for _, value in commit.chunks))
    assert np.median(sizes[-500:]) < 2.5 * np.median(sizes[50:300])
    assert Writer(store, 0).entries == writer.entries
    assert not unreachable(store)


@pytest.mark.parametrize("seed", range(3))
def test_the_manifest_survives_any_removal(seed):
    store, random = MemoryStore(), np.random.default_rng(seed)
    writer, sealed = Writer(store, 0, SETTINGS), seal(batch_of(groups(3)), SETTINGS)
    for _ in range(300):
        store.apply(writer.append(sealed))
    while writer.entries:
        remaining = [entry for entry in writer.entries if random.random() < 0.6]
        store.apply(writer.rewrite(remaining))
        writer = Writer(store, 0)
        assert writer.entries == remaining
        assert not unreachable(store)


@pytest.mark.parametrize("seed", range(3))
def test_the_manifest_follows_appends_and_cuts_at_either_end(seed, monkeypatch):
    monkeypatch.setattr(manifest, "_PAGE_ITEMS", 4)
    store, random = MemoryStore(), np.random.default_rng(seed)
    writer = Writer(store, 0, SETTINGS)
    provisional, final = (seal(batch_of(groups(3)), each) for each in (SETTINGS, FactorSettings(max_error=None)))
    for _ in range(25):
        for _ in range(random.integers(40)):
            store.apply(writer.append(final if random.random() < 0.15 else provisional))
        count = len(writer.entries)
        start, stop = sorted(random.choice([0, count, *random.integers(count + 1, size=2)], 2))
        store.apply(writer.rewrite([*writer.entries[:start], *writer.entries[stop:]]))
        loaded = Writer(store, 0)
        assert loaded.entries == writer.entries
        assert writer.totals == loaded.totals == (3 * len(loaded.entries), sum(each.size for each in loaded.entries))
        assert not unreachable(store)
        writer = loaded if random.random() < 0.3 else writer
