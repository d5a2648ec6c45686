"""What the generator writes. tests/vm/test_package.py has systemd run it."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support.namespaces import mount
from tests.support.running import ROOT

VENDOR = "/usr/lib/systemd/system/irqbalance.service"
FULL = "/etc/systemd/system/irqbalance.service"
STOCK = "/usr/sbin/irqbalance --foreground $IRQBALANCE_ARGS"
OWN = "/usr/sbin/irqbalance -f --banirq=9 $IRQBALANCE_ARGS"
POLICY = "--policyscript=@libexecdir@/napictl/irqbalance-policy"


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def override(path, command):
    write(path, f"[Service]\nExecStart=\nExecStart={command}\n")


@pytest.fixture(autouse=True)
def units(namespaces):
    for top in ("/etc", "/usr/local/lib", "/usr/lib"):
        if top != "/usr/local/lib" or os.path.isdir(f"{top}/systemd"):
            mount("tmpfs", f"{top}/systemd")
    write(VENDOR, f"[Service]\nExecStart={STOCK}\n")


def generated():
    """The drop-in's lines after the one that empties ExecStart=."""
    command = ["sh", ROOT / "systemd/irqbalance-generator.in", "/run/generated"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    text = "".join(path.read_text() for path in Path("/run/generated").rglob("*.conf"))
    return text.partition("\n[Service]\nExecStart=\n")[2].splitlines()


def test_the_stock_command_gets_the_script():
    assert generated() == [f"ExecStart={STOCK} {POLICY}"]


@pytest.mark.parametrize(
    "path",
    [
        FULL,
        *(f"{FULL}.d/{name}.conf" for name in ("00-a", "10-local", "override", "my own")),
        "/run/systemd/system/irqbalance.service",
        "/run/systemd/system/irqbalance.service.d/10-local.conf",
    ],
)
def test_the_admins_arguments_stay(path):
    override(path, OWN)
    assert generated() == [f"ExecStart={OWN} {POLICY}"]


def test_files_count_as_they_do_for_systemd():
    override(f"{FULL}.d/B.conf", "irqbalance --earlier-name")
    override(f"{VENDOR}.d/a.conf", OWN)
    override(f"{VENDOR}.d/b.conf", "irqbalance --masked")
    os.symlink("/dev/null", f"{FULL}.d/b.conf")
    override(f"{FULL}.d/c.conf.bak", "irqbalance --no-drop-in")
    write(f"{FULL}.d/d.conf", "[Service]\n#ExecStart=\nExecStartPre=true\n[Unit]\nExecStart=\n")
    assert generated() == [f"ExecStart={OWN} {POLICY}"]


def test_the_line_is_copied_as_it_is_written():
    write(FULL, '[Service]\r\n ExecStart = -/opt/irqbalance\\\r\n# why\r\n-m "a\\tb" -s %t/pid\r\n')
    assert generated() == [
        f'ExecStart=-/opt/irqbalance -m "a\\tb" -s %t/pid {POLICY}',
        "UnsetEnvironment=IRQBALANCE_ARGS",
    ]


@pytest.mark.parametrize(
    "command",
    [
        f"{STOCK} --policyscript=/usr/local/bin/own",
        f"{STOCK} {POLICY}",
        "/usr/sbin/irqbalance -fl /usr/local/bin/own",
        '/usr/sbin/irqbalance "--policy=/my own"',
        "/usr/sbin/irqbalance $OPTIONS",
        "/usr/sbin/irqbalance $IRQBALANCE_ARGS_TOO",
        "/usr/sbin/irqbalance -f --",
        "/usr/sbin/irqbalance --oneshot\nExecStart=/usr/local/bin/afterwards",
        "/bin/sh -c 'exec /usr/sbin/irqbalance -f'",
        "/usr/local/bin/irqbalance-wrapper",
    ],
)
def test_a_command_that_the_script_could_change_is_left_alone(command):
    override(f"{FULL}.d/10-local.conf", command)
    assert generated() == []


@pytest.mark.parametrize("masked", [FULL, f"{FULL}.d/10-napictl.conf"])
def test_a_mask_holds(masked):
    os.makedirs(f"{FULL}.d")
    os.symlink("/dev/null", masked)
    assert generated() == []


def test_without_irqbalance_there_is_no_drop_in():
    os.unlink(VENDOR)
    assert generated() == []
