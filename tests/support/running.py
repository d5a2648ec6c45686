"""Running napictl: in this process, which is fast, or as a process of its own."""

import contextlib
import io
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from napictl.cli import main

ROOT = Path(__file__).parents[2]
HOSTS = ROOT / "tests" / "hosts"
COMMAND = [sys.executable, "-m", "napictl"]


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def napictl(*arguments, expect=0):
    """Run a command in this process and check its exit code; None takes any."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            result = Result(end.code, out.getvalue(), err.getvalue())
    assert expect in (None, result.code), result
    return result


def spawn(*arguments, **options):
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **defaults | options)


def eventually(condition, patience_s=60):
    """Wait until something is true. The limit only ends a test that has already failed."""
    give_up = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never came true"
        time.sleep(0.02)
    return result
