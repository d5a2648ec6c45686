"""The sample of packets, against what a server's own sockets report."""

import os
import socket
from collections import Counter
from ipaddress import ip_address
from pathlib import Path

import pytest

from napictl.core.sockets import LOOPBACK, NO_NAPI
from napictl.host import packets
from napictl.host.live import LiveHost
from napictl.host.packets import PacketSampler
from napictl.server.apps import read_process
from napictl.server.model import Observation
from napictl.server.sampling import sampling
from napictl.server.threads import usage
from tests.live.programs import client, puppet, puppets  # noqa: F401
from tests.support import rawnetlink
from tests.support.namespaces import sh
from tests.support.programs import CLIENT, SERVER, reported_napis
from tests.support.running import eventually
from tests.support.traffic import PORT, Wire
from tests.support.tunnels import ip

# ruff: noqa: F811

SERVER6 = "fd09::1"
four_queues = pytest.mark.parametrize("client", [4], indirect=True)
UDP = "keep(socket.socket({}, socket.SOCK_DGRAM))"


def observation(host, server):
    return Observation.of([read_process(host, server.pid)])


def sample(server, meanwhile=lambda: None):
    """The traffic of each of its instances."""
    with LiveHost() as host, sampling(host, [observation(host, server)], seconds=1) as finish:
        meanwhile()
        return [worker.traffic for worker in finish()[0].workers]


def add_ipv6():
    sh(f"ip address add {SERVER6}/64 dev v0 nodad")
    sh("ip -n client address add fd09::2/64 dev v1 nodad")


def listeners(server, count, kind="socket.SOCK_STREAM"):
    """Each on PORT, in an instance of its own."""
    for _ in range(count):
        server(f"keep(socket.socket(type={kind})).setsockopt(1, socket.SO_REUSEPORT, 1)")
        server(f"kept[-1].bind(('', {PORT})), kept[-1].type == 1 and kept[-1].listen(4096)")
        server("watch(epoll(), kept.pop())")


@four_queues
@pytest.mark.parametrize(
    ("address", "family"), [(SERVER, 2), (SERVER6, 10), (SERVER, 10)], ids=["4", "6", "mapped"]
)
def test_each_tcp_instance_has_the_napis_that_its_sockets_report(puppet, client, address, family):
    add_ipv6()
    for _ in range(2):
        puppet.serve(client, 20, address, family)
    first, second = sample(puppet)
    assert first.connections == reported_napis(puppet, "kept[:20]")
    assert second.connections == reported_napis(puppet, "kept[20:]")
    assert len(first.napis) > 1 and not first.outgoing


@four_queues
@pytest.mark.parametrize("connected", [False, True])
@pytest.mark.parametrize(
    ("address", "family"), [(SERVER, 2), (SERVER6, 10), (SERVER, 10)], ids=["4", "6", "mapped"]
)
def test_udp(puppet, client, address, family, connected):
    add_ipv6()
    fd = puppet("epoll()")
    for port in range(PORT, PORT + 12):
        puppet(f"watch({fd}, socket.socket({family}, 2)), kept[-1].bind(('', {port}))")
        client(f"{UDP.format(10 if ':' in address else 2)}.connect({address, port})")
    client("chatter()")
    puppet(f"[(s.connect if {connected} else str)(s.recvfrom(9)[1]) for s in kept]")
    assert sample(puppet)[0].connections == reported_napis(puppet)


@pytest.mark.parametrize(
    ("address", "option"),
    [
        (SERVER, (socket.IPPROTO_IP, socket.IP_OPTIONS, b"\1" * 8)),
        (SERVER6, (socket.IPPROTO_IPV6, socket.IPV6_DSTOPTS, b"\0\1\x1e\x0c" + bytes(12))),
    ],
)
def test_the_ports_are_found_behind_options_and_in_first_fragments_only(client, address, option):
    add_ipv6()
    client(f"{UDP.format(10 if ':' in address else 2)}.setsockopt{tuple(option)}")
    source = client("kept[0].bind(('', 0)) or kept[0].getsockname()[1]")
    with LiveHost() as host, PacketSampler(host, 1) as sampler:
        client(f"[kept[0].sendto(b'x' * size, {address, PORT}) for size in (1, 4000)]")
        [flow] = sampler.flows()
    assert (flow.local, flow.remote[1]) == ((ip_address(address).packed, PORT), source)
    assert flow.packets == 2


@four_queues
@pytest.mark.parametrize("upper", ["bridge", "macvlan", "vxlan"])
def test_a_stacked_device_is_seen_through(puppet, client, upper):
    far = "v1"
    if upper == "bridge":
        ip("link add top0 type bridge", "link set v0 master top0")
    elif upper == "macvlan":
        ip("link add top0 link v0 type macvlan")
    else:
        far = "top0"
        ip(f"link add top0 type vxlan id 1 dstport 4789 remote {CLIENT}")
        ip(f"link add top0 up type vxlan id 1 dstport 4789 remote {SERVER}", netns="client")
    Path("/proc/sys/net/ipv4/conf/all/arp_ignore").write_text("1")
    ip("address add 10.8.0.1/24 dev top0", "link set top0 up")
    ip(f"address add 10.8.0.2/24 dev {far}", netns="client")
    puppet.serve(client, 20, "10.8.0.1")
    [traffic] = sample(puppet)
    assert traffic.napis == traffic.connections == reported_napis(puppet)


