"""Waits on distributions' older kernels, and under lockdown, which lasts until the guest ends."""

from pathlib import Path

import pytest

from tests.support.namespaces import sh
from tests.support.running import napictl
from tests.support.waits import measured_during

GUEST = {"kernels": ["6.1", "6.12", "mainline"], "alone": True}


def why_unknown(nic):
    report = napictl("top", nic.name, "--count", 1, "--interval", "0.1", "--json").json
    assert report["devices"][0]["longest_wait_ns"] is None
    return report["waits_unknown"]


@pytest.mark.kernels("6.1")
def test_a_kernel_that_lists_no_napis_has_none_to_watch(virtio_net):
    assert "doesn't list its NAPIs" in why_unknown(virtio_net)


@pytest.mark.kernels("6.12")
def test_deferral_of_a_whole_device_is_measured(virtio_net):
    napictl("set", virtio_net.name, "--defer-hard-irqs", 50, "--gro-flush-timeout", "100ms")
    device, _ = measured_during(virtio_net.name, lambda: sh(f"ping -c9 -i0.2 {virtio_net.peer}"))
    napictl("undo")
    assert device["p99_wait_ns"] > 95 * 10**6 and device["timer_polls_per_second"] > 0


@pytest.mark.kernels("6.12", "mainline")
def test_only_the_strictest_lockdown_hides_them(virtio_net):
    sh("mount -t securityfs none /sys/kernel/security")
    lockdown = Path("/sys/kernel/security/lockdown")
    lockdown.write_text("integrity")
    assert measured_during(virtio_net.name, list)[0]["longest_wait_ns"] is not None
    lockdown.write_text("confidentiality")
    assert "lockdown" in why_unknown(virtio_net)
