"""The life of one guest: assemble it, watch it, judge it."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.lab import disks, emulator, events, initramfs, qemu, source
from tests.lab.cache import CACHE, empty_directory, lock, prune
from tests.lab.jobs import Jobs
from tests.lab.kernels import KERNELS
from tests.lab.plan import DEFAULT_TIMEOUT, Guest
from tests.lab.shell import say
from tests.lab.stalls import BootWatch
from tests.lab.verdict import PANIC, Verdict, judge
from tests.support.turns import turn

RUNS_KEPT = 100
POLL_SECONDS = 0.03
CONSOLE_LINES_SHOWN = 60
ATTEMPTS = 3


def boot(guest: Guest, work: dict[str, list[str]], quiet: bool = False) -> Verdict:
    """Run `work`, which is {"pytest": arguments} or {"command": argv}, in a new guest."""
    for _ in range(ATTEMPTS):
        verdict, crashed = _boot(guest, work, quiet)
        # With a test under way, the first failure names it.
        stillborn = not verdict.passed and "".join(verdict.failures[:1]).startswith("unfinished")
        if not (crashed or stillborn):
            break
        say(f"{guest}: {'QEMU crashed' if crashed else 'it ended before its first test'}")
    return verdict


def _boot(guest: Guest, work: dict[str, list[str]], quiet: bool) -> tuple[Verdict, bool]:
    """Also returns whether QEMU itself crashed."""
    kernel, root = KERNELS[guest.kernel](), disks.root()
    emulator.command()  # fetching it takes the lock
    with lock(), turn(guest.exclusive):
        if guest.source:
            source.SERIES.update(source.SERIES.key())
        exchange = _new_exchange(guest, work)
        say(f"booting {guest}, logs in {exchange}")
        started = time.monotonic()
        argv = _assemble(guest, kernel, root, exchange)
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
            timed_out = _supervise(process, exchange, guest.timeout, quiet)
    verdict = judge(exchange, timed_out)
    say(f"{guest} took {time.monotonic() - started:.0f} s")
    if not quiet and any(not failure.startswith("failed") for failure in verdict.failures):
        console = (exchange / "console.log").read_text(errors="replace").splitlines()
        say("\n".join(["the console ends:", *console[-CONSOLE_LINES_SHOWN:]]))
    return verdict, process.returncode in (-signal.SIGABRT, -signal.SIGSEGV)


def _new_exchange(guest: Guest, work: dict[str, list[str]]) -> Path:
    prune(CACHE / "runs", RUNS_KEPT)
    exchange = Path(tempfile.mkdtemp(prefix=f"{guest.kernel}-", dir=CACHE / "runs"))
    exchange.chmod(0o755)
    (exchange / "jobs").mkdir()
    (exchange / "work.json").write_text(json.dumps(work))
    for name in ("console.log", "output.log", events.FILE):
        (exchange / name).touch()
    return exchange


def _assemble(guest: Guest, kernel: Path, root: Path, exchange: Path) -> list[str]:
    archive = empty_directory(CACHE / "scratch") / "initramfs.cpio"
    initramfs.build(kernel, archive)
    options = [
        *qemu.accelerator(kernel, archive, guest.machine),
        *qemu.boot_options(guest.kernel, kernel, archive, guest.machine),
        *("-serial", f"file:{exchange / 'console.log'}"),
        *("-monitor", "stdio"),
        *qemu.disk(root),
        *qemu.disk(disks.checkout()),
        *qemu.share("exchange", exchange, writable=True),
        *qemu.share("kernel", kernel),
        *(qemu.share("linux", source.SERIES.tree) if guest.source else []),
    ]
    return qemu.command(guest.machine, options)


def _supervise(process: subprocess.Popen[bytes], exchange: Path, timeout: int, quiet: bool) -> bool:
    """Serve the guest until it ends or panics. Return whether it timed out instead."""
    assert process.stdin
    jobs = Jobs(exchange, process.pid)
    try:
        with (
            (exchange / "output.log").open(errors="replace") as output,
            (exchange / "console.log").open(errors="replace") as console,
            (exchange / events.FILE).open() as progress,
        ):
            deadline = time.monotonic() + max(timeout, DEFAULT_TIMEOUT)  # for the first boot
            recent, watch = "", BootWatch(time.monotonic())
            while time.monotonic() < deadline:
                ended = process.poll() is not None
                if not quiet:
                    sys.stdout.write(output.read())
                    sys.stdout.flush()
                if ended:
                    return False
                recent = recent.rpartition("\n")[2] + (news := console.read())
                if watch.needs_reset(news, time.monotonic()):
                    say("the kernel stalled while it booted: resetting the guest")
                    os.write(process.stdin.fileno(), b"system_reset\n")
                if PANIC in recent:
                    # The trace is still on its way.
                    time.sleep(1)
                    return False
                if progress.read():
                    deadline = time.monotonic() + timeout
                jobs.serve()
                time.sleep(POLL_SECONDS)
            return True
    finally:
        jobs.close()
        process.kill()
        process.wait()
