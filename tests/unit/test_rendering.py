import os
import pty
import subprocess

import pytest

from tests.support.hosts import SyntheticHost
from tests.support.running import COMMAND, napictl


@pytest.fixture
def big(tmp_path):
    """128 pinned queues, one of them with other values."""
    host = SyntheticHost(cpus=256)
    for queue, irq in enumerate(host.nic("enp129s0f0np0", queues=128)):
        host.route(irq, str(128 + queue))
    for napi in host.netlink["napi"][1:]:
        napi |= {
            "defer-hard-irqs": 100,
            "gro-flush-timeout": 200_000,
            "irq-suspend-timeout": 20_000_000,
        }
    return host.save(tmp_path)


def on_terminal(*arguments, **environment):
    master, slave = pty.openpty()
    plain = {key: value for key, value in os.environ.items() if key != "NO_COLOR"}
    env = plain | {"TERM": "xterm"} | environment
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=slave, env=env):
        os.close(slave)
        output = b""
        with open(master, "rb", buffering=0) as screen, pytest.raises(OSError):  # EIO is its end
            while True:
                output += screen.read(4096)
    return output.decode()


def test_128_queues_fold_into_80_columns(big):
    lines = on_terminal("show", "--from", big, NO_COLOR="1").splitlines()
    assert max(map(len, lines)) <= 80
    assert [" ".join(line.split()) for line in lines[2:]] == [
        "rxtx 0 8193 102 128 128",
        "rxtx 1..127 8194..8320 103..229 129..255 129..255",
        "QUEUE DEFER GRO SUSPEND THREAD PRESET",
        "rxtx 0 0 0 0 off base",
        "rxtx 1..127 100 200us 20ms off suspend200",
    ]


def test_styles_only_where_they_are_wanted(big):
    assert "\x1b[" in on_terminal("show", "--from", big)
    assert "\x1b" not in on_terminal("show", "--from", big, TERM="dumb")
    assert "\x1b" not in napictl("show", "--from", big).out


def test_in_a_pipe_every_row_names_its_device(big):
    rows = napictl("show", "--all", "--from", big).out.splitlines()[2:]
    assert [row.split()[:3] for row in rows] == [
        *(["enp129s0f0np0", "rxtx", str(n)] for n in range(128)),
        ["enp129s0f0np0:", "rps-cpus", "none"],
    ]


def test_an_irq_outside_its_mask_is_never_folded_away(tmp_path):
    host = SyntheticHost()
    host.route(host.nic("eth0", queues=5)[3], "1-7", "0")
    rows = [row.split() for row in napictl("show", "--from", host.save(tmp_path)).out.splitlines()]
    assert [(row[2], row[6]) for row in rows[2:5]] == [("0..2", "0"), ("3", "0*"), ("4", "0")]


def test_two_pinned_queues_do_not_read_as_one_set(tmp_path):
    host = SyntheticHost()
    for irq, cpu in zip(host.nic("eth0", queues=5), "07123", strict=True):
        host.route(irq, cpu)
    rows = napictl("show", "--from", host.save(tmp_path)).out.splitlines()[2:]
    assert [row.split()[5] for row in rows] == ["0", "7", "1..3"]


def test_changes_fold(big):
    out = napictl("pin", "enp129s0f0np0", "--cpus", "0-N:1/2", "--no-xps", "-n", "--from", big).out
    assert out.splitlines()[1].split()[1:4] == ["rx", "0..127", "irq-cpus"]
    assert out.split()[-2:] == ["128..255", "0,2..254"]


def test_presets_fit_80_columns():
    assert max(map(len, napictl("presets").out.splitlines())) <= 80
    presets = napictl("presets", "--json").json["presets"]
    assert [p["name"] for p in presets] == ["base", "deferX", "napibusy", "fullbusy", "suspendX"]
