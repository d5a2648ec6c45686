"""Boots the kernels in turns, measures in each guest, and keeps the raw results."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.comparison.guest import RESULTS
from benchmarks.comparison.results import (
    COMPARED,
    FOLDER,
    KERNELS,
    PRESETS,
    Measured,
    offered_rates,
)
from benchmarks.comparison.server import Method
from benchmarks.lab import in_guest

# The published base serves 125,700 requests/s on each core; an emulated one is 24 times slower.
SCALE = 20


def _turns(kernels: Sequence[Measured], turns: int, rates: Sequence[int], method: Method) -> None:
    """The order rotates, so that no kernel always follows another."""
    for turn in range(turns):
        first = turn % len(kernels)
        for kernel in (*kernels[first:], *kernels[:first]):
            presets = PRESETS if kernel.name in COMPARED else PRESETS[:1]
            module = ["benchmarks.comparison.guest", json.dumps([presets, rates, method])]
            # One virtual CPU, so that QEMU's own thread and the load generator have another core.
            results = in_guest(kernel.name, 1, module, RESULTS)
            runs = [{"turn": turn, **run} for run in results.pop("runs")]
            kernel.raw |= {**results, "scale": method.scale, "runs": kernel.raw["runs"] + runs}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.comparison", description=__doc__)
    parser.add_argument("--peak-boots", type=int, default=8, help="of each kernel, at saturation")
    parser.add_argument("--load-boots", type=int, default=5, help="at the fixed rates")
    parser.add_argument("--scale", type=int, default=SCALE, help="the factor for every timeout")
    parser.add_argument("--results", type=Path, default=FOLDER, help="the folder to keep them in")
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    kernels = [Measured(name, {"runs": []}) for name in KERNELS]
    compared = [kernel for kernel in kernels if kernel.name in COMPARED]
    try:
        _turns(kernels, args.peak_boots, [0], Method(2, 1, args.scale))
        _turns(compared, args.load_boots, offered_rates(compared), Method(1, 2, args.scale))
    finally:
        for kernel in kernels:
            (args.results / f"{kernel.name}.json").write_text(json.dumps(kernel.raw) + "\n")


if __name__ == "__main__":
    main()
