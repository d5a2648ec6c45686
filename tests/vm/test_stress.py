"""Traffic, tuning and teardown all at once, on a kernel with KASAN and lockdep.

The lab fails a run on any kernel warning. This test makes sure that there was cause for one.
"""

import errno
import gzip
import multiprocessing
import random
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from tests.lab.guest.nics import NICS
from tests.support.rawnetlink import napi_set, napis
from tests.vm import echo, knobs
from tests.vm.knobs import sh

GUEST = {"kernels": ["kasan"], "timeout": 900}

SECONDS = 330
# Each kind of event must succeed this often.
ENOUGH = 3
# What an operation gets when another has just taken its device away.
GONE = {
    errno.ENOENT,
    errno.ENODEV,
    errno.ENETDOWN,
    errno.ENETUNREACH,
    errno.EADDRNOTAVAIL,
    errno.EAGAIN,
    errno.EINVAL,
    errno.ENOBUFS,
}


class Pci:
    def __init__(self, driver):
        self.nic = NICS[driver]
        self.driver, self.address = driver, self.nic.address

    @property
    def name(self):
        return self.nic.name

    def replace(self):
        device = Path("/sys/class/net", self.name, "device").resolve()
        driver = (device / "driver").resolve()
        (driver / "unbind").write_text(device.name)
        (driver / "bind").write_text(device.name)
        self.nic.configure()


class Netdevsim:
    """Two linked ports, one in the namespace `far`. It deletes its NAPIs at every down."""

    driver, name, address = "netdevsim", "sim", "10.0.9.2"

    def create(self):
        near, far = knobs.add_netdevsim(9, ports=2, queues=4)
        indexes = socket.if_nametoindex(near), socket.if_nametoindex(far)
        with open("/proc/self/ns/net") as here:
            ends = " ".join(f"{here.fileno()}:{index}" for index in indexes)
            (knobs.NETDEVSIM / "link_device").write_text(ends)
        sh(f"ip link set {far} netns far name peer up")
        sh("ip -n far address add 10.0.9.1/24 dev peer")
        sh(f"ip link set {near} name {self.name} up")
        sh(f"ip address add {self.address}/24 dev {self.name}")

    def replace(self):
        knobs.delete_netdevsim(9)
        self.create()


VIRTIO, E1000E, SIM = DEVICES = Pci("virtio_net"), Pci("e1000e"), Netdevsim()


def serve(device):
    """One epoll instance, from creation to teardown in the middle of the traffic."""
    echoed = echo.serve(device.address, seconds=random.uniform(0.05, 1))
    return {f"epoll teardown {device.driver}": echoed > 0, f"echo {device.driver}": echoed}


def tune():
    done = 0
    for napi in napis():
        napi_set(
            napi["id"],
            defer_hard_irqs=random.choice([0, 2, 100]),
            gro_flush_timeout=random.choice([0, 1_000, 200_000, 20_000_000]),
            irq_suspend_timeout=random.choice([0, 1_000, 20_000_000, 2_000_000_000]),
        )
        done += 1
    return {"napi-set": done}


def overwrite():
    setting = random.choice(list(knobs.SYSFS))
    knobs.sysfs(random.choice(DEVICES).name, setting).write_text(random.choice(["0", "50"]))
    return {"sysfs write": 1}


def flap(device):
    sh(f"ip link set {device.name} down")
    sh(f"ip link set {device.name} up")
    return {f"flap {device.driver}": 1}


def change_channels(device):
    sh(f"ethtool -L {device.name} combined {random.randint(1, 4)}")
    return {f"channels {device.driver}": 1}


def remove(device):
    device.replace()
    return {f"removal {device.driver}": 1}


def repeat(action, pause, deadline):
    random.seed()
    counts = Counter()
    while (left := deadline - time.monotonic()) > 0:
        try:
            counts.update(action())
        except (LookupError, subprocess.CalledProcessError):
            counts["lost race"] += 1
        except OSError as error:
            if error.errno not in GONE:
                raise
            counts["lost race"] += 1
            time.sleep(0.1)
        time.sleep(min(left, random.uniform(0, 2 * pause)))
    return counts


def test_the_kernel_stays_silent(outside):
    config = gzip.decompress(Path("/proc/config.gz").read_bytes()).decode().splitlines()
    assert {"CONFIG_KASAN=y", "CONFIG_PROVE_LOCKING=y"} <= set(config)

    # Each with its mean pause in seconds, which leaves traffic time to flow in between.
    work = [(tune, 0.2), (overwrite, 2)]
    work += [(partial(serve, device), 0) for device in DEVICES]
    work += [(partial(flap, device), 8) for device in DEVICES]
    work += [(partial(change_channels, device), 4) for device in (VIRTIO, SIM)]
    work += [(partial(remove, device), 20) for device in DEVICES]

    sh("ip netns add far")
    SIM.create()
    load = ["-m", "tests.vm.echo", "load"]
    inner = subprocess.Popen(["ip", "netns", "exec", "far", sys.executable, *load, SIM.address])
    try:
        with (
            outside.start("python3", *load, VIRTIO.address, E1000E.address, timeout=2 * SECONDS),
            ProcessPoolExecutor(len(work), multiprocessing.get_context("fork")) as pool,
        ):
            deadline = time.monotonic() + SECONDS
            futures = [pool.submit(repeat, *each, deadline) for each in work]
            counts = sum((future.result() for future in futures), Counter())
    finally:
        inner.kill()
        inner.wait()
    counts["busy-polled"] = knobs.busy_polled()
    print("", *(f"{name}: {count}" for name, count in sorted(counts.items())), sep="\n")

    expected = ["napi-set", "sysfs write", "busy-polled"]
    expected += ["channels virtio_net", "channels netdevsim"]
    for event in ("echo", "epoll teardown", "flap", "removal"):
        expected += [f"{event} {device.driver}" for device in DEVICES]
    assert [event for event in expected if counts[event] < ENOUGH] == []

    # No queue may be left stuck with its IRQ masked.
    for device in (VIRTIO, E1000E):
        device.nic.configure()
        device.nic.wait_ready()
    # Lockdep turns itself off at its first report, and also when it runs out of room.
    assert "debug_locks: 1" in " ".join(Path("/proc/lockdep_stats").read_text().split())
    assert Path("/proc/sys/kernel/tainted").read_text() == "0\n"
