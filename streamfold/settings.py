"""What all groups of settings share: how one is declared, and how values from any source are checked.

A group is a `Settings` struct beside the code that it steers. The command line, the environment, TOML files and the
manual all take their names, defaults and help from these declarations, so their modules import nothing heavy.
"""

import difflib
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar, get_args

import msgspec

from streamfold.errors import SettingError


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """A group of settings. Checks across fields go in `__post_init__`, which raises `SettingError`."""


Group = TypeVar("Group", bound=Settings)


def about(description: str, *, common: bool = False, secret: bool = False, **limits: Any) -> msgspec.Meta:
    """Annotate a setting. `--help` lists common ones first; a secret has no flag, since `ps` would show it."""
    return msgspec.Meta(description=description, extra={"common": common, "secret": secret}, **limits)


class Setting(NamedTuple):
    name: str
    annotation: Any
    default: Any
    description: str
    common: bool
    secret: bool

    @property
    def kinds(self) -> set[type]:
        """The `msgspec.inspect` types that a value may have."""
        info = msgspec.inspect.type_info(self.annotation)
        info = info.type if isinstance(info, msgspec.inspect.Metadata) else info
        options = info.types if isinstance(info, msgspec.inspect.UnionType) else (info,)
        return {type(option) for option in options}


def declared(group: type[Settings]) -> list[Setting]:
    found = []
    for field in msgspec.structs.fields(group):
        meta = get_args(field.type)[-1]
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        found.append(Setting(field.name, field.type, default, meta.description, **meta.extra))
    return found


def variable(name: str) -> str:
    return "STREAMFOLD_" + name.upper()


def in_environment(group: type[Settings]) -> dict[str, str]:
    """The group's settings that variables give. An empty one, as Compose leaves for `${UNSET}`, gives none."""
    return {name: value for name in group.__struct_fields__ if (value := os.environ.get(variable(name)))}


def refuse_unknown(names: Iterable[str], *groups: type[Settings]) -> None:
    known = [name for group in groups for name in group.__struct_fields__]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            raise SettingError(f"There is no setting {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))


def build(group: type[Group], values: Mapping[str, Any]) -> Group:
    """Check and convert those of `values` that belong to `group`. Text is read as a flag would spell it."""
    checked = {}
    for setting in declared(group):
        if setting.name in values:
            checked[setting.name] = _convert(setting, values[setting.name])
        elif setting.default is msgspec.NODEFAULT:
            raise SettingError(f"The setting {setting.name} is required. {setting.description}")
    return group(**checked)


def _convert(setting: Setting, value: Any) -> Any:
    try:
        return msgspec.convert(_plain(value, setting.kinds), setting.annotation, strict=False)
    except msgspec.ValidationError as error:
        shown = "given" if setting.secret else repr(value)
        cause = str(error).replace("`", "").replace(", got str", "")
        raise SettingError(f"{setting.name} cannot be {shown}: {cause}. {setting.description}") from None


def _plain(value: Any, kinds: set[type]) -> Any:
    """Turn numpy values, paths and the text of a flag into the plain values that `kinds` allows."""
    types = msgspec.inspect
    numeric = bool(kinds & {types.IntType, types.FloatType})
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or (types.NoneType in kinds and str(value).strip().lower() == "none"):
        return None
    if types.DictType in kinds and (isinstance(value, dict) or (isinstance(value, str) and "=" in value)):
        pairs = value.items() if isinstance(value, dict) else (pair.rpartition("=")[::2] for pair in value.split(","))
        return {str(name).strip(): _number(item) for name, item in pairs}
    if types.VarTupleType in kinds:
        if isinstance(value, str) and ("," in value or not numeric):
            value = [item.strip() for item in value.split(",") if item.strip()]
        if isinstance(value, Iterable) and not isinstance(value, str):
            return [_number(item) if numeric else str(item) for item in value]
        return _number(value) if numeric else [str(value)]
    if numeric:
        return _number(value)
    # Besides paths: columns of a file with no header are named 0, 1, ..., and people give those as numbers.
    return str(value) if types.StrType in kinds and isinstance(value, int | os.PathLike) else value


def _number(value: Any) -> Any:
    """The number that `value` spells, if it spells one."""
    if isinstance(value, str):
        for kind in (int, float):
            with suppress(ValueError):
                return kind(value)
        return value
    return value.tolist() if hasattr(value, "tolist") else value


_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def duration(text: str) -> int | None:
    """The microseconds in `500ms`, `10s`, `10m`, `1.5h`, `1d` or `2w`; None if `text` is not a duration."""
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(ms|s|m|h|d|w)\s*", text)
    return round(float(match[1]) * _SECONDS[match[2]] * 1e6) if match else None
