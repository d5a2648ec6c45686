"""Running the host's tools."""

import shlex
import subprocess
import sys
from pathlib import Path

LAB = Path(__file__).resolve().parent
CHECKOUT = LAB.parent.parent


class LabError(Exception):
    """The lab itself could not do its work."""


def say(message: str) -> None:
    print(f"lab: {message}", file=sys.stderr, flush=True)


def run(*argv: str | Path, cwd: Path | None = None, stdin: str = "") -> str:
    """Return a command's output, showing what it said only if it fails."""
    words = [str(word) for word in argv]
    try:
        done = subprocess.run(words, cwd=cwd, input=stdin, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise LabError(f"{words[0]} is missing: run `python3 -m tests.lab install`") from error
    if done.returncode:
        raise LabError(f"{shlex.join(words)} failed:\n{done.stdout[-4000:]}{done.stderr[-8000:]}")
    return done.stdout
