"""How an archive shows itself at a prompt and in a notebook. It reads no section's tuples."""

from __future__ import annotations

import html
from collections import defaultdict

from streamfold.archive.folder import Folder
from streamfold.archive.read.parts import Parts
from streamfold.archive.read.sections import to_datetime

_MOST_NAMES = 8


def as_text(parts: Parts, folder: Folder | None) -> str:
    title, facts = _described(parts, folder)
    return "\n".join([title, *(f"  {name:<12}{fact}" for name, fact in facts.items())])


def as_html(parts: Parts, folder: Folder | None) -> str:
    title, facts = _described(parts, folder)
    cell = '<{0} style="text-align: left">{1}</{0}>'.format
    rows = "".join(f"<tr>{cell('th', name)}{cell('td', html.escape(fact))}</tr>" for name, fact in facts.items())
    return f"<p><b>{html.escape(title)}</b></p><table>{rows}</table>"


def _described(parts: Parts, folder: Folder | None) -> tuple[str, dict[str, str]]:
    if parts.source.closed:
        return "Archive, closed", {}
    layout, entries = parts.layout, [part.stored.entry for part in parts]
    whole = sum(stored.entry.tuples for stored in parts.source.sections)
    tuples = f"{parts.tuples:,}" + (f" of {whole:,}" if parts.tuples < whole else "")
    title = f"Archive: {tuples} tuples × {layout.width:,}{' sparse' * layout.sparse} features"
    facts = {"folder": str(folder.path) if folder else "none: it is in memory"}
    if entries:
        size = sum(entry.size for entry in entries) / sum(entry.tuples for entry in entries)
        partitions = len({part.stored.partition for part in parts})
        facts["sections"] = f"{len(entries):,} in {partitions:,} partition{'s' * (partitions > 1)}"
        facts["stored"] = f"{size:,.1f} bytes a tuple"
        outlines = [entry.extent.outline for entry in entries]
        greatest = max(outline.greatest_error for outline in outlines)
        unbounded = ", with no bound" if any(outline.tolerance is None for outline in outlines) else ""
        facts["error"] = f"at most {greatest:.3g} in scaled units{unbounded}" if greatest else "none"
        if layout.summary.rounding and not layout.summary.bounds:
            facts["error"] = f"none but the rounding of {len(layout.summary.rounding):,} of its columns"
    if times := [entry.extent.times for entry in entries if entry.extent.times]:
        ends = min(time.first for time in times), max(time.last for time in times)
        within = "within " * (parts.tuples < whole)
        facts["times"] = within + " to ".join(f"{to_datetime(end):%Y-%m-%d %H:%M:%S}" for end in ends) + " UTC"
    names = defaultdict(list)
    for column in layout.profile.columns:
        names[column.role].append(repr(column.name) + (f" ({column.width:,})" if column.role == "vector" else ""))
    for role, own in names.items():
        facts[role] = ", ".join(own[:_MOST_NAMES]) + f" and {len(own) - _MOST_NAMES:,} more" * (len(own) > _MOST_NAMES)
    if parts.source.skipped:
        facts["left out"] = f"{len(parts.source.skipped):,} damaged sections: see .skipped"
    return title, facts
