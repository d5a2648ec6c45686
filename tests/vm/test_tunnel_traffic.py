"""Real traffic through each kind of tunnel, arriving on the e1000e.

The far end is a namespace in this guest, as the host's kernel may lack the tunnels. Its packets
leave by the virtio NIC, and the outside forwards them.
"""

import fcntl
import os
import select
import socket
import struct
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.lab.guest.nics import NICS
from tests.support import rawnetlink
from tests.support.namespaces import sh
from tests.support.running import napictl
from tests.support.tunnels import add_wireguard, findings, inside, ip, paths
from tests.vm import ovpn

GUEST = {"kernels": ["mainline"]}

NEAR, FAR = NICS["e1000e"].address, "10.0.1.3"
INNER_NEAR, INNER_FAR = "10.9.0.1", "10.9.0.2"
ROUNDS, BURST = 20, 8
PATIENCE_S = 60
EPIOCSPARAMS, SO_INCOMING_NAPI_ID = 0x40088A01, 56
# Emulation is slow, so the timeouts are long.
TIMINGS = (100, 200_000, 1_000_000_000)
SETTINGS = ("--preset", "suspend200", "--irq-suspend-timeout", "1s")
FOU = "encap fou encap-sport auto encap-dport 5555"
GUE = "encap gue encap-sport auto encap-dport 5556"


@pytest.fixture(scope="module", autouse=True)
def far_end(outside):
    def forward(value):
        files = (f"/proc/sys/net/ipv4/conf/{nic.tap}/forwarding" for nic in (virtio, e1000e))
        outside.run("sh", "-ec", ";".join(f"echo {value} > {file}" for file in files))

    virtio, e1000e = NICS["virtio_net"], NICS["e1000e"]
    for nic in (virtio, e1000e):
        nic.configure()
        nic.wait_ready()
    sh("modprobe --all fou ovpn")
    forward(1)
    ip("netns add far", f"link add far0 link {virtio.name} netns far type macvlan")
    ip(f"route add {FAR} via {e1000e.peer}")
    ip("link set far0 up", f"address add {FAR}/24 dev far0", netns="far")
    ip(f"route add default via {virtio.peer}", netns="far")
    for netns in (None, "far"):
        ip("fou add port 5555 ipproto 4", "fou add port 5556 gue", netns=netns)
    yield
    ip("fou del port 5555", "fou del port 5556", f"route del {FAR}")
    ip("link del far0", netns="far")
    ip("netns del far")
    forward(0)


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


def plain(arguments):
    return lambda local, remote, _: ip(
        f"link add tun0 type {arguments.format(local=local, remote=remote)}"
    )


def wireguard(local, remote, _):
    keys = (b"n", b"f") if local == NEAR else (b"f", b"n")
    add_wireguard("tun0", *keys, f"endpoint {remote}:51820 allowed-ips 10.9.0.0/24")


def ovpn_udp(local, remote, cleanup):
    ip("link add tun0 up type ovpn")
    sock = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    sock.bind((local, 1194))
    ovpn.add_peer("tun0", sock, remote)


def ovpn_tcp(local, remote, cleanup):
    """The near end comes first, and connects both."""
    if local == FAR:
        return
    with inside("far"):
        far = cleanup.enter_context(socket.socket())
    with socket.create_server((local, 0)) as listener:
        far.connect(listener.getsockname())
        near = cleanup.enter_context(listener.accept()[0])
    ip("link add tun0 up type ovpn")
    ovpn.add_peer("tun0", near)
    with inside("far"):
        ip("link add tun0 up type ovpn")
        ovpn.add_peer("tun0", far)


def connect(create, cleanup):
    create(NEAR, FAR, cleanup)
    cleanup.callback(ip, "link del tun0")
    with inside("far"):
        create(FAR, NEAR, cleanup)
    cleanup.callback(ip, "link del tun0", netns="far")
    ip(f"address add {INNER_NEAR}/24 dev tun0", "link set tun0 up")
    ip(f"address add {INNER_FAR}/24 dev tun0", "link set tun0 up", netns="far")
    ping()


def ping():
    sh(f"ip netns exec far ping -n -c1 -w{PATIENCE_S} {INNER_NEAR}")


