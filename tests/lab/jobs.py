"""Runs the commands that a guest asks for, in QEMU's network namespace.

The protocol is files in a shared directory, so it works while the guest's links are down.
The guest writes ID.request and perhaps ID.stop; the answer is ID.stdout, ID.stderr and ID.result.
"""

import contextlib
import json
import os
import signal
import subprocess
from pathlib import Path

from tests.lab.shell import CHECKOUT
from tests.lab.source import SERIES


class Jobs:
    def __init__(self, exchange: Path, qemu_pid: int) -> None:
        self._exchange = exchange
        self._qemu_pid = qemu_pid
        self._running: dict[Path, subprocess.Popen[bytes]] = {}
        self._stopped: set[Path] = set()

    def serve(self) -> None:
        for request in (self._exchange / "jobs").glob("*.request"):
            self._running[request] = self._start(request)
            request.rename(request.with_suffix(".started"))
        for job, process in list(self._running.items()):
            if process.poll() is not None:
                _kill_group(self._running.pop(job))
                job.with_suffix(".partial").write_text(str(process.returncode))
                job.with_suffix(".partial").rename(job.with_suffix(".result"))
            elif job.with_suffix(".stop").exists() and job not in self._stopped:
                self._stopped.add(job)  # removing the file would fail the guest's open() of it
                process.send_signal(signal.SIGINT)

    def close(self) -> None:
        for process in self._running.values():
            _kill_group(process)
            process.wait()

    def _start(self, job: Path) -> subprocess.Popen[bytes]:
        request = json.loads(job.read_text())
        # timeout(1) holds the limit even if the lab is killed, and passes SIGINT on.
        argv = ["nsenter", f"--net=/proc/{self._qemu_pid}/ns/net"]
        argv += ["timeout", "--kill-after=2", str(request["timeout"]), *request["argv"]]
        paths = {"PYTHONPATH": CHECKOUT, "LAB_EXCHANGE": self._exchange, "LAB_LINUX": SERIES.tree}
        with (
            job.with_suffix(".stdout").open("w") as stdout,
            job.with_suffix(".stderr").open("w") as stderr,
        ):
            return subprocess.Popen(
                argv,
                cwd=CHECKOUT,
                env=os.environ | {name: str(path) for name, path in paths.items()},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
