"""An archive's tuples under other roles than they were stored with. Columns are exact, so any can be a feature."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from streamfold.archive.read.parts import Parts, Source
from streamfold.settings import build
from streamfold.tuples.profile import Profile
from streamfold.tuples.settings import InputSettings


class _Recast(Source):
    """The same sections with a layout of their own. It shares the other's cache, and closes with it."""

    def __init__(self, source: Source, roles: Profile) -> None:
        self._source = source
        self.sections = [stored.under(roles) for stored in source.sections]
        self.skipped, self.timed, self.cache = source.skipped, source.timed, source.cache

    def require_open(self) -> None:
        self._source.require_open()


def in_roles(source: Source, settings: Mapping[str, Any]) -> Source:
    """`source` itself if the `settings`, such as `keep` and `columns`, change no role."""
    from streamfold.tuples.inference.overrides import with_roles

    profile = with_roles(source.layout.profile, build(InputSettings, settings), mining=True)
    return source if profile is source.layout.profile else _Recast(source, profile)


def same_tuples(parts: Parts, source: Source) -> Parts:
    """The tuples of `parts` in another view of the same sections."""
    if source is parts.source:
        return parts
    sections = dict(zip(parts.source.sections, source.sections, strict=True))
    return Parts(source, [replace(part, source=source, stored=sections[part.stored]) for part in parts])
