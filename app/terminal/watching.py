"""Updates and events as a person reads them in a terminal."""

from typing import Any

import click
import msgspec

from streamfold.grid.publish.updates import Event, Update, group_words

from .progress import printable

_SHOWN_CLUSTERS = 6
_SHOWN_COLUMNS = 4
_COLOURS = {"appear": "green", "vanish": "red", "merge": "blue", "split": "magenta", "flood": "yellow"}


def update_lines(update: Update) -> str:
    """A line for the window, then one for each of the largest clusters and for each event."""
    window, largest = update.window, sorted(update.clusters, key=lambda cluster: -cluster.distinct)
    counts = (
        f"{window.tuples:,} tuples, {window.distinct:,} distinct, {window.noise / max(window.distinct, 1):.0%} noise"
    )
    counts += f", {window.late:,} late" * bool(window.late)
    counts += f", {window.overflow:,} past max_groups" * bool(window.overflow)
    lines = [
        f"{click.style(f'#{cluster.id}', bold=True)} {cluster.distinct:,}  {printable(cluster.description)}".rstrip()
        for cluster in largest[:_SHOWN_CLUSTERS]
    ]
    lines += [f"and {len(largest) - _SHOWN_CLUSTERS} more"] * (len(largest) > _SHOWN_CLUSTERS)
    lines += [_story(update, event) for event in update.events]
    return "\n    ".join([f"{_when(update)}  {counts}" + "  no clusters" * (not largest), *lines])


def event_lines(update: Update, event: Event, examples: list[dict[str, Any]]) -> str:
    lines = [f"{_when(update)}  {_story(update, event)}"]
    for example in examples:
        record = example["record"]
        text = (
            "(expired, or Avro with no STREAMFOLD_SCHEMA_REGISTRY)"
            if record is None
            else printable(msgspec.json.encode(record).decode())
        )
        place = click.style(f"{example['partition']}/{example['offset']}/{example['row']}", dim=True)
        lines.append(f"    {place}  {text}")
    return "\n".join(lines)


def _when(update: Update) -> str:
    time = printable(update.window.end or "")[:19].replace("T", " ")
    group = "".join(f"  {word}" for word in group_words(update.group)).replace("\n", " ")
    return click.style(f"{time} {update.seq:>6}", dim=True) + printable(group)


def _story(update: Update, event: Event) -> str:
    before, after = (", ".join(f"#{each}" for each in ids) for ids in (event.from_, event.to))
    words = [f"{before} → {after}" if before and after else before or after]
    words.append(printable(event.description) or _place(update, event) * (event.type == "appear"))
    if event.type == "appear":
        words.append("(start-up)" if event.startup else f"(seen before as #{event.previous})" * event.seen_before)
    if event.type == "flood":
        words.append(f"{event.copies:,} copies")
    return " ".join([click.style(f"{event.type:6}", fg=_COLOURS[event.type], bold=True), *filter(None, words)])


def _place(update: Update, event: Event) -> str:
    """For updates of format 1, which have no descriptions."""
    cluster = next((cluster for cluster in update.clusters if cluster.id in event.to), None)
    if cluster is None or not update.columns or len(update.columns) > _SHOWN_COLUMNS:
        return ""
    pairs = zip(update.columns, cluster.centroid, strict=False)
    return "at " + ", ".join(f"{printable(name)}={value:.6g}" for name, value in pairs)
