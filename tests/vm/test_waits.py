"""The measured waits on real interrupts: against a client outside, and in the guard."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.lab.guest import outside
from tests.support import harms, waits
from tests.support.daemons import running_daemon, state
from tests.support.findings import findings, run_fix
from tests.support.namespaces import sh
from tests.support.running import ROOT, eventually, napictl

GUEST = {"kernels": ["series", "mainline"], "alone": True, "exclusive": True}

SECONDS = 280
SLOWED = ("suspend400", "--irq-suspend-timeout", "400ms")  # twenty times, as emulation is


class Nic(NamedTuple):
    """The way to clients outside the guest, as `harms.Veth` is to those in a namespace."""

    device: str
    address: str
    peer: str

    def prepare(self, queues):
        napictl("set", self.device, "--channels", queues)

    def script(self, path, *arguments):
        return "python3", "-I", "-S", Path(path).relative_to(ROOT), *arguments

    def start(self, *command):
        return outside.start(*command, timeout=SECONDS)

    def output(self, *command, check=True):
        return outside.run(*command, check=check).stdout

    @contextmanager
    def upstream(self):
        with self.start(*self.script(ROOT / "tests/support/toiler.py", 0)):
            yield


@pytest.fixture(autouse=True)
def fresh_journal():
    yield
    napictl("reset")
    shutil.rmtree("/run/napictl", ignore_errors=True)


@pytest.fixture
def link(virtio_net):
    return Nic(virtio_net.name, virtio_net.address, virtio_net.peer)


@pytest.mark.parametrize("light", [True, False])
@pytest.mark.parametrize("name", waits.SET_UPS)
def test_a_client_sees_the_wait_that_is_measured(link, kernel, name, light):
    with waits.set_up(name, light, seconds=SECONDS, link=link) as server:
        server.suspend(*SLOWED)
        waits.check_against_client(server, name, light, 0.4, 3, is_bounded=kernel == "series")


def test_the_guard_names_the_queue_and_the_cause(link):
    with harms.loopback_clients(SECONDS, link=link) as server:
        server.suspend(*SLOWED)
        with running_daemon(interval="7s"):
            [trip] = eventually(lambda: state().trips)
    assert f"RX queue 0 of {link.device} (epoll-local-clients)" in trip.message


def test_each_queue_has_its_own_figures(link):
    napictl("set", link.device, "--preset", "defer200")
    napictl("set", link.device, "--queues", "0", "--preset", "base")
    probing = harms.Running("", "http", (), link)
    device, _ = waits.measured_during(link.device, lambda: probing.ask("probe", 2, 0.005))
    plain, *deferring = device["queues"]
    assert plain["packets_per_second"] > 0 == plain["timer_polls_per_second"]
    for queue in deferring:
        assert queue["timer_polls_per_second"] > queue["interrupts_per_second"]
        assert 0 < queue["mean_wait_ns"] <= queue["p99_wait_ns"] <= queue["longest_wait_ns"]


@pytest.mark.parametrize("nic", ["virtio_net", "e1000e", "vmxnet3"], indirect=True)
def test_doctor_finds_the_driver_that_does_not_mask_its_interrupts(nic):
    napictl("set", nic.name, "--preset", "defer400")
    link, unmasked = Nic(nic.name, nic.address, nic.peer), "interrupts-despite-deferral"
    with link.start(*harms.Running("", "http", (), link).asking("probe", SECONDS, 0.002)):
        counter = f"cat /sys/class/net/{nic.name}/statistics/rx_packets"
        before = int(sh(counter))
        eventually(lambda: int(sh(counter)) > before + 100)
        if nic.driver == "vmxnet3":
            run_fix(eventually(lambda: findings(nic.name).get(unmasked)))
        assert unmasked not in findings(nic.name)
