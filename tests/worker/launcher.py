"""Runs the real `streamfold worker` command in a forked process, patched to die or freeze at a chosen step.

The fork server imports this module once, so a worker starts with its imports done and its kernels loaded.
"""

import asyncio
import contextlib
import logging
import os
import sys

import numpy as np
from threadpoolctl import threadpool_limits

from streamfold.agents import factor, grid
from streamfold.agents.points import checkpoints, follower, pace
from streamfold.agents.source import shelf
from streamfold.app.cli import main as cli
from streamfold.app.worker import application
from streamfold.archive.format.journal import is_checkpoint
from streamfold.archive.write import upkeep
from streamfold.kafka import clients, topics
from streamfold.kafka.deliveries import Deliveries
from streamfold.kafka.patches import faust_consumer
from streamfold.tables import replica, sections

#: A trap springs just before the step that it names.
STEPS = [
    *("points", "section"),
    *(
        f"{owner} {step}"
        for owner in ("section", "compaction", "grid")
        for step in ("checkpoint", "tombstones", "disk")
    ),
    *("cells", "update", "merge", "snapshot"),
]


def main(arguments, log_path, trap, patches, environment):
    """`trap` is shared with the test: the index of a step plus one, and the signal to raise there."""
    with open(log_path, "ab") as file:
        os.dup2(file.fileno(), 2)
        os.dup2(file.fileno(), 1)
    os.environ.update(environment)
    _set_traps(trap)
    topics.TOMBSTONE_MS = 5000  # so that Kafka can be made to clean the changelogs all the time
    for patch in patches:
        PATCHES[patch]()
    sys.argv = ["streamfold", "worker", *arguments]
    cli.main()


def _set_traps(trap):
    def reached(step):
        if trap[0] == STEPS.index(step) + 1:
            trap[0] = 0
            os.kill(os.getpid(), trap[1])

    def before(owner, name, step_of):
        original = getattr(owner, name)

        def patched(*arguments, **options):
            if step := step_of(*arguments):
                reached(step)
            return original(*arguments, **options)

        setattr(owner, name, patched)

    def committer():
        name = asyncio.current_task().get_coro().__name__
        return {"_round": "compaction", "_save": "grid"}.get(name, "section")

    def sending(_, topic, partition, key, value, *__):
        if topic.endswith("-changelog"):
            step = "tombstones" if value is None else "checkpoint" if is_checkpoint(key) else None
            return step and f"{committer()} {step}"
        return {"points": "points", "cells": "cells", "clusters": "update"}.get(topic.rpartition("-")[2])

    def writing(_, job, *__):
        restoring = asyncio.current_task().get_coro().__name__ == "_keep"
        return job.__name__ == "_write" and not restoring and f"{committer()} disk"

    before(Deliveries, "send", sending)
    before(replica.Replica, "on_disk", writing)
    before(shelf.Shelf, "cut", lambda *_: "section")
    before(upkeep.Rewrite, "work", lambda *_: "merge")
    before(checkpoints.GridCheckpoints, "_take_snapshot", lambda *_: "snapshot")


def _without_fencing():
    append = replica.Replica._append
    replica.Replica._append = lambda self, writes, records, _, *headers: append(self, writes, records, None, *headers)


def _without_marks():
    add = follower.Follower._add

    def forgetful(self, block, versions):
        self.marks[block.partition] = block.start
        return add(self, block, versions)

    follower.Follower._add = forgetful


def _log_tables():
    add = application.add_compaction_agent

    def with_timer(app, tasks):
        add(app, tasks)

        @app.timer(0.2)
        async def look():
            sections, cells = app.tables["sections"], app.tables["cells"]
            with contextlib.suppress(TypeError):
                cells["", 0] = -1
            found = {
                "sections": [[key, (each.Z @ each.C).mean(axis=0).tolist()] for key, each in sections.items()],
                "lengths": [len(sections), len(cells)],
                "densities": [cells[key] for key in cells],
                "absent": [table.get(key) for table in (sections, cells) for key in [("", 10**9), 3, (9, 9, 9)]],
            }
            logging.getLogger("streamfold.worker").info("Tables", extra=found)

    application.add_compaction_agent = with_timer


def _slow_grid():
    publish = grid.GridTask.publish

    async def slowly(*arguments):
        await asyncio.sleep(0.15)
        await publish(*arguments)

    grid.GridTask.publish = slowly


def _slow_rounds():
    tidy = sections.SectionsTable.tidy

    async def slowly(self):
        logging.getLogger("streamfold.worker").info("Round")
        await asyncio.sleep(1)
        await tidy(self)

    sections.SectionsTable.tidy = slowly


def _late_revocation():
    """Otherwise it is a race whether a worker that wakes ends its round before it learns that it was dropped."""
    revoked = application.App._revoked

    async def after_the_round(self, *arguments, **options):
        if rounds := [task._chore for task in self.tasks.running(factor.FactorTask) if task._chore]:
            await asyncio.wait(rounds)
        await revoked(self, *arguments, **options)

    application.App._revoked = after_the_round


def _broken_fetcher():
    hand_over = faust_consumer.ConsumerThread._hand_over

    def broken(self, client):
        client._fetcher._proc_fetch_request = None
        return hand_over(self, client)

    faust_consumer.ConsumerThread._hand_over = broken


def _impatient_stop():
    clients._CLOSE_SECONDS = faust_consumer._BEAT_SECONDS = 0.2


PATCHES = {
    "late revocation": _late_revocation,
    "impatient stop": _impatient_stop,
    "broken fetcher": _broken_fetcher,
    "slow rounds": _slow_rounds,
    "slow grid": _slow_grid,
    "log tables": _log_tables,
    "no fencing": _without_fencing,
    "no marks": _without_marks,
    "small allowance": lambda: setattr(pace, "ALLOWANCE", 1000),
    "frequent snapshots": lambda: setattr(checkpoints.Cost, "outweighs", lambda self, _: self.size > 200_000),
}


def _warm():
    import streamfold as sf

    tuples = np.random.default_rng(0).normal(size=(3000, 6)).astype(np.float32)
    with threadpool_limits(1):
        sf.fold(tuples)
        sf.GridClusterer(window=1000, cell_size=1.0, min_density=3).update(tuples)
        sf.GridClusterer(window=1000).update(tuples)


if "multiprocessing.forkserver" in " ".join(sys.orig_argv):
    _warm()
