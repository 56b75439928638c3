"""The roles that the user asks for, in place of the guessed ones. They can change at any time."""

import difflib
from collections.abc import Iterable

from msgspec.structs import replace

from streamfold.errors import SettingError
from streamfold.tuples.inference.profile_text import load_profile
from streamfold.tuples.inference.roles import positions
from streamfold.tuples.profile import Asked, Column, Profile
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.raw import is_number
from streamfold.tuples.values.types import is_instant, is_quantity

_LISTS = Asked.__struct_fields__


def asked_in(settings: InputSettings) -> Asked:
    return Asked(**{setting: getattr(settings, setting) for setting in _LISTS})


def assigned(column: Column, asked: Asked, measurable: bool | None = None) -> Column:
    """The column in the role that is asked for, or else in its guessed one. A `measurable` one holds numbers."""
    name, guess = column.name, column.guess or column.role
    if guess in ("vector", "time"):
        return column
    if name in asked.keep:
        role = "kept"
    elif name in asked.categories:
        role = "category"
    elif name in asked.features:
        if measurable is None:
            measurable = guess == "number" or column.blank or is_quantity(column.arrow_type)
        role = "number" if measurable else "category"
    else:
        role = "kept" if asked.columns else guess
    return replace(column, role=role, guess=None if role == guess else guess)


def given_profile(settings: InputSettings) -> Profile | None:
    """The profile in the file that the settings name, with the other settings applied on top."""
    if settings.profile is None:
        return None
    profile = load_profile(settings.profile)
    missing = tuple(dict.fromkeys(profile.missing + settings.missing))
    return _overridden(replace(profile, missing=missing, drop=settings.drop or profile.drop), settings, True)


def with_roles(profile: Profile, settings: InputSettings, *, mining: bool = False, exactly: bool = False) -> Profile:
    """The profile of stored tuples under these settings: the same object if nothing changes.

    Its revision rises if a role does. Each setting that is given replaces its earlier value, and with `exactly` so
    does one that is left out. A stored vector stays one, so only for `mining` does it leave the features; otherwise
    the grid is told to leave it out.
    """
    given = given_profile(settings)
    wanted = _overridden(profile, settings, mining, exactly) if given is None else _as_given(profile, given)
    drop = given.drop if given else settings.drop or (() if exactly else profile.drop)
    same = all(_feature(wanted.by_name[column.name]) == _feature(column) for column in profile.columns)
    if same and wanted.grid_columns == profile.grid_columns:
        later = replace(profile, drop=drop, asked=wanted.asked)  # these also decide for the columns yet to come
        return profile if later == profile else later
    if not wanted.numeric and not wanted.categories:
        raise SettingError("These settings leave no column as a feature.")
    return replace(wanted, drop=drop, revision=profile.revision + 1)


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

    return replace(
        settings,
        time_column=settings.time_column and spelled(settings.time_column),
        **{setting: tuple(map(spelled, getattr(settings, setting))) for setting in _LISTS},
    )


def _feature(column: Column) -> tuple[object, ...]:
    return column.role, column.transform if column.numeric else None


def _as_given(profile: Profile, given: Profile) -> Profile:
    """A profile file gives the roles and the scales. The types are those of the stored tuples."""
    columns = []
    for column in profile.columns:
        other = given.by_name.get(column.name, column)
        if other.blank or column.blank or _feature(other) == _feature(column):
            columns.append(column)
        elif {column.role, other.role} & {"vector", "time"}:
            raise SettingError(
                f"The stream's column {column.name!r} has the role {column.role}, and {other.role} is asked for. "
                "Vectors and the time cannot change: edit the profile, or start a new archive."
            )
        else:
            columns.append(column.judged_as(other))
    return replace(profile, columns=tuple(columns), grid_columns=given.grid_columns, asked=given.asked)


def _overridden(profile: Profile, settings: InputSettings, may_drop_vectors: bool, exactly: bool = False) -> Profile:
    settings = respelled(settings, profile.by_name)
    profile = _timed_by(profile, settings)
    new = asked_in(settings)
    if new.grid_columns == profile.grid_columns != profile.asked.grid_columns:
        new = replace(new, grid_columns=())
    asked = new if exactly else profile.asked.updated(new)
    if asked == profile.asked:
        return profile
    if profile.time and profile.time.name in (*new.features, *new.categories):
        raise SettingError(f"The column {profile.time.name!r} is the time, and cannot be a feature.")
    columns = [_reassigned(column, asked) for column in profile.columns]
    left_out = [column.name for column in columns if column.role == "vector" and asked.leaves_out(column.name)]
    if may_drop_vectors:
        columns = [Column(name=c.name, role="kept", type="string") if c.name in left_out else c for c in columns]
    features = tuple(c.name for c in columns if c.role not in ("kept", "time") and c.name not in left_out)
    place = next(iter(positions([c.name for c in columns if c.role == "number" and c.degrees])), ())
    unasked = profile.asked.grid_columns or any(profile.asked.leaves_out(c.name) for c in profile.numeric)
    grid_columns = asked.grid_columns or (() if unasked else profile.grid_columns) or place
    if not set(grid_columns) <= set(features):
        grid_columns = ()
    if left_out and not may_drop_vectors and not (grid_columns := grid_columns or features):
        raise SettingError("These settings leave no column as a feature.")
    return replace(profile, columns=tuple(columns), grid_columns=grid_columns, asked=asked)


def _timed_by(profile: Profile, settings: InputSettings) -> Profile:
    """With the column that the settings name as its time. Stored tuples keep the times that they have."""
    name = settings.time_column
    if name is None or (new := profile.by_name[name]).role == "time":
        return profile
    if new.role == "vector" or not (new.blank or is_instant(new.arrow_type) or is_number(new.arrow_type)):
        raise SettingError(f"The stream's column {name!r} does not hold times. Leave time_column out.")
    new = replace(new, role="time", guess=None, time_format=settings.time_format or new.time_format)
    columns = (new if c.name == name else replace(c, role="kept") if c.role == "time" else c for c in profile.columns)
    grid_columns = () if name in profile.grid_columns else profile.grid_columns
    return replace(profile, columns=tuple(columns), grid_columns=grid_columns)


def _reassigned(column: Column, asked: Asked) -> Column:
    other = assigned(column, asked)
    if other.role == column.role:
        return other
    if other.role != "number":
        return replace(other, by_value=column.reads_by_value)
    unmeasured = (column.center, column.scale) == (0, 1)
    return replace(other, type="float64" if column.blank else column.type, unmeasured=unmeasured)
