import subprocess
import sys

import pytest

from napictl.cli.root import SUMMARIES
from tests.support.running import HOSTS, napictl

HOST = ["--from", HOSTS / "mlx5-two-nodes.json"]
COMMANDS = [[verb] for verb in SUMMARIES] + [["app", "show"], ["app", "set"]]


def test_show_is_the_default():
    assert napictl("--json", *HOST).out == napictl("show", "--json", *HOST).out
    assert napictl("eth0", *HOST).out == napictl("show", "eth0", *HOST).out


def test_slips_get_a_next_step():
    assert "'napictl status'" in napictl("stauts", *HOST, expect=1).err
    assert "did you mean eth0" in napictl("show", "eht0", *HOST, expect=1).err
    assert "options follow the verb" in napictl("--json", "set", "eth0", expect=2).err
    assert "nothing to set" in napictl("set", "eth0", expect=2).err


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_each_help_fits_a_screen_and_has_an_example(command):
    lines = napictl(*command, "--help").out.splitlines()
    most = 42 if "set" in command[:1] else 24  # it has a line for each setting
    assert len(lines) <= most and max(map(len, lines)) <= 80
    assert any("Example" in line for line in lines)


def test_the_top_help_groups_every_command_on_one_screen():
    text = napictl("--help").out
    assert len(text.splitlines()) <= 24
    assert all(f" {verb} " in text for verb in SUMMARIES)


@pytest.mark.parametrize("arguments", [["--help"], ["set", "--help"], ["check", "/dev/null"]])
def test_light_commands_load_neither_pyroute2_nor_rich(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "napictl", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " click" in imports
    assert " pyroute2" not in imports and " rich" not in imports


def test_a_full_disk_is_reported():
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "napictl", "presets"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot write the output: No space")


@pytest.mark.parametrize(("script", "code"), [("presets >&-", 0), ("show --from - <&- 2>&-", 2)])
def test_closed_streams_are_no_crash(script, code):
    command = ["sh", "-c", f'"$0" -m napictl {script}', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (code, "")
