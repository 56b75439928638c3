"""`streamfold verify`."""

import click
import msgspec

from streamfold.errors import DamageError

from ...options import Command, json_option


@click.command(cls=Command)
@click.argument("path", metavar="DIR")
@click.option("--drop-damaged", is_flag=True, help="Then give up the damaged sections, whose source is gone for good.")
@json_option
def verify(path: str, drop_damaged: bool, as_json: bool) -> None:
    """Check every byte of an archive, and name the source of whatever is damaged.

    Adding that source again repairs it. If anything is damaged, the exit status is 1.

    \b
    Examples:
      streamfold verify flows
      streamfold verify s3://bucket/flows --json
    """
    from streamfold.archive import verification
    from streamfold.archive.folder import Folder

    from ...terminal.overviews import counted, size
    from ...terminal.progress import printable, progress

    folder = Folder(path)
    with progress("Verifying"):
        verdict = verification.verify(folder)
    lines = [
        f"Whole: {counted(verdict.tuples, 'tuple')} in {counted(verdict.sections, 'section')}, {size(verdict.bytes)}"
    ]
    for lost in verdict.damaged:
        lines.append(lost.cause)
        lines += [f"  It came from {each.file}, records {each.first:,} to {each.last:,}." for each in lost.sources]
    click.echo(msgspec.json.encode(verdict) if as_json else printable("\n".join([*lines, *verdict.faults])))
    if tuples := sum(lost.tuples for lost in verdict.damaged):
        if not drop_damaged:
            raise DamageError(
                f"{counted(tuples, 'tuple')} cannot be read. Add their source again: with `run --append` for files, "
                "`replay --append` for a topic, or `pull --repair` for a copy."
            )
        with folder.write("append") as store:
            verification.drop_damaged(store)
        raise DamageError(f"{counted(tuples, 'tuple')} could not be read, and are now dropped.")
    if verdict.faults:
        raise DamageError(f"{folder.path} has {counted(len(verdict.faults), 'fault')}.")
