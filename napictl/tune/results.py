"""What an experiment tries, and what it finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from napictl.settings import Value
from napictl.tune.noise import Summary
from napictl.tune.readers import FIGURES, Reading
from napictl.units import SECOND


class Candidate(NamedTuple):
    label: str  # the preset's name, and a number if it is named again
    preset: str
    values: Mapping[str, Value]  # only those that are written


class Usage(NamedTuple):
    """What napictl measures itself during one run."""

    cpus_busy: float | None = None
    packets_per_second: float | None = None
    interrupts_per_second: float | None = None  # of the devices' own vectors
    host_interrupts_per_second: float | None = None  # of every kind, timers included
    busy_polled_share: float | None = None


Figures = Mapping[str, float | None]
METRICS = (*FIGURES, *Usage._fields, "interrupts_per_packet", "cpu_ns_per_request")


def figures_of(reading: Reading, usage: Usage) -> Figures:
    cpu_ns = None if usage.cpus_busy is None else usage.cpus_busy * SECOND
    derived = (
        _ratio(usage.interrupts_per_second, usage.packets_per_second),
        _ratio(cpu_ns, reading.requests_per_second),
    )
    return dict(zip(METRICS, (*reading[1:], *usage, *derived), strict=True))


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


class Run(NamedTuple):
    source: str | None  # the format of the load command's output
    seconds: float
    figures: Figures
    held: bool = True  # whether the preset was still in force everywhere at the end


@dataclass
class Result:
    candidate: Candidate
    runs: list[Run] = field(default_factory=list)  # one for each round

    def values(self, metric: str) -> list[float] | None:
        """None unless every run has it: the runs that lack it may be the bad ones."""
        known = [value for run in self.runs if (value := run.figures[metric]) is not None]
        return known if known and len(known) == len(self.runs) else None

    def summary(self, metric: str) -> Summary | None:
        values = self.values(metric)
        return Summary.of(values) if values else None
