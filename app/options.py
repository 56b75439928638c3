"""Flags, environment variables and TOML keys, all made from the declarations of the settings."""

import functools
import os
import tomllib
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import msgspec

from streamfold.errors import SettingError
from streamfold.settings import Setting, Settings, build, declared, in_environment, refuse_unknown, variable

#: Every group of settings, by the title under which the manual lists it.
GROUPS = {
    "Input": "streamfold.tuples.settings:InputSettings",
    "Factoring": "streamfold.factors.settings:FactorSettings",
    "Archive": "streamfold.archive.settings:ArchiveSettings",
    "Grid": "streamfold.grid.settings:GridSettings",
    "Kafka connection": "streamfold.kafka.connection:Connection",
    "Source topic": "streamfold.kafka.connection:TopicSettings",
    "Application": "streamfold.kafka.connection:NameSettings",
    "Worker": "streamfold.agents.runtime.settings:WorkerSettings",
}

#: The exit status when all is done but for records that were rejected, or left out of the clusters.
INCOMPLETE = 3
_GIVEN = "streamfold.given"

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def groups() -> dict[str, type[Settings]]:
    homes = {title: home.split(":") for title, home in GROUPS.items()}
    return {title: getattr(import_module(module), name) for title, (module, name) in homes.items()}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def given(flags: Mapping[str, Any], config: str | None = None) -> dict[str, Any]:
    """The settings that the user gave. Flags win over the environment, which wins over the TOML file."""
    values = _read_config(config or os.environ.get(variable("config")))
    for group in groups().values():
        values |= in_environment(group)
    return values | {name: value for name, value in flags.items() if value is not None}


def given_now() -> dict[str, Any]:
    """What `given` found for the command that is running: those settings that are not merely defaults."""
    return click.get_current_context().meta[_GIVEN]


def with_settings(**wanted: type[Settings]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a command a flag for each setting of the groups, and pass it each group, checked, under its keyword."""
    settings = [setting for group in wanted.values() for setting in declared(group) if not setting.secret]

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def call(config: str | None, **arguments: Any) -> Any:
            flags = {setting.name: _joined(arguments.pop(setting.name)) for setting in settings}
            values = click.get_current_context().meta[_GIVEN] = given(flags, config)
            return command(**arguments, **{keyword: build(group, values) for keyword, group in wanted.items()})

        click.option("--config", cls=RareOption, metavar="FILE", help="A TOML file of settings.")(call)
        for setting in reversed(settings):
            _option(setting)(call)
        return call

    return decorate


class RareOption(click.Option):
    """An option that `--help` lists after those that most people need."""


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, rare in (("Options", False), ("More settings", True)):
            options = [option for option in self.get_params(ctx) if isinstance(option, RareOption) == rare]
            if records := [record for option in options if (record := option.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(records)


def shown_default(setting: Setting) -> str:
    """A default as a flag would spell it; empty where the description speaks for it."""
    if setting.default in (None, (), msgspec.NODEFAULT):
        return ""
    return str(setting.default).lower() if isinstance(setting.default, bool) else str(setting.default)


def _option(setting: Setting) -> Callable[[Callable[..., Any]], Any]:
    default = shown_default(setting)
    shared: dict[str, Any] = {
        "cls": click.Option if setting.common else RareOption,
        "help": setting.description + (f"  [default: {default}]" if default else ""),
    }
    name = flag(setting.name)
    if setting.kinds == {msgspec.inspect.BoolType}:
        return click.option(f"{name}/--no-{name[2:]}", setting.name, default=None, **shared)
    if setting.kinds & {msgspec.inspect.VarTupleType, msgspec.inspect.DictType}:
        return click.option(name, setting.name, metavar="A,B", multiple=True, **shared)
    return click.option(name, setting.name, metavar="VALUE", **shared)


def _joined(value: Any) -> Any:
    """`--keep a --keep b` means `--keep a,b`."""
    return (",".join(value) or None) if isinstance(value, tuple) else value


def _read_config(path: str | None) -> dict[str, Any]:
    if not path:
        return {}
    try:
        values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingError(f"Cannot read the settings in {path}: {error}") from None
    values = {name.replace("-", "_"): value for name, value in values.items()}
    refuse_unknown(values, *groups().values())
    return values
