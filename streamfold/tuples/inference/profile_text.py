"""A profile as text: TOML to edit and pass back, and a few lines to read."""

import math
import tomllib
from pathlib import Path

import msgspec
import tomli_w
from msgspec.structs import replace

from streamfold.errors import SettingError
from streamfold.tuples.declared import declared_type
from streamfold.tuples.limits import MAX_DENSE_WIDTH, MAX_SPARSE_WIDTH
from streamfold.tuples.profile import Column, Profile
from streamfold.tuples.values.raw import is_number

_PREFACE = """\
# Edit this and pass it back with --profile FILE. A role is vector, number, category, time or kept.
# Vectors, numbers and categories are the features. A type widens by itself where a value needs that.
"""
_NUMBER_TYPES = (*(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)), "float16", "float32", "bool")


def to_toml(profile: Profile) -> str:
    """Each column is a table of its own, without the keys that have their default."""
    defaults = {field.name: field.default for field in msgspec.structs.fields(Column)}
    content = {"grid_columns": profile.grid_columns, "missing": profile.missing, "drop": profile.drop}
    text = _PREFACE + tomli_w.dumps(content)
    for column in profile.columns:
        keys = {key: v for key, v in msgspec.to_builtins(replace(column, guess=None)).items() if v != defaults[key]}
        text += "\n[[columns]]\n" + tomli_w.dumps(keys).replace("\n[levels]\n", "[columns.levels]\n")
    return text


def from_toml(text: str) -> Profile:
    """Raises ValueError with the cause. A column whose role was edited gets a type that suits the role."""
    profile = msgspec.convert(tomllib.loads(text), Profile)
    if not profile.columns or len(profile.by_name) < len(profile.columns):
        raise ValueError("it must list columns, each under a name of its own")
    if sum(column.role == "time" for column in profile.columns) > 1:
        raise ValueError("only one column may be the time")
    for name in profile.grid_columns:
        if name not in profile.by_name or profile.by_name[name].role in ("kept", "time"):
            raise ValueError(f"grid_columns names {name!r}, which is not a feature")
    return replace(profile, columns=tuple(_checked(column) for column in profile.columns))


def load_profile(path: str) -> Profile:
    try:
        return from_toml(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise SettingError(f"Cannot use the profile {path}: {str(error).replace('`', '')}") from None


def describe(profile: Profile) -> list[str]:
    """One line for each role that a column has, and one for the grid's columns."""
    groups: dict[str, list[str]] = {}
    for column in profile.columns:
        groups.setdefault(_title(column), []).append(_label(column))
    if profile.grid_columns:
        groups["clustered on"] = list(profile.grid_columns)
    # Every column that is left out of the features is named, however many there are.
    return [
        f"{title}: {', '.join(names) if title in ('kept', 'empty so far') else _some(names)}"
        for title, names in groups.items()
    ]


def _checked(column: Column) -> Column:
    widest = 1 if column.role != "vector" else MAX_SPARSE_WIDTH if column.sparse else MAX_DENSE_WIDTH
    if column.role != "vector" and (column.width != 1 or column.sparse):
        column = replace(column, width=1, sparse=False, type="string")
    if not 1 <= column.width <= widest:
        raise ValueError(f"the width of {column.name!r} must be from 1 to {widest:,}")
    if not (0 < column.knee < math.inf and 0 < column.scale < math.inf and 0 <= (column.precision or 0) < math.inf):
        raise ValueError(f"the knee and scale of {column.name!r} must be above 0, and its precision 0 or more")
    kind, _ = column.arrow_type, declared_type(column)  # Each raises if there is no such type.
    if column.role == "vector":
        return column if column.type in _NUMBER_TYPES else replace(column, type="float64")
    if column.role == "number":
        return replace(column, type="float64") if column.blank else column
    if column.role == "time" and column.type == "string":
        return replace(column, type="timestamp[us]")
    if column.role != "time" and (column.center, column.scale) != (0, 1) and is_number(kind):
        return replace(column, by_value=True)  # It was a number, and stays a quantity.
    return column


def _title(column: Column) -> str:
    if column.role != "number":
        return "empty so far" if column.blank else {"category": "categories"}.get(column.role, column.role)
    return "numbers" if column.transform == "none" else "heavy-tailed"


def _label(column: Column) -> str:
    if column.role == "vector":
        return f"{column.name} ({column.width:,} {'sparse ' * column.sparse}numbers)"
    if column.time_of_day:
        return f"{column.name} and {column.time_of_day}"
    return f"{column.name} ({column.unit})" if column.unit and column.numeric else column.name


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 16 else f"{', '.join(names[:12])} and {len(names) - 12:,} more"
