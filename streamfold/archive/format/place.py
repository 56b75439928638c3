"""Named files in a folder or under a bucket's URL, through obstore. A file is written whole or not at all."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cached_property
from typing import IO, TYPE_CHECKING, NamedTuple

from obstore import exceptions
from obstore.store import from_url

from streamfold.archive.format.store import ByteRange, map_requests
from streamfold.errors import ArchiveError, SettingError

if TYPE_CHECKING:
    from obstore.store import ObjectStore, RetryConfig

_SCHEMES = ("s3", "gs", "az")
_SECRET_VARIABLE = re.compile(r"(AWS|GOOGLE|AZURE)_.*(KEY|SECRET|TOKEN)(_ID)?")
#: A bucket that has not answered for so long is reported.
_PATIENCE = timedelta(seconds=10)
_RETRIES: RetryConfig = {"max_retries": 100, "retry_timeout": _PATIENCE, "backoff": {"max_backoff": _PATIENCE / 5}}
#: obstore's own gap of 1 MB would fetch the columns between those that are wanted.
_GAP_BYTES = 4096


class Listed(NamedTuple):
    size: int
    modified: datetime


def bucket_at(text: str) -> Place | None:
    """None if `text` is a path, and no URL."""
    # pathlib leaves one slash of a URL's two.
    url = re.fullmatch(rf"(?is)(?:([a-z][a-z0-9+]+)://|({'|'.join(_SCHEMES)}):/)(.*)", text)
    if url is None:
        return None
    scheme, rest = (url[1] or url[2]).lower(), url[3].rstrip("/")
    if scheme not in _SCHEMES:
        raise SettingError(f"An archive lives in a folder, or at s3://, gs:// or az://, and not at {scheme}://.")
    if not re.fullmatch(r"[\w.-]+(/[^?#]*)?", rest):
        raise SettingError(
            f"Write the URL as {scheme}://BUCKET/PREFIX, with no ? or #. Credentials and the endpoint come from the "
            "environment, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL."
        )
    return Place(f"{scheme}://{rest}")


class Place:
    """A prefix in a bucket. Credentials are whatever obstore finds in the environment."""

    remote = True

    def __init__(self, url: str) -> None:
        self._url = url

    def __str__(self) -> str:
        return self._url

    @cached_property
    def _objects(self) -> ObjectStore:
        return from_url(self._url, retry_config=_RETRIES)

    def get(self, name: str) -> bytes | None:
        with self._failures("read"), suppress(FileNotFoundError):
            return bytes(self._objects.get(name).bytes())
        return None

    def get_ranges(self, name: str, ranges: Sequence[ByteRange]) -> list[bytes] | None:
        """None if there is no such file. What lies past its end comes back short."""
        starts, ends = zip(*ranges, strict=True)
        with self._failures("read"), suppress(FileNotFoundError):
            try:
                return list(map(bytes, self._objects.get_ranges(name, starts=starts, ends=ends, coalesce=_GAP_BYTES)))
            except exceptions.GenericError as error:
                # A range that starts past the end has no error class of its own.
                if "status code: 416" not in str(error):
                    raise
                whole = bytes(self._objects.get(name).bytes())
                return [whole[start:stop] for start, stop in ranges]
        return None

    def listing(self, folder: str = "") -> dict[str, Listed]:
        """Every file below `folder`, by its full name."""
        with self._failures("list"):
            found = self._objects.list(folder or None, chunk_size=1000).collect()
        return {each["path"]: Listed(each["size"], each["last_modified"]) for each in found}

    def names(self, folder: str = "") -> list[str]:
        """The files that lie in `folder` itself."""
        with self._failures("list"):
            return [each["path"] for each in self._objects.list_with_delimiter(folder or None)["objects"]]

    def put(self, files: Sequence[tuple[str, bytes | IO[bytes]]]) -> None:
        """On return they are all durable. Until then, a power cut may leave any of them cut short."""
        with self._failures("write to"):
            map_requests(self.remote, lambda file: self._objects.put(*file, use_multipart=False), files)

    def replace(self, name: str, data: bytes) -> None:
        """Whatever happens, the file is either as it was or `data`."""
        self.put([(name, data)])

    def create(self, name: str, data: bytes) -> bool:
        """Like `replace`, but False if another writer has made the file first."""
        with self._failures("write to"):
            try:
                self._objects.put(name, data, mode="create")
            except exceptions.AlreadyExistsError:
                # A request that is tried again can meet its own first attempt.
                return self.get(name) == data
        return True

    def delete(self, names: Sequence[str]) -> None:
        def delete_one(name: str) -> None:
            with suppress(FileNotFoundError):
                self._delete(name)

        with self._failures("delete from"):
            map_requests(self.remote, delete_one, names)

    def _delete(self, name: str) -> None:
        self._objects.delete(name)

    @contextmanager
    def _failures(self, action: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.BaseError, OSError, ValueError) as error:
            raise ArchiveError(f"Cannot {action} {self}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    """obstore's first line. A server's answer may quote the request, and a URL may be signed, so neither is shown."""
    text = str(error)
    code = re.search(r"<Code>(\w+)</Code>", text)
    line = re.sub(r"\?\S+|(?<=://)[^/\s]*@", "", re.split(r"\n|:? ?<\?xml|:? ?<Error", text)[0])
    for variable, value in os.environ.items():
        if len(value) > 3 and _SECRET_VARIABLE.fullmatch(variable):
            line = line.replace(value, "***")
    return line + (f" ({code[1]})" if code else "")
