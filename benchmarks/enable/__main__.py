"""Measures in one guest with two CPUs and two queues, and rewrites the tables of the docs."""

import argparse
import json

from benchmarks.comparison.__main__ import SCALE
from benchmarks.enable.report import PAGE, RAW, RESULTS, page
from benchmarks.lab import in_guest

parser = argparse.ArgumentParser(prog="python3 -m benchmarks.enable", description=__doc__)
parser.add_argument("--kernel", choices=("series", "mainline"), default="series")
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--seconds", type=float, default=2, help="of load in each run")
parser.add_argument("--scale", type=int, default=SCALE, help="the factor for every timeout")
args = parser.parse_args()
arguments = map(str, (args.rounds, args.seconds, args.scale))
results = in_guest(args.kernel, 2, ["benchmarks.enable.guest", *arguments], RESULTS)
RAW.write_text(json.dumps(results) + "\n")
PAGE.write_text(page())
