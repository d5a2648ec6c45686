"""Measures in one guest for each kernel, and keeps the raw results."""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from benchmarks.comparison.guest import RESULTS
from benchmarks.comparison.results import FOLDER, KERNELS

# The published base serves 125,700 requests/s on each core; an emulated one is 24 times slower.
SCALE = 20
_LONGEST_S = 3600


def in_guest(kernel: str, cpus: int, module: list[str], file: str) -> dict[str, object]:
    """Run a module with its arguments, and return the results that it leaves in a file."""
    lab = [sys.executable, "-m", "tests.lab", "run", f"--kernel={kernel}", f"--cpus={cpus}"]
    guest = ["python3", "-m", *module]
    logs = None
    argv = [*lab, f"--timeout={_LONGEST_S}", "--", *guest]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr or ():
            sys.stderr.write(line)
            logs = re.search("logs in (.*)", line) or logs
    if process.returncode or not logs:
        sys.exit(f"the comparison failed on {kernel}")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    host = {"cpu": model and model[1], "cores": os.cpu_count(), "load_average": os.getloadavg()[1]}
    return {"host": host, **json.loads(Path(logs[1], file).read_text())}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.comparison", description=__doc__)
    parser.add_argument("--kernel", action="append", choices=KERNELS, help="only this kernel")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=2, help="of load in each run")
    parser.add_argument("--scale", type=int, default=SCALE, help="the factor for every timeout")
    parser.add_argument("--results", type=Path, default=FOLDER, help="the folder to keep them in")
    args = parser.parse_args()
    args.results.mkdir(parents=True, exist_ok=True)
    for kernel in args.kernel or KERNELS:
        # One virtual CPU, so that QEMU's own thread and the load generator have another core.
        arguments = map(str, (args.rounds, args.seconds, args.scale))
        results = in_guest(kernel, 1, ["benchmarks.comparison.guest", *arguments], RESULTS)
        (args.results / f"{kernel}.json").write_text(json.dumps(results) + "\n")


if __name__ == "__main__":
    main()
