"""Runs a benchmark's half in a lab guest."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.figures import processor

_LONGEST_S = 3600


def in_guest(kernel: str, cpus: int, module: list[str], file: str) -> dict[str, Any]:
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
        sys.exit(f"the benchmark failed on {kernel}")
    host = {"cpu": processor(), "cores": os.cpu_count(), "load_average": os.getloadavg()[1]}
    return {"host": host, **json.loads(Path(logs[1], file).read_text())}
