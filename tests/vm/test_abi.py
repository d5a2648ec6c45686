"""The netdev family's NAPI ABI. Nothing here may depend on which kernel is running."""

import ctypes
import errno
import os
import socket
import struct
from pathlib import Path

import pytest

from tests.support.rawnetlink import (
    NAPI,
    NAPI_GET,
    NAPI_SET,
    napi_get,
    napi_set,
    napis,
    queues,
    request,
)
from tests.vm.knobs import OFF, SYSFS, distinct, reset, rx_napis, settings, sh, sysfs

GUEST = {"kernels": ["series", "mainline", "packaged", "bounded"]}

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
NOBODY = 65534
TIMEOUTS = ["gro_flush_timeout", "irq_suspend_timeout"]


def add_veth(name, count):
    sh(f"ip link add {name} numrxqueues {count} numtxqueues 1 type veth peer numtxqueues 1")
    sh(f"ethtool -K {name} gro on")
    sh(f"ip link set {name} up")


@pytest.fixture(scope="module")
def shared_veth():
    add_veth("abi", 3)
    yield "abi"
    sh("ip link del abi")


@pytest.fixture
def veth(shared_veth):
    reset(shared_veth)
    return shared_veth


@pytest.fixture
def napi(veth):
    """The id of a NAPI whose settings are distinct(0)."""
    napi_id = napis(veth)[1]["id"]
    napi_set(napi_id, **distinct(0))
    return napi_id


@pytest.fixture
def virtio(virtio_net):
    """virtio_net with four channels, of which the nth has the settings distinct(n)."""
    name = virtio_net.name
    channels = len(rx_napis(name))
    sh(f"ethtool -L {name} combined 4")
    for n, napi in enumerate(rx_napis(name)):
        napi_set(napi["id"], **distinct(n))
    yield name
    sh(f"ip link set {name} up")
    sh(f"ethtool -L {name} combined {channels}")
    reset(name)


def error_of(call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except OSError as error:
        return error.errno
    return 0


def error_in_child(prepare, call):
    if (pid := os.fork()) == 0:
        status = 255
        try:
            prepare()
            status = error_of(call)
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def unshare(flags):
    assert ctypes.CDLL(None).unshare(flags) == 0


def test_a_new_device_has_everything_off():
    add_veth("fresh", 2)
    try:
        found = napis("fresh")
        assert [settings(napi) for napi in found] == [OFF, OFF]
        assert {napi["ifindex"] for napi in found} == {socket.if_nametoindex("fresh")}
    finally:
        sh("ip link del fresh")


def test_set_changes_one_napi_and_not_the_device(veth, napi):
    assert [settings(each) for each in napis(veth)] == [OFF, distinct(0), OFF]
    assert napi_get(napi) == napis(veth)[1]
    assert [sysfs(veth, name).read_text() for name in SYSFS] == ["0\n", "0\n"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("defer_hard_irqs", value) for value in (0, 1, 2**31 - 1)]
    + [(name, value) for name in TIMEOUTS for value in (0, 2**32 - 1, 2**32, 2**64 - 1)],
)
def test_a_value_reads_back_and_leaves_the_others(napi, name, value):
    napi_set(napi, **{name: value})
    assert settings(napi_get(napi)) == distinct(0) | {name: value}


@pytest.mark.parametrize("name", TIMEOUTS)
@pytest.mark.parametrize(("value", "width"), [(0, 4), (2**32 - 1, 4), (2**32, 8)])
def test_a_timeout_is_reported_in_as_few_bytes_as_fit(napi, name, value, width):
    napi_set(napi, **{name: struct.pack("Q", value)})
    [reply] = request(NAPI_GET, {NAPI["id"]: napi})
    assert len(reply[NAPI[name]]) == width


def test_an_id_alone_changes_nothing(napi):
    napi_set(napi)
    assert settings(napi_get(napi)) == distinct(0)


@pytest.mark.parametrize(
    ("number", "value", "error"),
    [
        (NAPI["defer_hard_irqs"], 2**31, errno.ERANGE),
        (NAPI["defer_hard_irqs"], 2**32 - 1, errno.ERANGE),
        (NAPI["defer_hard_irqs"], bytes(2), errno.EINVAL),
        (NAPI["gro_flush_timeout"], bytes(2), errno.EINVAL),
        (NAPI["irq_suspend_timeout"], bytes(6), errno.EINVAL),
        (NAPI["ifindex"], 1, errno.EINVAL),
        (NAPI["irq"], 1, errno.EINVAL),
        (200, 1, errno.EINVAL),
    ],
)
def test_a_bad_attribute_fails_the_whole_request(napi, number, value, error):
    good = {NAPI["id"]: napi} | {NAPI[name]: v for name, v in distinct(1).items()}
    assert error_of(request, NAPI_SET, good | {number: value}) == error
    assert settings(napi_get(napi)) == distinct(0)


