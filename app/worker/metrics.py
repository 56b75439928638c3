"""A worker's figures for Prometheus."""

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ...agents.runtime.figures import About, Figures, GridFigures, PartitionFigures, declared

_SCOPES = {PartitionFigures: "partition", GridFigures: "grid", Figures: "worker"}


def registry(figures: Figures) -> CollectorRegistry:
    made = CollectorRegistry()
    made.register(_Figures(figures))
    ProcessCollector(registry=made)
    return made


def manual() -> str:
    """The table of metrics in docs/operations.md."""
    rows = [
        f"| `{_name(field, about)}` | {scope} | {about.help} |"
        for group, scope in _SCOPES.items()
        for field, about in declared(group)
    ]
    return "\n".join(["| Metric | Of | Meaning |", "|---|---|---|", *rows])


class _Figures(Collector):
    def __init__(self, figures: Figures) -> None:
        self._figures = figures

    def collect(self) -> Iterator[Metric]:
        figures = self._figures
        figures.measure()
        yield from _families(Figures, [], {(): [figures]})
        yield from _families(GridFigures, [], {(): list(figures.grids.values())} if figures.grids else {})
        by_partition = {(str(number),): [each] for number, each in figures.partitions.items()}
        yield from _families(PartitionFigures, ["partition"], by_partition)


def _families(group: type, labels: list[str], sources: Mapping[tuple[str, ...], Sequence[object]]) -> Iterator[Metric]:
    """For each set of the labels' values, the sum over its sources."""
    for field, about in declared(group):
        kind = CounterMetricFamily if about.kind == "counter" else GaugeMetricFamily
        family = kind(_name(field, about), about.help, labels=labels)
        for values, summed in sources.items():
            family.add_metric(values, float(sum(getattr(each, field) for each in summed)))
        yield family


def _name(field: str, about: About) -> str:
    return f"streamfold_{field}" + ("_total" if about.kind == "counter" else "")
