"""A writer that dies at a chosen step. Each file that it writes, moves or deletes is one."""

import shutil
from contextlib import suppress
from itertools import count

import pytest

from streamfold.archive.format import disk, place
from streamfold.archive.write import migration


class Killed(BaseException):
    pass


def killed_at_each_step(folder, work):
    """Yields after each death, with `folder` as that left it. It is put back as it was before the next."""
    before = folder.with_name("before")
    shutil.copytree(folder, before) if folder.exists() else before.mkdir()

    def put_back():
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(before, folder)

    return killed_in_turn(put_back, work)


def killed_in_turn(prepare, work):
    """Yields after each death."""
    for last in count():
        prepare()
        steps = count()
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            _arm(patch, lambda steps=steps, last=last: next(steps) >= last)
            work()
        if next(steps) <= last:
            assert last > 5
            return
        yield last


def _arm(patch, is_dead):
    def step():
        if is_dead():
            raise Killed

    def each(_, job, items):
        return [step() or job(item) for item in items]

    def one_at_a_time(store):
        for file in listed(store):
            step()
            yield file

    move, listed = disk.Disk.move, migration.rocks_files
    patch.setattr(place, "map_requests", each)
    patch.setattr(disk, "sync", lambda _: None)
    patch.setattr(disk.Disk, "move", lambda *arguments: step() or move(*arguments))
    patch.setattr(migration, "rocks_files", one_at_a_time)
