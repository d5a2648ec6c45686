"""The comparison on a real NIC. Run it as root on the server; a second host makes the load."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.comparison import server, tables
from benchmarks.comparison.results import PRESETS, Measured, Run, offered_rates

_HERE = Path(__file__).parent
_PORT = 7000
_LONGEST_S = 7200
_BUILD_AND_RUN = (
    "set -e; folder=$(mktemp -d); trap 'rm -r \"$folder\"' EXIT; "
    'cc -O2 -x c -o "$folder/load" - -lm; timeout {seconds} "$folder/load" {arguments}'
)

Ask = Callable[[object, float], list[str]]


@contextmanager
def _generator(shell: str, own_address: str, address: str) -> Iterator[Ask]:
    """Compiles load.c on the other host, and gives the command that orders a run from it."""
    arguments = shlex.join([address, own_address, str(_PORT)])
    script = _BUILD_AND_RUN.format(seconds=_LONGEST_S, arguments=arguments)
    with tempfile.TemporaryDirectory() as folder, (_HERE / "load.c").open() as source:

        def ask(rate: object, seconds: float) -> list[str]:
            return [f"{folder}/ask", own_address, str(_PORT), str(rate), str(seconds)]

        subprocess.run(["cc", "-O2", "-o", f"{folder}/ask", _HERE / "ask.c"], check=True)
        with subprocess.Popen([*shlex.split(shell), script], stdin=source) as remote:
            try:
                server.await_("the load generator", ask(0, 0.1))
                yield ask
            finally:
                if subprocess.run(ask("end", 0), capture_output=True).returncode:
                    remote.terminate()


def _require_one_queue(nic: str, pid: int, ask: Ask) -> None:
    with subprocess.Popen(ask(2000, 3), stdout=subprocess.DEVNULL):
        shown = subprocess.check_output(["napictl", "app", "show", f"--pid={pid}", "--json"])
    if any((epoll["napis"] or [])[1:] for epoll in json.loads(shown)["epolls"]):
        sys.exit(f"several queues feed the one worker: first run napictl set {nic} --rss-queues 0")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.comparison.hardware")
    parser.description = __doc__
    parser.add_argument("nic")
    parser.add_argument("address", help="the NIC's IPv4 address")
    parser.add_argument("generator", help="the second host's IPv4 address")
    parser.add_argument("--shell", help="what runs a shell command there (ssh GENERATOR)")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=5, help="of load in each run")
    parser.add_argument("--results", type=Path, default=Path("hardware.json"))
    args = parser.parse_args()
    method = server.Method(args.rounds, args.seconds, 1)
    shell = args.shell or shlex.join(["ssh", args.generator])
    runs: list[Run] = []
    raw = {"kernel": os.uname().release, "nic": args.nic, **method._asdict(), "runs": runs}
    measured = Measured(args.nic, raw)
    with (
        server.memcached(args.address) as pid,
        _generator(shell, args.generator, args.address) as ask,
    ):

        def run(rate: int) -> None:
            done = server.tune(args.nic, pid, PRESETS, method, ask(rate, args.seconds))
            runs.extend({"offered": rate, **one} for one in done)

        _require_one_queue(args.nic, pid, ask)
        run(0)
        for rate in offered_rates([measured]):
            run(rate)
    args.results.write_text(json.dumps(raw) + "\n")
    print(tables.ratios(measured), tables.figures(measured), sep="\n\n")


if __name__ == "__main__":
    main()
