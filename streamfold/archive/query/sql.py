"""SQL on an archive, which DuckDB sees as the table `archive`."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from streamfold.archive.query.dataset import ArchiveDataset
from streamfold.archive.read.parts import Parts
from streamfold.errors import SettingError

Parameters = Sequence[Any] | Mapping[str, Any] | None

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
#: All lead to an empty folder, so that DuckDB finds no extension to install or update, and spills nowhere else.
_FOLDERS = "temp_directory", "extension_directory", "custom_extension_repository"


@contextmanager
def answer(parts: Parts, query: str, parameters: Parameters = None) -> Iterator[pa.RecordBatchReader]:
    """The result, as it comes. `parameters` are the values of the query's `?` or `$name`."""
    if not isinstance(query, str):
        raise SettingError(f"The query must be text, not {type(query).__name__}.")
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Iterable | None):
        raise SettingError(f"parameters must be a list for `?`, such as [{parameters!r}], or a dict for `$name`.")
    dataset = ArchiveDataset(parts, coded=True)
    with (
        tempfile.TemporaryDirectory(prefix="streamfold-") as spill,
        duckdb.connect(config=_SETTINGS | dict.fromkeys(_FOLDERS, spill)) as connection,
    ):
        try:
            connection.execute("set TimeZone = 'UTC'; set enable_progress_bar = false; set lock_configuration = true")
            connection.register("archive", dataset)
            if not connection.extract_statements(query):
                raise SettingError("The query is empty. Try: select * from archive limit 5")
            if any(map(_installs, connection.extract_statements(query))):
                raise SettingError("Extensions cannot be added here. Give archive.dataset() to a DuckDB of your own.")
            result = connection.sql(query, params=parameters)
            # A statement such as COPY has no result.
            yield pa.table({}).to_reader() if result is None else result.to_arrow_reader(1 << 16)
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and error.errno:
                raise  # the caller's own, such as a full disk
            unquoted = isinstance(error, duckdb.ParserException) and re.search(r'(?i)(?<!")\boffset\b(?!\s+\d)', query)
            hint = '\nThe column offset is a word of SQL too, so write it as "offset".' if unquoted else ""
            raise dataset.fault or SettingError(f"The query failed. {error}{hint}") from None


def _installs(statement: duckdb.Statement) -> bool:
    try:
        return statement.type == duckdb.StatementType.LOAD
    except ValueError:  # UPDATE EXTENSIONS is a type that Python has no name for
        return True
