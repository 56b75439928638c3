"""`streamfold inspect`: the profile that a stream would get."""

import click

from streamfold.tuples.settings import InputSettings

from ..options import Command, json_option, with_settings


@click.command(cls=Command)
@click.argument("files", nargs=-1)
@json_option
@with_settings(settings=InputSettings)
def inspect(files: tuple[str, ...], as_json: bool, settings: InputSettings) -> None:
    """Print the profile that would be used, as TOML to edit and pass back."""
    from streamfold.tuples.profile_text import to_toml
    from streamfold.tuples.sources import read

    click.echo(to_toml(next(read(list(files), settings)).profile), nl=False)