def test_loopback_and_outgoing_connections_are_told_apart(puppet, client, puppets):
    fd, near = puppet.serve(client, 3), puppets()
    near(f"connect({SERVER, puppet('listen()')}, 2), chatter()")
    puppet(f"accept({fd}, 2), watch({fd}, socket.create_connection({CLIENT, client('listen()')}))")
    client("keep(listener.accept()[0]) and None")
    [traffic], [napi] = sample(puppet), rawnetlink.napis("v0")
    assert traffic.connections == {napi["id"]: 4, LOOPBACK: 2}
    assert (traffic.outgoing, traffic.packets.keys()) == ({napi["id"]: 1}, {napi["id"], LOOPBACK})
    sh("ethtool -K v0 gro off")
    assert sample(puppet)[0].connections == {NO_NAPI: 4, LOOPBACK: 2}


@pytest.mark.parametrize(
    ("client", "sockets", "instances", "traced"),
    [(4, 1, 1, True), (4, 2, 2, False), (4, 1, 2, False), (1, 2, 2, True)],
    indirect=["client"],
)
def test_short_connections_count_for_their_listener_unless_that_is_a_guess(
    puppet, client, sockets, instances, traced
):
    listeners(puppet, sockets)
    puppet(f"[epoll() for _ in range({instances - sockets})]")
    brief = f"[socket.create_connection({SERVER, PORT}).close() for _ in range(60)]"
    traffic = sample(puppet, lambda: client(brief))[0]
    napis = {napi["id"] for napi in rawnetlink.napis("v0")}
    assert (traffic.napis.keys(), traffic.untraced >= 60) == (
        napis if traced else set(),
        not traced,
    )


def test_forwarded_packets_are_not_a_wildcard_sockets(puppet, client):
    listeners(puppet, 1, "socket.SOCK_DGRAM")
    ip(f"route add default via {SERVER}", netns="client")
    client(f"{UDP.format(2)}.connect(('10.7.0.1', {PORT})), chatter()")
    assert not sample(puppet)[0].packets


def test_only_received_packets_count_and_only_for_the_time_given():
    wire, table = Wire("v0", "v1"), Path("/proc/thread-self/net/packet")
    ip(f"neighbour add {wire.source} lladdr 02:00:00:00:00:09 dev v0")
    with LiveHost() as host, PacketSampler(host, 1) as sampler, socket.socket(type=2) as own:
        wire.send(50)
        own.sendto(b"sent", (wire.source, PORT))
        assert [row.split()[6] for row in table.read_text().splitlines()] == ["Rmem", "0", "0"]
        eventually(lambda: len(table.read_text().splitlines()) == 1)
        wire.send(50)
        [flow] = sampler.flows()
    assert (flow.remote, flow.packets) == ((ip_address(wire.source).packed, PORT), 50)


def test_the_number_of_flows_is_bounded(client, monkeypatch):
    monkeypatch.setattr(packets, "MOST_FLOWS", 8)
    client(f"{UDP.format(2)} and None")
    with LiveHost() as host, PacketSampler(host, 1) as sampler:
        client(f"[kept[0].sendto(b'x', ({SERVER!r}, 1 + n % 30)) for n in range(60)]")
        assert Counter(flow.packets for flow in sampler.flows()) == {2: 8}


BUSY_THREADS = """
import hashlib
lock = threading.Lock()
lock.acquire()
def worker():
    with lock:
        helper()
def helper():
    while True:
        hashlib.sha256(bytes(1 << 24))
"""


@pytest.mark.parametrize("busy", [["worker"], ["worker", "helper"]])
def test_a_worker_that_was_blocked_at_first_is_among_the_busy_threads(puppet, busy):
    cpus = sorted(os.sched_getaffinity(0))[: len(busy)]
    if len(cpus) < len(busy):
        pytest.skip("needs a second CPU")
    puppet(f"exec({BUSY_THREADS!r}, globals()), epoll()")
    puppet("keep(threading.Thread(target=hushed.wait, daemon=True)).start()")  # idle, on any CPU
    for name, cpu in zip(busy, cpus, strict=True):
        puppet(f"keep(threading.Thread(target={name}, daemon=True)).start()")
        os.sched_setaffinity(puppet("kept[-1].native_id"), {cpu})
    idle, worker = puppet("kept[0].native_id, kept[1].native_id")
    os.sched_setaffinity(puppet.pid, {cpus[-1]})  # it runs too, to release the lock
    with LiveHost() as host:
        eventually(lambda: all("futex" in host.read(f"/proc/{t}/wchan") for t in (idle, worker)))
        with sampling(host, [observation(host, puppet)]) as finish:
            puppet("lock.release()")
            eventually(lambda: usage(host, puppet.pid, worker).user_ns)
            [sampled] = finish()[0].workers
    assert sampled.busy_cpus == set(cpus)
