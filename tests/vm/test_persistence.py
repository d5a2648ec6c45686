"""What the series keeps when a driver deletes its NAPIs and adds new ones."""

import pytest

from tests.support.rawnetlink import napi_set, napis
from tests.vm import knobs
from tests.vm.knobs import OFF, distinct, rx_napis, settings, sh, sysfs

# Debian's mainline kernel has no netdevsim.
GUEST = {"kernels": ["series"]}

QUEUES = 4


@pytest.fixture
def netdevsim():
    [name] = knobs.add_netdevsim(1, ports=1, queues=QUEUES)
    sh(f"ip link set {name} up")
    for n, napi in enumerate(rx_napis(name)):
        napi_set(napi["id"], **distinct(n))
    yield name
    knobs.delete_netdevsim(1)


def test_a_driver_that_opts_in_keeps_ids_and_settings(netdevsim):
    before = rx_napis(netdevsim)
    assert [settings(napi) for napi in before] == [distinct(n) for n in range(QUEUES)]
    sh(f"ip link set {netdevsim} down")
    sh(f"ip link set {netdevsim} up")
    assert rx_napis(netdevsim) == before
    assert napis(netdevsim) == before


@pytest.mark.parametrize("name", knobs.SYSFS)
def test_sysfs_reaches_the_settings_of_deleted_napis(netdevsim, name):
    sh(f"ip link set {netdevsim} down")
    sysfs(netdevsim, name).write_text("77")
    sh(f"ip link set {netdevsim} up")
    expected = [distinct(n) | {name: 77} for n in range(QUEUES)]
    assert [settings(napi) for napi in rx_napis(netdevsim)] == expected


def test_any_other_driver_starts_afresh():
    sh("ip link add afresh numrxqueues 1 type veth peer numtxqueues 1")
    try:
        sh("ethtool -K afresh gro on")
        sh("ip link set afresh up")
        [old] = napis("afresh")
        napi_set(old["id"], **distinct(0))
        sh("ip link set afresh down")
        sh("ip link set afresh up")
        [new] = napis("afresh")
        assert new["id"] != old["id"]
        assert settings(new) == OFF
    finally:
        sh("ip link del afresh")
