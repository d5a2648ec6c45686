"""The raw results, and the published ones that they are compared with."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

FOLDER = Path(__file__).parent / "raw"
# The lab's names. All are built from one configuration; `stock` is 6.12 without the series.
COMPARED = ("series", "upstream")
KERNELS = (*COMPARED, "stock")
PRESETS = ("base", "defer20", "napibusy", "fullbusy", "suspend20")
SHARES = (20, 60, 90)  # of base's capacity
SATURATION = "saturation"
LOADS = (*(f"{share}%" for share in SHARES), SATURATION)

RATE, MEAN, P50, P99 = "requests_per_second", "mean_latency_ns", "p50_latency_ns", "p99_latency_ns"
CPU, IRQS, POLLED = "cpus_busy", "interrupts_per_second", "busy_polled_share"
METRICS = (RATE, MEAN, P50, P99, CPU, IRQS, POLLED, "seconds")

Run = dict[str, Any]  # its preset, the rate offered (0 for saturation), its turn, and METRICS

# From the cover letter of the IRQ suspension series, v3, by Joe Damato and Martin Karsten:
# requests/s, mean and p99 latency in microseconds, and CPU in percent. Its base peaks at a million,
# so 200K and 600K are 20% and 60%. It has no 90%; 800K is the nearest below.
_PUBLISHED = {
    "20%": {
        "base": (200024, 127, 458, 25),
        "defer20": (199986, 72, 178, 25),
        "napibusy": (200009, 115, 299, 56),
        "fullbusy": (200040, 58, 167, 100),
        "suspend20": (199952, 69, 170, 29),
    },
    "60%": {
        "base": (600031, 166, 631, 61),
        "defer20": (599888, 89, 243, 66),
        "napibusy": (599980, 79, 280, 96),
        "fullbusy": (600041, 69, 227, 100),
        "suspend20": (600026, 81, 254, 64),
    },
    "90%": {
        "base": (800034, 198, 698, 84),
        "defer20": (800009, 132, 399, 89),
        "napibusy": (799870, 81, 273, 99),
        "fullbusy": (799927, 78, 253, 100),
        "suspend20": (799979, 90, 290, 78),
    },
    SATURATION: {
        "base": (1005592, 4651, 14979, 100),
        "defer20": (984663, 4774, 14920, 100),
        "napibusy": (1077516, 4345, 15957, 100),
        "fullbusy": (1236608, 3715, 12805, 100),
        "suspend20": (1220056, 3752, 12602, 100),
    },
}


def published(load: str, preset: str, metric: str) -> float:
    return _PUBLISHED[load][preset][(RATE, MEAN, P99, CPU).index(metric)]


class Measured:
    """One kernel's conditions and runs."""

    def __init__(self, name: str, raw: dict[str, Any]) -> None:
        self.name, self.raw = name, raw

    @classmethod
    def read(cls, folder: Path, kernel: str) -> "Measured":
        return cls(kernel, json.loads((folder / f"{kernel}.json").read_text()))

    def offered(self, load: str) -> int:
        rates: list[int] = sorted({run["offered"] for run in self.raw["runs"]} - {0})
        return 0 if load == SATURATION else rates[LOADS.index(load)]

    def runs(self, load: str, preset: str) -> list[Run]:
        wanted = self.offered(load), preset
        return [run for run in self.raw["runs"] if (run["offered"], run["preset"]) == wanted]

    def median(self, load: str, preset: str, metric: str) -> float:
        return float(median(run[metric] for run in self.runs(load, preset)))

    def by_turn(self, load: str, preset: str, metric: str) -> list[float]:
        """The runs of one boot are not independent, so each boot counts once."""
        runs = self.runs(load, preset)
        turns = sorted({run["turn"] for run in runs})
        return [median(run[metric] for run in runs if run["turn"] == turn) for turn in turns]


def offered_rates(kernels: Sequence[Measured]) -> list[int]:
    """The same for all, and within the capacity of the slowest."""
    capacity = min(kernel.median(SATURATION, "base", RATE) for kernel in kernels)
    return [round(capacity * share / 100) for share in SHARES]
