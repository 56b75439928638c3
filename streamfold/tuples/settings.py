"""Settings for reading tuples."""

from typing import Annotated

from streamfold.settings import Settings, about


class InputSettings(Settings, frozen=True, kw_only=True):
    keep: Annotated[
        tuple[str, ...], about("Columns to store exactly and leave out of the features: ids, labels.", common=True)
    ] = ()
    time_column: Annotated[str | None, about("The column that holds each tuple's time.", common=True)] = None
    grid_columns: Annotated[
        tuple[str, ...], about("Columns to cluster on, stored exactly. By default, all features.", common=True)
    ] = ()
    columns: Annotated[tuple[str, ...], about("The only columns to use as features; the others are kept.")] = ()
    categories: Annotated[tuple[str, ...], about("Columns to treat as categories.")] = ()
    precision: Annotated[
        dict[str, float] | None, about("A column's own tolerance in its own units, as NAME=0.01; 0 means exact.")
    ] = None
    profile: Annotated[str | None, about("A TOML profile, as `streamfold inspect` prints it.")] = None
