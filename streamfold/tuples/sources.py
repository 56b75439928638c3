"""Batches from files and from Python objects."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamfold.errors import InputError
from streamfold.tuples.batch import Batch
from streamfold.tuples.convert import convert
from streamfold.tuples.inference.infer import infer, is_sample
from streamfold.tuples.inference.overrides import given_profile, with_roles
from streamfold.tuples.inference.revision import Reviser
from streamfold.tuples.origins import records_of
from streamfold.tuples.profile import VECTOR, Profile
from streamfold.tuples.records import Records, Reject
from streamfold.tuples.reshaping import arranged
from streamfold.tuples.settings import InputSettings
from streamfold.tuples.values.raw import is_matrix
from streamfold.tuples.values.times import ABSENT

__all__ = ["FileStart", "Reject", "read"]


class FileStart(NamedTuple):
    """The file at this position among those given begins with the record at this offset."""

    file: int
    offset: int


def read(
    data: Any,
    settings: InputSettings,
    profile: Profile | None = None,
    last_time: int | None = None,
    *,
    on_reject: Callable[[Reject], None] | None = None,
    on_progress: Callable[[int], None] | None = None,
    on_file: Callable[[FileStart], None] | None = None,
    revise: bool = False,
) -> Iterator[Batch]:
    """The tuples of `data`, in batches whose profile may grow. A batch is empty if all its records were bad.

    `data` is an array, a sparse matrix, a data frame, an Arrow table, a path, "-" for standard input, or an iterable
    of records, or of batches of any of those. Offsets number its records from 0, bad ones too. A bad record goes to
    `on_reject`, or else raises InputError. `on_progress` gets the bytes of input files consumed so far. `profile` and
    `last_time` are those of an archive being added to. The profile's revision rises if the settings give it other
    roles, and with `revise` also where the stream turns out to differ from its start.
    """
    profile = given_profile(settings) if profile is None else with_roles(profile, settings)
    given, reviser = profile, Reviser(settings)
    parts = _spelled_alike(records_of(_as_rows(data, profile), settings, profile, on_progress), profile)
    offset, origin = 0, None
    while first := (first_records(parts) if profile is None else list(islice(parts, 1))):
        if profile is None and (profile := infer(first, settings, live=revise and first[-1].paused)):
            _require_features(profile)
        while first:
            part = first.pop(0)
            if on_file and part.origin != origin:
                on_file(FileStart(origin := part.origin, offset))
            if profile is None:
                report(part, dict.fromkeys(range(part.length), "it has no values") | part.faults, offset, on_reject)
            else:
                if given and not offset:
                    _refuse_strangers(part, given)
                batch, faults = convert(part, profile, settings)
                if len(faults) == part.length > 0 and not part.faults:
                    _refuse_other_shape(part, profile, next(iter(faults.values())))
                if revise and (revised := reviser.see(batch)):
                    batch = batch.conformed(revised)
                report(part, faults, offset, on_reject)
                profile, times = batch.profile, _filled(batch.times, last_time)
                last_time = last_time if times is None or not len(times) else int(times[-1])
                yield replace(batch, offsets=batch.offsets + offset, times=times)
            offset += part.length


def first_records(parts: Iterator[Records]) -> list[Records]:
    """Enough to judge a profile by, or what a slow pipe has."""
    first = []
    for part in parts:
        first.append(part)
        if part.paused or is_sample(first):
            break
    return first


def report(part: Records, faults: dict[int, str], offset: int, on_reject: Callable[[Reject], None] | None) -> None:
    for reject in part.rejects(faults, offset):
        if on_reject is None:
            raise InputError(f"{reject}.")
        on_reject(reject)


def _as_rows(data: Any, profile: Profile | None) -> Any:
    """A flat array is a column of numbers, unless it is just one tuple of a known stream."""
    flat = isinstance(data, np.ndarray) and profile is not None and data.shape == (profile.width,)
    return data[None] if flat and not data.dtype.names else data


def _require_features(profile: Profile) -> None:
    if not profile.numeric and not profile.categories:
        names = ", ".join(name[:30] for name in list(profile.by_name)[:12])
        raise InputError(
            f"There is nothing to factor or cluster: all columns ({names}) look like ids, times or free text. "
            "Name the features with --columns or --categories, or check --delimiter."
        )


def _spelled_alike(parts: Iterator[Records], profile: Profile | None) -> Iterator[Records]:
    """A later file may spell the same column in another case. One that lacks the header of the others is refused."""
    known = dict.fromkeys(profile.by_name if profile else ())
    for part in parts:
        if not part.columns.keys() <= known.keys():
            absent = {name.casefold(): name for name in known if name not in part.columns}
            names = [name if name in known else absent.pop(name.casefold(), name) for name in part.columns]
            if part.origin and known and known.keys().isdisjoint(names) and VECTOR not in (*known, *names):
                raise InputError(
                    f"{part.file} has none of the columns of the files before it: it has {', '.join(names[:5])}, and "
                    f"they have {', '.join(islice(known, 5))}. Give all the same header, or archive them apart."
                )
            part = replace(part, columns=dict(zip(names, part.columns.values(), strict=True)))
            known |= dict.fromkeys(names)
        yield part


def _refuse_strangers(part: Records, profile: Profile) -> None:
    """Input that begins with nothing in common with the stream that it is added to is a mistake in the command."""
    if part.columns and not profile.judged and profile.by_name.keys().isdisjoint(arranged(part, profile).columns):
        names = ", ".join(list(profile.by_name)[:5]) + (", ..." if len(profile.columns) > 5 else "")
        form = "arrays, as its tuples are" if names == VECTOR else f"records with its columns ({names})"
        raise InputError(f"{part.file or 'The data'} does not fit the stream: it is not {form}.")


def _refuse_other_shape(part: Records, profile: Profile, cause: str) -> None:
    """A whole array or table of another shape is a mistake in the command, not so many bad rows."""
    vector: Any = part.columns.get(VECTOR)
    known = profile.by_name.get(VECTOR)
    other_width = is_matrix(vector) and known and not known.sparse and vector.shape[1] != known.width
    if other_width or (part.length > 100 and cause.startswith("it is not")):
        raise InputError(f"{part.file or 'The data'} does not fit the stream: each record is refused because {cause}.")


def _filled(times: np.ndarray | None, last: int | None) -> np.ndarray | None:
    """A tuple with no time takes that of the one before it. Its time column stays missing."""
    if times is None or not (absent := times == ABSENT).any():
        return times
    first = last if last is not None else 0 if absent.all() else times[~absent][0]
    latest = np.maximum.accumulate(np.where(absent, -1, np.arange(len(times))))
    return np.where(latest < 0, first, times[latest])
