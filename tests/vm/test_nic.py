"""Rings, coalescing, offloads, RPS and thread priorities on each driver, read back by ethtool."""

import os
import socket
from pathlib import Path

import pytest

from tests.lab.guest.nics import NICS
from tests.support import rawnetlink
from tests.support.daemons import problem, running_daemon, section
from tests.support.faults import before_each_write, count_writes, fail
from tests.support.findings import findings, raised_and_mended, run_fix
from tests.support.namespaces import flap, sh
from tests.support.running import eventually, napictl
from tests.vm import flows, knobs
from tests.vm.ethtool import has, nic_settings

GUEST = {"alone": True}
on_one_kernel = pytest.mark.kernels("mainline")
SIMULATED = pytest.param("netdevsim", marks=pytest.mark.kernels("series"))

SO_INCOMING_NAPI_ID = 56
ANY_NIC = {"gro": "off", "rps-cpus": "1,3", "rps-flow-count": "256", "thread-priority": "7"}
SETTINGS = {
    "virtio_net": {"rx-ring": "128", "tx-ring": "64"},  # tx-frames has a test of its own
    "e1000e": {"rx-ring": "512", "tx-ring": "128", "rx-usecs": "100"},
    "vmxnet3": {"rx-ring": "512", "tx-ring": "1024", "lro": "off"},
    "netdevsim": {"rx-ring": "300", "tx-ring": "200", "rx-usecs": "1", "tx-usecs": "2"}
    | {"rx-frames": "3", "tx-frames": "4", "adaptive-rx": "on", "adaptive-tx": "on"},
}


def options(values):
    return [word for key, value in values.items() for word in (f"--{key}", value)]


@pytest.fixture(autouse=True)
def own_journal():
    """And afterwards, the NICs as they were."""
    Path("/run/napictl").mkdir(exist_ok=True)
    sh("mount -t tmpfs tmpfs /run/napictl")
    yield
    while napictl("undo", expect=None).code == 0:
        pass
    sh("umount /run/napictl")


@pytest.fixture(params=[*NICS, SIMULATED])
def device(request):
    """A NIC's name, and a new value for each setting that it has."""
    if request.param in NICS:
        name = request.getfixturevalue(request.param).name
    else:
        [name] = knobs.add_netdevsim(1, ports=1, queues=4)
        request.addfinalizer(lambda: knobs.delete_netdevsim(1))
        sh(f"ip link set {name} up")
    return name, SETTINGS[request.param] | ANY_NIC


def test_each_is_set_alone_and_undone(device):
    name, values = device
    napictl("set", name, "--threaded", "on")
    before = nic_settings(name)
    for key, value in values.items():
        assert before[key] != value
        napictl("set", name, f"--{key}", value)
        assert has(name, {key: value})
        napictl("undo")
        assert has(name, {key: before[key]})
    assert nic_settings(name) == before


def test_the_daemon_keeps_them_over_a_flap_and_repairs_all_but_rings(device):
    name, values = device
    before = nic_settings(name)
    with running_daemon() as daemon:
        napictl("set", name, "--threaded", "on", *options(values))
        flap(name)
        eventually(lambda: has(name, values))
        sh(f"ethtool -K {name} gro on")
        sh(f"ethtool -G {name} rx 256")
        if "rx-usecs" in values:
            sh(f"ethtool -C {name} rx-usecs 20")
        Path("/sys/class/net", name, "queues/rx-0/rps_cpus").write_text("0")
        assert "resets the NIC" in problem(f"has rx-ring 256, not {values['rx-ring']}")
        eventually(lambda: has(name, values | {"rx-ring": "256"}))
        assert daemon.entries("rings")
        napictl("undo")
        assert nic_settings(name) == before


@pytest.mark.parametrize("device", ["vmxnet3", SIMULATED], indirect=True)
def test_a_failure_at_each_step_leaves_the_nic_as_it_was(device, tmp_path, monkeypatch):
    """vmxnet3 has LRO, and the lab's netdevsim every other setting."""
    name, values = device
    body = "".join(f'{key} = "{value}"\n' for key, value in values.items())
    body += 'preset = "suspend20"\nthreaded = "on"\n'
    if "lro" not in values:
        body += 'channels = 3\nrss-queues = "0-1"\nrss-udp-ports = "on"\n'
        body += '[[device.queue]]\nids = 2\nports = "tcp/6379"'
    (file := tmp_path / "all.toml").write_text(section(name, body))

    def everything():
        return nic_settings(name), rawnetlink.timings(name), flows.everything(name)

    before = everything()
    with monkeypatch.context() as patch:
        log = count_writes(patch)
        napictl("apply", file)
    napictl("undo")
    # The last write of each kind. tests/unit/test_nic.py fails every one.
    for step in {min(written): n for n, (_, written) in enumerate(log)}.values():
        with monkeypatch.context() as patch:
            before_each_write(patch, lambda n, step=step: n == step and fail())
            assert "injected fault" in napictl("apply", file, expect=1).err
        assert everything() == before


