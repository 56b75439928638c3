"""Settings for reading tuples."""

from typing import Annotated, Literal

from streamfold.errors import SettingError
from streamfold.settings import Settings, about

DateOrder = Literal["dmy", "mdy"]
Decimal = Literal[".", ","]


class InputSettings(Settings, frozen=True, kw_only=True):
    keep: Annotated[tuple[str, ...], about("Columns to leave out of the features: ids, labels.", common=True)] = ()
    time_column: Annotated[str | None, about("The column that holds each tuple's time.", common=True)] = None
    grid_columns: Annotated[
        tuple[str, ...], about("Columns to cluster on. By default, all features.", common=True)
    ] = ()
    columns: Annotated[tuple[str, ...], about("The only columns to use as features; the others are kept.")] = ()
    categories: Annotated[tuple[str, ...], about("Columns to treat as categories.")] = ()
    drop: Annotated[tuple[str, ...], about("Fields never to store, by name or by a pattern such as user.*.")] = ()
    headers: Annotated[tuple[str, ...], about("Headers of messages to store, as the columns headers.NAME.")] = ()
    profile: Annotated[str | None, about("A TOML profile, as `streamfold inspect` prints it.")] = None
    missing: Annotated[tuple[str, ...], about("Values that mean missing, such as -200.")] = ()
    date_order: Annotated[
        DateOrder | None, about("dmy or mdy, for dates like 01/02/2024. By default, the data must show which.")
    ] = None
    time_format: Annotated[
        str | None,
        about("The time column's spelling: a strptime pattern; s, ms, us or ns since 1970; or serial, as in Excel."),
    ] = None
    decimal: Annotated[Decimal | None, about("The decimal mark, '.' or ','. By default, the data must show which.")] = (
        None
    )
    delimiter: Annotated[str | None, about("What separates a table's cells: a character, tab or space.")] = None
    header: Annotated[bool | None, about("Whether a table's first row names its columns: true or false.")] = None
    encoding: Annotated[str, about("The encoding of text files.")] = "utf-8"
    first_index: Annotated[
        int | None, about("An svmlight file's first index. By default 1, unless 0 occurs in the files.")
    ] = None
    schema_registry: Annotated[str | None, about("The URL of the Schema Registry, for Avro and Protobuf.")] = None
    schema_registry_auth: Annotated[
        str | None, about("The Schema Registry's credentials, as USER:PASSWORD.", secret=True)
    ] = None
    protobuf_descriptor: Annotated[
        str | None, about("A descriptor set from `protoc`, for Protobuf messages with no registry.")
    ] = None
    protobuf_message: Annotated[
        str | None, about("The messages' type in it, such as shop.Order. By default the last file's only one.")
    ] = None

    def __post_init__(self) -> None:
        if self.first_index not in (None, 0, 1):
            raise SettingError(f"first_index cannot be {self.first_index}: it must be 0 or 1.")
        if self.separator is not None and self.separator not in set("\t !#$%&'*+,-./:;=@\\^_|~\x01\x1f"):
            raise SettingError(f"delimiter cannot be {self.delimiter!r}: give one punctuation mark, tab or space.")
        if self.schema_registry and not self.schema_registry.startswith(("http://", "https://")):
            raise SettingError("schema_registry must be a URL that starts with http:// or https://.")
        if "@" in (self.schema_registry or ""):
            raise SettingError(
                "Give the Schema Registry's credentials in STREAMFOLD_SCHEMA_REGISTRY_AUTH, not its URL."
            )
        if ":" not in (self.schema_registry_auth or ":"):
            raise SettingError("schema_registry_auth must be USER:PASSWORD.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise SettingError(f"There is no encoding {self.encoding!r}. Try utf-8, utf-16 or cp1252.") from None
        features = {*self.columns, *self.categories, *self.grid_columns}
        if both := features & {*self.keep, self.time_column}:
            raise SettingError(f"The column {min(both)!r} cannot be a feature and also be kept, or be the time.")

    @property
    def separator(self) -> str | None:
        return {"tab": "\t", "\\t": "\t", "space": " "}.get(self.delimiter or "", self.delimiter)

    @property
    def named(self) -> set[str]:
        """Every column that a setting names."""
        times = [self.time_column] if self.time_column else []
        return {*self.keep, *times, *self.grid_columns, *self.columns, *self.categories}
