"""A timer outside this process, which outlives it and its terminal."""

import os
import subprocess
import sys
import time
from pathlib import Path

from napictl.core.errors import Failure

_SYSTEMD_IS_RUNNING = "/run/systemd/system"


def arm(token: str, deadline_ns: int) -> None:
    """Have `napictl expire TOKEN` run by a deadline on CLOCK_MONOTONIC."""
    command = [sys.executable, "-P", "-m", "napictl", "expire", token]
    search_path = str(Path(__file__).parents[2])
    if os.path.isdir(_SYSTEMD_IS_RUNNING):
        # A daemon-reload restarts OnActiveSec, and a container shifts OnBootSec; so give both.
        timer = [
            "systemd-run",
            f"--unit={_unit(token)}-{os.getpid()}",  # a command that joins adds its own
            "--description=Revert an unconfirmed napictl change",
            f"--on-boot={deadline_ns // 1000}us",
            f"--on-active={max(deadline_ns - time.monotonic_ns(), 1000) // 1000}us",
            "--timer-property=AccuracySec=10ms",
            "--timer-property=RemainAfterElapse=no",
            f"--setenv=PYTHONPATH={search_path}",
            "--collect",
        ]
        if _succeeds([*timer, *command]):
            return
    if not _succeeds([*command, "--detach"], PYTHONPATH=search_path):
        raise Failure(
            "cannot start the timer for --revert-after", "check memory and process limits"
        )


def disarm(token: str) -> None:
    """Stop a token's systemd timers. A detached process ends once it finds no deadline."""
    if os.path.isdir(_SYSTEMD_IS_RUNNING):
        _succeeds(["systemctl", "stop", "--no-block", f"{_unit(token)}*.timer"])


def detach() -> None:
    """Fork, and return only in the child, so that the process that `arm` waits for exits."""
    if os.fork():
        os._exit(0)


def _unit(token: str) -> str:
    return f"napictl-revert-{token}"


def _succeeds(command: list[str], **environment: str) -> bool:
    """Run a command silently in a session of its own. True if it exits with 0."""
    try:
        subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=os.environ | environment,
            start_new_session=True,
            timeout=60,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True
