"""Runs a command outside the guest, at the other end of its links."""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from types import TracebackType
from typing import Self

from tests.lab.events import EXCHANGE

POLL_SECONDS = 0.1
# The exit status of a command that its time limit ended.
TIMED_OUT = 124


class Job:
    """A running command. As a context manager, it stops the command on the way out."""

    def __init__(self, argv: list[str], timeout: float) -> None:
        if timeout <= 0:
            raise ValueError("a command outside the guest needs a time limit")
        self._argv = argv
        self._path = EXCHANGE / "jobs" / os.urandom(8).hex()
        self._path.write_text(json.dumps({"argv": argv, "timeout": timeout}))
        self._path.rename(self._path.with_suffix(".request"))

    def running(self) -> bool:
        return not self._path.with_suffix(".result").exists()

    def wait(self) -> subprocess.CompletedProcess[str]:
        while self.running():
            time.sleep(POLL_SECONDS)
        status, stdout, stderr = (
            self._path.with_suffix(suffix).read_text(errors="replace")
            for suffix in (".result", ".stdout", ".stderr")
        )
        return subprocess.CompletedProcess(self._argv, int(status), stdout, stderr)

    def stop(self) -> subprocess.CompletedProcess[str]:
        """Send SIGINT, and SIGKILL two seconds later."""
        self._path.with_suffix(".stop").write_bytes(b"")
        return self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.stop()


def start(*argv: object, timeout: float = 60) -> Job:
    return Job([str(word) for word in argv], timeout)


def run(*argv: object, timeout: float = 60, check: bool = True) -> subprocess.CompletedProcess[str]:
    with start(*argv, timeout=timeout) as job:
        done = job.wait()
    if check and done.returncode:
        raise RuntimeError(f"{done.args} gave {done.returncode}:\n{done.stdout}{done.stderr}")
    return done


def main() -> int:
    parser = argparse.ArgumentParser(prog="outside", description=__doc__)
    parser.add_argument("--timeout", type=float, default=60, help="in seconds")
    parser.add_argument("command")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    done = run(args.command, *args.arguments, timeout=args.timeout, check=False)
    sys.stdout.write(done.stdout)
    sys.stderr.write(done.stderr)
    return done.returncode
