"""An experiment's candidates, and the measurements of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from napictl.core.changes import Change
from napictl.core.settings import Setting, Value
from napictl.core.units import SECOND
from napictl.monitor.activity import Activity, ratio, total
from napictl.tune.parsers import FIGURES, LoadReport
from napictl.tune.stats import Summary


class Candidate(NamedTuple):
    """A preset as an experiment tries it."""

    label: str  # the preset's name, and a number if it is named again
    preset: str
    values: Mapping[str, Value]  # only those that are written
    changes: Sequence[Change] = ()  # from the starting state

    def only(self, settings: Sequence[Setting]) -> dict[str, Value]:
        return {s.name: self.values[s.name] for s in settings if s.name in self.values}


class Run(NamedTuple):
    """The measurements of one run of the load command."""

    source: str | None  # the format of the load command's output
    seconds: float
    figures: Mapping[str, float | None]  # by metric
    held: bool = True  # whether the preset was still in force everywhere at the end


def figures_of(report: LoadReport, activity: Activity) -> dict[str, float | None]:
    """Return a run's metrics: the load command's and the host's. Their names are JSON keys."""
    packets = activity.per_second(total(device.packets for device in activity.devices))
    interrupts = activity.per_second(total(device.interrupts for device in activity.devices))
    cpu_ns = None if activity.busy_cpus is None else activity.busy_cpus * SECOND
    return {name: getattr(report, name) for name in FIGURES} | {
        "cpus_busy": activity.busy_cpus,
        "packets_per_second": packets,
        "interrupts_per_second": interrupts,
        "host_interrupts_per_second": activity.per_second(activity.host_interrupts),
        "busy_polled_share": activity.busy_polled_share,
        "interrupts_per_packet": ratio(interrupts, packets),
        "cpu_ns_per_request": ratio(cpu_ns, report.requests_per_second),
    }


@dataclass
class Result:
    """All the measured runs of one candidate."""

    candidate: Candidate
    runs: list[Run] = field(default_factory=list)  # one for each round

    def values(self, metric: str) -> list[float] | None:
        """List a metric's value in each run. None if any run lacks it: that may be the bad one."""
        known = [value for run in self.runs if (value := run.figures[metric]) is not None]
        return known if known and len(known) == len(self.runs) else None

    def summary(self, metric: str) -> Summary | None:
        values = self.values(metric)
        return Summary.of(values) if values else None


def measured(results: Sequence[Result], metric: str) -> bool:
    """True if every run of every candidate has this metric."""
    return all(result.values(metric) for result in results)
