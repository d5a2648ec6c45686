"""Running the user's load command within a time limit, leaving no process behind."""

import os
import select
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from napictl.core.errors import BadInput, Failure, quoted
from napictl.core.units import MS, format_duration
from napictl.host.signals import Pipe
from napictl.host.syscalls import pidfd_open

_KEPT_BYTES = 1 << 20  # from the end of each output stream, where the reports are
_KILL_DELAY_S = 2.0  # between SIGTERM and SIGKILL
# Reads a process group's id, and kills that group when its input closes.
_WATCHDOG = ("/bin/sh", "-c", 'read group && { read _; kill -s KILL -- "-$group"; }')


def require_program(argv: Sequence[str]) -> None:
    """Raise BadInput unless the load command's program can be found."""
    if shutil.which(argv[0]):
        return
    if " " in argv[0]:
        hint = "no shell runs it: give its words one by one, or write sh -c '...'"
    else:
        hint = "give its full path, and check that it is executable"
    raise BadInput(f"cannot find the load command {quoted(argv[0])}", hint)


@contextmanager
def watchdog() -> Iterator[IO[bytes]]:
    """Start a process that kills the load if napictl itself is killed, and yield its input.

    `run_load` writes the load's process group there.
    """
    with _start(_WATCHDOG, subprocess.PIPE, subprocess.DEVNULL) as process:
        try:
            assert process.stdin
            yield process.stdin
        finally:
            process.kill()


def run_load(argv: Sequence[str], timeout_ns: int, stop: Pipe, watchdog_input: IO[bytes]) -> str:
    """Run the command and return its standard output. Raises Failure if it fails or times out."""
    with _start(argv, subprocess.DEVNULL, subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        output, errors = bytearray(), bytearray()
        streams = {process.stdout.fileno(): output, process.stderr.fileno(): errors}
        with _killing_group(process.pid) as exited:
            with suppress(BrokenPipeError):
                watchdog_input.write(b"%d\n" % process.pid)
            in_time = _collect(streams, exited, time.monotonic_ns() + timeout_ns, stop)
    if not in_time:
        raise Failure(
            f"the load command was still running after {format_duration(timeout_ns)}",
            "make it end by itself, as with 'wrk -d 10s', or raise --timeout",
        )
    if process.returncode:
        raise _failure(process.returncode, errors.strip() or output.strip())
    return output.decode(errors="replace")


def _start(argv: Sequence[str], stdin: int, output: int) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(
            argv, bufsize=0, stdin=stdin, stdout=output, stderr=output, start_new_session=True
        )
    except OSError as error:
        raise Failure(
            f"cannot run {quoted(argv[0])}: {error.strerror}",
            "check that it runs by itself; a script needs a #! line",
        ) from None


@contextmanager
def _killing_group(leader: int) -> Iterator[int]:
    """Yield a descriptor that is readable once the leader exits; afterwards, kill its group.

    The leader is reaped only after that, so the group's id can't have been reused.
    """
    try:
        with open(pidfd_open(leader), "rb", buffering=0) as exited:
            try:
                yield exited.fileno()
            finally:
                os.killpg(leader, signal.SIGTERM)
                select.select([exited], [], [], _KILL_DELAY_S)
    finally:
        os.killpg(leader, signal.SIGKILL)


def _collect(streams: dict[int, bytearray], exited: int, deadline_ns: int, stop: Pipe) -> bool:
    """Read the output until the command exits. Return False if the deadline comes first.

    It doesn't wait for the pipes to close, as the command's children may hold them open.
    """
    poller = select.poll()
    for fd in (*streams, exited, stop.fd):
        poller.register(fd, select.POLLIN)
    while (left := deadline_ns - time.monotonic_ns()) > 0:
        ready = {fd for fd, _ in poller.poll(left / MS)}
        stop.check()
        if exited in ready:  # its last output may have come just after a pipe was polled
            ready.update(fd for fd, _ in poller.poll(0))
        for fd in ready & streams.keys():
            if chunk := os.read(fd, _KEPT_BYTES):  # a whole pipe's worth
                streams[fd] += chunk
                del streams[fd][:-_KEPT_BYTES]
            else:
                poller.unregister(fd)
        if exited in ready:
            return True
    return False


def _failure(status: int, said: bytearray) -> Failure:
    how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
    last_line = said.rpartition(b"\n")[2].decode(errors="replace").strip()[-200:]
    return Failure(
        f"the load command {how}" + (f" ({last_line})" if last_line else ""),
        "check that it runs by itself; it gets no terminal, so ssh needs a key",
    )