@on_one_kernel
def test_a_rounded_value_is_no_drift_until_it_is_changed(e1000e, monkeypatch):
    name = e1000e.name
    command = ("set", name, "--rx-ring", "1001", "--tx-ring", "250", "--rx-usecs", "3000")
    notes = napictl(*command).err
    assert has(name, {"rx-ring": "1008", "tx-ring": "256", "rx-usecs": "3012"})
    for rounding in ("1001 is rounded to 1008", "250 is rounded to 256", "3000 is rounded to 3012"):
        assert rounding in notes
    with monkeypatch.context() as patch:
        log = count_writes(patch)
        napictl(*command)
        napictl("diff")
    assert log == []
    sh(f"ethtool -G {name} rx 1016")
    assert "1016" in napictl("diff", expect=3).out


@on_one_kernel
def test_max_is_the_limit_that_ethtool_gives(e1000e):
    napictl("set", e1000e.name, "--rx-ring", "max")
    assert sh(f"ethtool -g {e1000e.name}").split("RX:")[1].split()[0] == "4096"
    assert has(e1000e.name, {"rx-ring": "4096"})
    assert "rx-ring 4096 (at most 4096)" in napictl("show", "--all", e1000e.name).out


@on_one_kernel
@pytest.mark.parametrize(
    ("driver", "arguments", "reason"),
    [
        ("e1000e", "--rx-ring 4097", "at most 4096"),
        ("e1000e", "--tx-usecs 8", "doesn't let tx-usecs"),
        ("e1000e", "--lro on", "fixed at off"),
        ("vmxnet3", "--adaptive-rx on", "doesn't let adaptive-rx"),
        ("virtio_net", "--rx-ring 200", "power of two"),
        ("virtio_net", "--rx-usecs 8", "fixed at 0"),
        ("virtio_net", "--adaptive-rx on", "fixed at off"),
        ("virtio_net", "--tx-frames 2", "at most 1"),
        ("virtio_net", "--tx-frames 0", "only while the link is down"),
    ],
)
def test_it_is_refused_before_any_write(driver, arguments, reason, request, monkeypatch):
    name, log = request.getfixturevalue(driver).name, count_writes(monkeypatch)
    assert reason in napictl("set", name, "--tx-ring", "128", *arguments.split(), expect=1).err
    assert log == []


def test_tx_interrupts_go_off_and_on_only_while_the_link_is_down(virtio_net):
    name = virtio_net.name
    napictl("set", name, "--preset", "defer20")
    raised_and_mended("virtio-tx-interrupts", name)
    assert has(name, {"tx-frames": "0"})
    flap(name)
    assert "only while the link is down" in napictl("undo", expect=4).err
    assert has(name, {"tx-frames": "0"})
    sh(f"ip link set {name} down")
    napictl("undo")
    virtio_net.configure()
    assert has(name, {"tx-frames": "1"})


def test_a_feature_that_the_kernel_overrules_does_not_come_on_later(vmxnet3):
    napictl("set", vmxnet3.name, "--lro", "off")
    sh(f"ethtool -K {vmxnet3.name} rx off")
    refusal = napictl("set", vmxnet3.name, "--lro", "on", expect=None)
    sh(f"ethtool -K {vmxnet3.name} rx on")
    assert refusal.code == 1 and "overruled" in refusal.err
    assert has(vmxnet3.name, {"lro": "off"})


def test_undo_restores_a_policy_that_napictl_did_not_set(e1000e):
    napictl("set", e1000e.name, "--threaded", "on")
    [pid] = (napi["pid"] for napi in rawnetlink.napis(e1000e.name))
    os.sched_setscheduler(pid, os.SCHED_RR, os.sched_param(3))
    napictl("set", e1000e.name, "--thread-priority", "normal")
    assert has(e1000e.name, {"thread-priority": "normal"})
    napictl("undo")
    assert has(e1000e.name, {"thread-priority": "rr:3"})


def test_doctor_is_right_that_lro_hides_the_napi_of_vmxnet3(vmxnet3, outside):
    def napi_id():
        with socket.create_server((vmxnet3.address, 0)) as server:
            address = (vmxnet3.address, server.getsockname()[1])
            outside.run("python3", "-c", f"import socket; socket.create_connection({address})")
            with server.accept()[0] as connection:
                return connection.getsockopt(socket.SOL_SOCKET, SO_INCOMING_NAPI_ID)

    assert findings(vmxnet3.name)["lro-hides-napi"]["severity"] == "info"
    napictl("set", vmxnet3.name, "--preset", "suspend20")
    finding = findings(vmxnet3.name)["lro-hides-napi"]
    assert (finding["severity"], napi_id()) == ("warning", 0)
    run_fix(finding)
    assert napi_id() and "lro-hides-napi" not in findings(vmxnet3.name)