@pytest.mark.parametrize("command", [NAPI_GET, NAPI_SET])
def test_the_id_is_required_and_must_exist(command):
    assert error_of(request, command, {}) == errno.EINVAL
    for unknown in (0, 1, 2**32 - 1):
        assert error_of(request, command, {NAPI["id"]: unknown}) == errno.ENOENT


def test_set_is_no_dump():
    assert error_of(request, NAPI_SET, {}, dump=True) == errno.EOPNOTSUPP


def test_dumping_an_unknown_device_fails():
    assert error_of(request, NAPI_GET, {NAPI["ifindex"]: 2**30}, dump=True) == errno.ENODEV


def test_anyone_may_get_but_not_set(napi):
    assert error_in_child(lambda: os.setuid(NOBODY), lambda: napi_get(napi)) == 0
    assert error_in_child(lambda: os.setuid(NOBODY), lambda: napi_set(napi, **OFF)) == errno.EPERM
    assert settings(napi_get(napi)) == distinct(0)


def test_owning_a_user_namespace_is_not_enough_to_set():
    # The id is unknown, so a kernel that let the request in would say ENOENT.
    flags = CLONE_NEWUSER | CLONE_NEWNET
    assert error_in_child(lambda: unshare(flags), lambda: napi_set(1, **OFF)) == errno.EPERM


def test_an_id_from_another_namespace_is_unknown(napi):
    for call in (lambda: napi_get(napi), lambda: napi_set(napi, **OFF)):
        assert error_in_child(lambda: unshare(CLONE_NEWNET), call) == errno.ENOENT
    assert settings(napi_get(napi)) == distinct(0)


@pytest.mark.parametrize("name", SYSFS)
def test_sysfs_overwrites_one_setting_of_every_napi(veth, napi, name):
    sysfs(veth, name).write_text("77")
    expected = [before | {name: 77} for before in (OFF, distinct(0), OFF)]
    assert [settings(each) for each in napis(veth)] == expected


@pytest.mark.parametrize("name", SYSFS)
def test_sysfs_is_the_default_for_new_napis(veth, name):
    sh(f"ip link set {veth} down")
    sysfs(veth, name).write_text("77")
    sh(f"ip link set {veth} up")
    assert [each[name] for each in napis(veth)] == [77] * 3


def test_a_long_dump_has_each_napi_once_in_descending_order():
    count = 1100
    add_veth("many", count)
    try:
        index = socket.if_nametoindex("many")
        replies = request(NAPI_GET, {NAPI["ifindex"]: index}, dump=True)
        ids = [struct.unpack("I", reply[NAPI["id"]])[0] for reply in replies]
        assert len(ids) == count
        assert ids == sorted(set(ids), reverse=True)
        assert [napi["id"] for napi in napis() if napi["ifindex"] == index] == ids[::-1]
    finally:
        sh("ip link del many")


def test_a_down_device_has_no_napis(virtio):
    napi_id = rx_napis(virtio)[0]["id"]
    sh(f"ip link set {virtio} down")
    assert napis(virtio) == []
    assert error_of(napi_get, napi_id) == errno.ENOENT
    assert error_of(napi_set, napi_id, **OFF) == errno.ENOENT


def test_virtio_net_links_each_rx_queue_to_its_own_napi(virtio):
    assert sorted(napi["id"] for napi in rx_napis(virtio)) == [n["id"] for n in napis(virtio)]
    assert [queue.get("napi_id") for queue in queues(virtio) if queue["type"] == 1] == [None] * 4


@pytest.mark.parametrize(
    "steps",
    [
        ["ip link set {} down", "ip link set {} up"],
        ["ethtool -L {} combined 1", "ethtool -L {} combined 4"],
        [
            "ethtool -L {} combined 2",
            "ip link set {} down",
            "ip link set {} up",
            "ethtool -L {} combined 4",
        ],
    ],
    ids=["down-up", "channels", "both"],
)
def test_virtio_net_keeps_ids_and_settings(virtio, steps):
    before = rx_napis(virtio)
    assert [settings(napi) for napi in before] == [distinct(n) for n in range(4)]
    for step in steps:
        sh(step.format(virtio))
    assert rx_napis(virtio) == before


def test_sysfs_overwrites_kept_settings_while_down(virtio):
    sh(f"ip link set {virtio} down")
    sysfs(virtio, "defer_hard_irqs").write_text("77")
    sh(f"ip link set {virtio} up")
    expected = [distinct(n) | {"defer_hard_irqs": 77} for n in range(4)]
    assert [settings(napi) for napi in rx_napis(virtio)] == expected


def test_e1000e_links_both_queues_and_the_rx_irq(e1000e):
    [napi] = napis(e1000e.name)
    assert [queue["napi_id"] for queue in queues(e1000e.name)] == [napi["id"]] * 2
    assert Path(f"/sys/kernel/irq/{napi['irq']}/actions").read_text().endswith("-rx-0\n")
