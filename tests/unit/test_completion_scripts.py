import os
import subprocess
import sys

import pytest

from tests.support.running import ROOT, napictl

FILES = {"bash": "napictl.bash", "zsh": "_napictl", "fish": "napictl.fish"}


@pytest.mark.parametrize("shell", FILES)
def test_each_shell_gets_its_script(shell):
    assert napictl("completion", shell).out == (ROOT / "completions" / FILES[shell]).read_text()


@pytest.mark.parametrize("line", ["napictl l", "napictl show l", "napictl set l", "napictl pin l"])
def test_completing_an_interface_loads_nothing_slow(line):
    request = {
        "_NAPICTL_COMPLETE": "zsh_complete",
        "COMP_WORDS": line,
        "COMP_CWORD": str(line.count(" ")),
    }
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "napictl"],
        env=os.environ | request,
        capture_output=True,
        text=True,
    )
    assert "lo" in done.stdout.splitlines()
    loaded = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {
        "pyroute2",
        "rich",
        "napictl.host.live",
        "napictl.render",
        "napictl.engine",
    }
