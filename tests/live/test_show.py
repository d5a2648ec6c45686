import errno
import json
import os
import subprocess
from pathlib import Path

import pytest

from napictl.host.queries import QUERIES
from tests.support import rawnetlink
from tests.support.faults import fail
from tests.support.namespaces import sh
from tests.support.running import COMMAND, napictl, spawn


def test_json_has_what_the_kernel_has(v0):
    ids = [napi["id"] for napi in rawnetlink.napis(v0)]
    rawnetlink.napi_set(ids[2], defer_hard_irqs=3, gro_flush_timeout=4, irq_suspend_timeout=5)
    [device] = napictl("--json").json["devices"]
    assert (device["name"], device["driver"], device["up"]) == (v0, "veth", True)
    assert [napi["id"] for napi in device["napis"]] == ids
    keys = ("defer_hard_irqs", "gro_flush_timeout_ns", "irq_suspend_timeout_ns", "threaded", "irq")
    assert [device["napis"][2][key] for key in keys] == [3, 4, 5, "off", None]
    assert {(q["napi"], q["irq"], q["irq_source"], q["cpus"]) for q in device["queues"]} == {
        (None,) * 4
    }


def test_unlinked_napis_and_their_preset(v0):
    napictl("set", v0, "--preset", "suspend50")
    [row] = [line.split() for line in napictl().out.splitlines() if "unlinked" in line]
    assert row[3:] == ["100", "50us", "20ms", "off", "suspend50"]
    assert napictl("show", "--all").out.count("unlinked") == 4


def test_a_device_without_napis_says_why(v0):
    assert "napictl set v1 --gro on" in napictl("show", "v1").out
    sh("ip link set v0 down")
    assert "is down" in napictl("show", v0).out
    assert "no device has a NAPI" in napictl().err


def test_a_snapshot_shows_as_the_host_does(v0, tmp_path):
    napictl("set", v0, "--preset", "suspend20", "--threaded", "on")
    sh("ip link add link v0 name top type macvlan")
    sh("ip address add 192.0.2.77/24 dev v0")
    mac = Path("/sys/class/net/v0/address").read_text().strip()
    sh(f"ip link property add dev v0 altname enx{mac.replace(':', '')}")
    recording = tmp_path / "host.json"
    recording.write_text(napictl("snapshot").out)
    for arguments in ([], ["top", "v1"]):
        live = napictl("show", *arguments, "--json").json
        assert napictl("show", *arguments, "--json", "--from", recording).json == live
    for secret in ("192.0.2.77", mac, mac.replace(":", "")):
        assert secret not in recording.read_text()


def test_a_foreign_sysfs_is_not_believed(v0):
    """After a bare unshare or nsenter, /sys still shows the NICs that were left behind."""
    Path("/sys/class/net/v0/napi_defer_hard_irqs").write_text("9")
    script = 'ip link add v0 type veth peer name v1 && exec "$@" show v0 --json'
    shown = subprocess.check_output(["unshare", "-n", "sh", "-c", script, "sh", *COMMAND])
    assert json.loads(shown)["devices"][0]["device_wide"]["defer_hard_irqs"] == 0


def test_a_driver_that_cannot_count_its_channels_hides_nothing_else(v0, monkeypatch):
    monkeypatch.setitem(QUERIES, "channels", lambda *_: fail(errno.EBUSY))
    [device] = napictl("--json").json["devices"]
    assert (device["channels"], len(device["napis"])) == (None, 4)


def test_a_closed_pipe_is_silent(v0):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn("show", stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == ("", 0)


@pytest.mark.parametrize("name", [b"[red]x\x1b[2J", b"caf\xe9"])
def test_hostile_names_are_inert(v0, name):
    sh("ip link set v0 down")
    subprocess.run([b"ip", b"link", b"set", b"v0", b"name", name, b"up"], check=True)
    assert napictl().out.startswith(ascii(os.fsdecode(name))[1:-1] + ": veth")
    assert napictl("--json").json["devices"][0]["name"] == os.fsdecode(name)
    assert "\x1b" not in napictl("set", os.fsdecode(name), "--preset", "defer20").out
