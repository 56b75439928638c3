"""`streamfold replay`: a backfill of part of a topic."""

import re
from typing import Any

import click

from streamfold.archive.settings import ArchiveSettings
from streamfold.errors import SettingError
from streamfold.factors.settings import FactorSettings
from streamfold.grid.settings import GridSettings
from streamfold.kafka.connection import Connection, NameSettings, TopicSettings
from streamfold.tuples.settings import InputSettings

from ....agents.runtime.settings import WorkerSettings
from ...options import Command, given_now, json_option, with_settings

_OFFSETS = "N in every partition, or PARTITION:N,PARTITION:N."


@click.command(cls=Command)
@click.option("--out", metavar="DIR", help="The folder for the archive and the cluster updates.")
@click.option("--name", metavar="NEW", help="Publish the result under this new name, for watch, pull and subscribers.")
@click.option("--from", "start", metavar="TIME", help="Only tuples at this time or later.")
@click.option("--to", "end", metavar="TIME", help="Only tuples before this time.")
@click.option("--from-offset", metavar="N", help=f"Start at this offset: {_OFFSETS}")
@click.option("--to-offset", metavar="N", help=f"End before this offset: {_OFFSETS}")
@click.option("--group", metavar="NAME=VALUE", help="With --group-by, cluster only this group. All are archived.")
@click.option(
    "--append", is_flag=True, help="Add what it lacks of the range to the archive in DIR, or at an archive_url."
)
@click.option("--overwrite", is_flag=True, help="Replace the archive in DIR.")
@json_option
@with_settings(
    connection=Connection,
    source=TopicSettings,
    reading=InputSettings,
    factoring=FactorSettings,
    kept_for=ArchiveSettings,
    grid=GridSettings,
)
def replay(
    out: str | None,
    name: str | None,
    start: str | None,
    end: str | None,
    from_offset: str | None,
    to_offset: str | None,
    append: bool,
    overwrite: bool,
    as_json: bool,
    source: TopicSettings,
    **given: Any,
) -> None:
    """Archive and cluster a range of a topic again, with any settings. Running workers are not affected.

    It ends at what was the topic's end when it began, and gives the same result each time. If it is interrupted, the
    same command resumes. If any message is not a tuple, the exit status is 3.

    \b
    Examples:
      streamfold replay --topic flows --from 2026-05-01T10:00 --to 2026-05-01T12:00 --out incident
      streamfold replay --topic flows --from-offset 0:5000,1:4800 --window 20000 --out trial
      streamfold replay --topic flows --from 2026-05-01 --name net-may
      streamfold replay --topic flows --to 2026-05-01 --out s3://bucket/net --append
    """
    if out is None and name is None:
        raise SettingError("Say where the result goes: --out DIR, --name NEW, or both.")
    if append and (name or overwrite):
        raise SettingError("--append adds to the archive in --out, and goes with neither --name nor --overwrite.")
    import shutil
    from pathlib import Path

    import msgspec

    from streamfold.archive.folder import Folder
    from streamfold.settings import build

    from ...local.outcome import conclude
    from ...replay import appending, job
    from ...replay.backfill import Bounds
    from ...terminal.overviews import show_summary
    from ...terminal.progress import say
    from ..spans import time_span

    name = None if name is None else NameSettings(name=name).name
    bounds = Bounds(*time_span(start, end), _offsets(from_offset, "--from-offset"), _offsets(to_offset, "--to-offset"))
    asked = job.Replay(topic=source.topic, name=name, bounds=bounds, **given)
    scratch = Path(build(WorkerSettings, given_now()).state_dir, f"replay-{name}-{asked.key}")
    folder = Folder(out or scratch)
    outcome = appending.append(asked, folder, given_now()) if append else job.replay(asked, folder, overwrite)
    show_summary(folder, as_json, name=name, **msgspec.to_builtins(outcome))
    if name:
        say(f"Published as {name}: `streamfold watch --name {name} --from earliest` shows its updates.")
    if out is None and not outcome.rejected:
        shutil.rmtree(folder.path)
    conclude(outcome, folder, "Check the times.")


def _offsets(text: str | None, flag: str) -> dict[int | None, int]:
    offsets = {}
    for part in [] if text is None else text.split(","):
        if not (found := re.fullmatch(r"\s*(?:(\d+):)?(\d+)\s*", part)):
            raise SettingError(f"{flag} cannot be {text!r}. Give {_OFFSETS}")
        offsets[int(found[1]) if found[1] else None] = int(found[2])
    return offsets