def busy_polled():
    names, values = (line.split() for line in Path("/proc/net/netstat").read_text().split("\n")[:2])
    return int(values[names.index("BusyPollRxPackets")])


def serve_bursts():
    """The NAPI id that a server inside the tunnel sees, and how many packets it busy-polls."""
    with inside("far"):
        client = socket.socket(type=socket.SOCK_DGRAM)
    with client, socket.socket(type=socket.SOCK_DGRAM) as server, select.epoll() as epoll:
        server.bind((INNER_NEAR, 0))
        fcntl.ioctl(epoll, EPIOCSPARAMS, struct.pack("IHBB", 0, 64, True, 0))
        epoll.register(server, select.EPOLLIN)
        before = busy_polled()
        for _ in range(ROUNDS):
            for _ in range(BURST):
                client.sendto(b"request", server.getsockname())
            for _ in range(BURST):
                assert epoll.poll(PATIENCE_S)
                server.recv(64)
        return server.getsockopt(socket.SOL_SOCKET, SO_INCOMING_NAPI_ID), busy_polled() - before


def case(name, create, reaches=True):
    return pytest.param(create, reaches, id=name)


ENDS = "local {local} remote {remote}"


@pytest.mark.parametrize(
    ("create", "reaches"),
    [
        case("ipip over fou", plain(f"ipip {ENDS} {FOU}")),
        case("gre over gue", plain(f"gre {ENDS} {GUE}")),
        case("sit", plain(f"sit {ENDS} mode any")),
        case("vxlan", plain(f"vxlan id 1 dstport 4789 {ENDS}")),
        case("geneve", plain("geneve id 1 remote {remote}")),
        case("ovpn", ovpn_udp),
        case("ovpn over tcp", ovpn_tcp),
        case("wireguard", wireguard, reaches=False),
    ],
)
def test_set_tunes_the_nic_that_an_inner_server_polls(create, reaches, e1000e, cleanup):
    connect(create, cleanup)
    assert paths("tun0") == [["tun0", e1000e.name]]
    [napi] = rawnetlink.napis(e1000e.name)
    others = [other for other in rawnetlink.napis() if other != napi]
    assert others

    napictl("set", "tun0", *SETTINGS)
    cleanup.callback(napictl, "undo")
    assert rawnetlink.timings(e1000e.name) == [TIMINGS]
    assert [other for other in rawnetlink.napis() if other["id"] != napi["id"]] == others

    napi_id, polled = serve_bursts()
    print(f"{os.uname().release}: NAPI {napi_id}, {polled} of {ROUNDS * BURST} busy-polled")
    assert (napi_id, polled > 0) == ((napi["id"], True) if reaches else (0, False))
    assert ("tunnel-no-busy-poll" in findings("tun0")) != reaches


def test_a_snapshot_has_the_hash_fields_that_ethtool_shows(e1000e, vmxnet3):
    shown = sh(f"ethtool -n {e1000e.name} rx-flow-hash udp4")
    assert ("IP SA" in shown, "IP DA" in shown, "L4" in shown) == (True, True, False)
    hashes = {entry["ifindex"]: entry for entry in napictl("snapshot").json["netlink"]["flow-hash"]}
    assert hashes[socket.if_nametoindex(e1000e.name)]["udp4"] == 0x10 | 0x20
    assert "udp4" not in hashes[socket.if_nametoindex(vmxnet3.name)]  # QEMU's version is too old


def doctor_says(expect):
    found = napictl("doctor", "tun0", "--json", expect=expect).json["findings"]
    return {finding["id"]: finding for finding in found if finding["id"].startswith("tunnel-")}


def test_doctor_reports_a_fixed_source_port_until_its_fix_has_run(cleanup):
    connect(plain(f"ipip {ENDS} {FOU.replace('auto', '4000')}"), cleanup)
    [(name, finding)] = doctor_says(expect=3).items()
    assert (name, finding["severity"]) == ("tunnel-fixed-source-port", "warning")
    sh(finding["fix"])
    assert FOU in sh("ip -details link show tun0")
    assert doctor_says(expect=None) == {}
    ping()
