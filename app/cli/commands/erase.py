"""`streamfold erase`."""

import click
import msgspec

from streamfold.kafka.connection import Connection, NameSettings

from ...options import Command, json_option, with_settings


@click.command(cls=Command)
@click.argument("path", metavar="[DIR]", required=False)
@click.option("--name", metavar="NAME", help="Erase from this running application, in place of a folder.")
@click.option(
    "--where",
    "conditions",
    multiple=True,
    required=True,
    metavar="NAME=VALUE",
    help="The tuples that meet all of these; != < <= > >= work too. Several = on one column mean any of those values.",
)
@click.option("--yes", is_flag=True, help="Do it. Without this, the tuples are only counted.")
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=600,
    show_default=True,
    metavar="SECONDS",
    help="With --name, fail if the workers have not finished in this time. They finish all the same.",
)
@json_option
@with_settings(connection=Connection)
def erase(
    path: str | None,
    name: str | None,
    conditions: tuple[str, ...],
    yes: bool,
    wait: float,
    as_json: bool,
    connection: Connection,
) -> None:
    """Remove tuples for good, from a folder, a bucket or a running application.

    Resuming, adding the same file again or pulling does not bring them back, and copies lose them at their next pull.
    The source, whether files or a topic, is not changed.

    \b
    Examples:
      streamfold erase flows --where user=a7
      streamfold erase s3://bucket/flows --where user=a7 --where user=b2 --yes
      streamfold erase --name net --where key=a7 --yes
    """
    if (path is None) == (name is None):
        raise click.UsageError("Give either a folder or --name.")
    from ...terminal.overviews import counted

    if path is not None:
        from streamfold.archive.folder import Folder

        from ...local.erasing import erase_from

        erased = erase_from(Folder(path), conditions, for_good=yes)
    else:
        import asyncio

        from ...pull.erasing import erase_from_application

        application = NameSettings(name=name or "").name
        erased = asyncio.run(erase_from_application(connection, application, conditions, wait if yes else None))
    found = f"{counted(erased.tuples, 'tuple')} in {counted(erased.sections, 'section')}"
    found += f", and {counted(erased.rejects, 'rejected record')}" * bool(erased.rejects)
    if as_json:
        click.echo(msgspec.json.encode(msgspec.to_builtins(erased) | {"erased": yes}))
    else:
        click.echo(f"Erased {found}." if yes else f"Found {found}. Add --yes to erase them for good.")
