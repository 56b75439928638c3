"""The `streamfold` command: its list of commands, and how it ends."""

import atexit
import gc
import sys
from importlib import import_module

import click

from streamfold.errors import StreamfoldError

#: Each command, in the order of `--help`, with the module under `commands` that has a function of its name.
COMMANDS = {
    "demo": "demo",
    "run": "run",
    "inspect": "inspect",
    "info": "info",
    "sql": "sql",
    "cluster": "mine",
    "neighbors": "mine",
    "outliers": "mine",
    "members": "live",
    "components": "mine",
    "regrid": "live",
    "export": "export",
    "compact": "compact",
    "verify": "verify",
    "erase": "erase",
    "report": "report",
    "worker": "worker",
    "send": "send",
    "watch": "watch",
    "pull": "pull",
    "replay": "replay",
    "topics": "topics",
    "reset": "topics",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f".commands.{COMMANDS[cmd_name]}", __package__), cmd_name)

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (StreamfoldError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="streamfold")
def streamfold() -> None:
    """Keep every tuple of a stream of records or vectors in a few bytes, and follow its live density clusters.

    \b
    Examples:
      streamfold demo
      streamfold run flows.csv --out flows
      streamfold worker --broker localhost:9092 --topic flows --name net
    """


class _WithoutPandas:
    """Arrow imports pandas wherever it is installed. No command needs it, and it doubles the time to start."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def main() -> None:
    # Imports make a great many objects that last, and looking through them for garbage takes a tenth of a short run.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)
    sys.meta_path.insert(0, _WithoutPandas())
    streamfold(prog_name="streamfold")
