"""How settings bear on a profile that already exists: one in a TOML file, an archive or a topic."""

import difflib
from collections.abc import Iterable

from msgspec.structs import replace

from streamfold.errors import SettingError
from streamfold.tuples.inference.profile_text import load_profile
from streamfold.tuples.profile import Column, Profile
from streamfold.tuples.settings import InputSettings


def given_profile(settings: InputSettings) -> Profile | None:
    """The profile in the file that the settings name, with the other settings applied on top."""
    return None if settings.profile is None else _overridden(load_profile(settings.profile), settings)


def check_settings(profile: Profile, settings: InputSettings) -> None:
    """Refuse settings that would change the profile of tuples that are already stored."""
    wanted = given_profile(settings) or _overridden(profile, settings)
    for column in (column for column in wanted.columns if not column.blank):
        stored = profile.by_name.get(column.name, column)
        for aspect in ("role", "transform", "precision"):
            if getattr(stored, aspect) != getattr(column, aspect):
                raise SettingError(
                    f"The stream's column {column.name!r} has the {aspect} {getattr(stored, aspect)}, and the settings "
                    f"ask for {getattr(column, aspect)}. Leave that setting out, or start a new archive."
                )
    if wanted.grid_columns != profile.grid_columns:
        stored = ", ".join(profile.grid_columns) or "all features"
        raise SettingError(f"The stream is clustered on {stored}. Leave grid_columns out, or start a new archive.")


def respelled(settings: InputSettings, names: Iterable[str]) -> InputSettings:
    """The settings with each column spelled as the data has it, whatever its case. An unknown one is an error."""
    names = list(names)
    known = {name.casefold(): name for name in names} | {name: name for name in names}

    def spelled(name: str) -> str:
        if found := known.get(name.strip()) or known.get(name.strip().casefold()):
            return found
        close = difflib.get_close_matches(name, names, n=1)
        listed = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
        remedy = f"Did you mean {close[0]!r}?" if close else f"The columns are: {listed}."
        raise SettingError(f"There is no column {name!r}. {remedy}")

    lists = ("keep", "grid_columns", "columns", "categories")
    return replace(
        settings,
        time_column=settings.time_column and spelled(settings.time_column),
        precision=settings.precision and {spelled(name): value for name, value in settings.precision.items()},
        **{setting: tuple(map(spelled, getattr(settings, setting))) for setting in lists},
    )


def _overridden(profile: Profile, settings: InputSettings) -> Profile:
    settings = respelled(settings, profile.by_name)
    if settings.time_column not in (None, profile.time and profile.time.name):
        raise SettingError(f"The profile does not have {settings.time_column!r} as its time. Leave time_column out.")
    for name in (*settings.columns, *settings.grid_columns):
        if profile.by_name[name].role in ("kept", "time"):
            raise SettingError(f"The profile does not have {name!r} as a feature. Change its role there.")
    return Profile(
        columns=tuple(_column(column, settings) for column in profile.columns),
        grid_columns=settings.grid_columns or profile.grid_columns,
        missing=tuple(dict.fromkeys(profile.missing + settings.missing)),
    )


def _column(column: Column, settings: InputSettings) -> Column:
    name = column.name
    left_out = settings.columns and name not in (*settings.columns, *settings.grid_columns) and column.role != "time"
    role = "category" if name in settings.categories else "kept" if name in settings.keep or left_out else column.role
    if column.blank and (left_out or name in (*settings.keep, *settings.categories)):
        return Column(name=name, role=role, type="int64")
    if role != column.role:
        kind = "string" if column.role == "vector" else column.type
        return Column(name=name, role=role, type=kind, precision=0.0 if column.role == "number" else None)
    if not column.numeric:
        return column
    precision = 0.0 if name in settings.grid_columns and column.precision is None else column.precision
    return replace(column, precision=(settings.precision or {}).get(name, precision))
