"""RSS on the emulated NICs, and dedicated queues on the lab's netdevsim."""

import fcntl
import itertools
import os
import select
import shutil
import socket
import struct
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from napictl.host import ethtool, netns
from tests.support import steered
from tests.support.daemons import running_daemon, section
from tests.support.rawnetlink import timings
from tests.support.running import eventually, napictl
from tests.vm import echo, knobs
from tests.vm.flows import everything, queues_of, rules, table, udp_ports
from tests.vm.knobs import sh

GUEST = {"alone": True}

SIM, NEAR, NEAR6 = "sim", "10.0.9.2", "fd09::2"
DEBUGFS = Path("/sys/kernel/debug/netdevsim/netdevsim9/ports/0/ethtool")
ADMINS_RULE = {31: (22, 1)}
ALL_KEYS = 'channels = 3\nrss-udp-ports = "on"\n[[device.queue]]\nids = 2\nports = "tcp/6379"'

simulated = pytest.mark.kernels("series")


@pytest.fixture(autouse=True)
def fresh_journal():
    yield
    while not napictl("undo", expect=None).code:  # what a failed test left
        pass
    shutil.rmtree("/run/napictl", ignore_errors=True)


@pytest.fixture
def sim():
    """A netdevsim with four queues. Gives a maker of sockets at the far end of its link."""
    near, far = knobs.add_netdevsim(9, ports=2, queues=4)
    if not DEBUGFS.exists():
        sh("mount -t debugfs none /sys/kernel/debug")
    with open("/proc/self/ns/net") as here:
        ends = (f"{here.fileno()}:{socket.if_nametoindex(name)}" for name in (near, far))
        (knobs.NETDEVSIM / "link_device").write_text(" ".join(ends))
    script = f"""ip netns add far
        ip link set {far} netns far name peer address 02:00:00:00:00:01 up
        ip link set {near} name {SIM} address 02:00:00:00:00:02 up
        ip -n far address add 10.0.9.1/24 dev peer
        ip -n far address add fd09::1/64 dev peer nodad
        ip address add {NEAR}/24 dev {SIM}
        ip address add {NEAR6}/64 dev {SIM} nodad
        ip neighbour add 10.0.9.1 lladdr 02:00:00:00:00:01 dev {SIM}
        ip neighbour add fd09::1 lladdr 02:00:00:00:00:01 dev {SIM}
        ip -n far neighbour add {NEAR} lladdr 02:00:00:00:00:02 dev peer
        ip -n far neighbour add {NEAR6} lladdr 02:00:00:00:00:02 dev peer"""
    subprocess.run(["sh", "-ec", script], check=True)
    with open("/run/netns/far") as namespace, ExitStack() as sockets:

        def far_socket(*arguments, **options):
            with netns.inside(namespace.fileno()):
                return sockets.enter_context(socket.socket(*arguments, **options))

        yield far_socket
    knobs.delete_netdevsim(9)
    sh("ip netns delete far")


def set_(name, options, expect=0):
    return napictl("set", name, *options.split(), expect=expect)


def flap(name):
    sh(f"ip link set {name} down")
    sh(f"ip link set {name} up")


def udp_sockets(stack, ports):
    found = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in ports]
    for receiver, port in zip(found, ports, strict=True):
        receiver.bind(("", port))
        receiver.settimeout(30)
    return found


def sprayed_queues(nic, outside):
    with ExitStack() as stack:
        receivers = udp_sockets(stack, range(20_000, 20_064))
        outside.run("python3", "tests/vm/spray.py", nic.address)
        return queues_of(nic.name, [receiver for receiver in receivers if receiver.recv(1)])


def connected_queues(far_socket, address, port):
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.create_server((address, port), family=family) as server, ExitStack() as stack:
        accepted = []
        for _ in range(64):
            far_socket(family).connect((address, port))
            accepted.append(stack.enter_context(server.accept()[0]))
        return queues_of(SIM, accepted)


def test_flows_follow_rss_on_virtio_net(virtio_net, outside):
    name, before = virtio_net.name, everything(virtio_net.name)
    assert sprayed_queues(virtio_net, outside) == {0, 1, 2, 3}
    set_(name, "--rss-queues 1,2")
    assert sprayed_queues(virtio_net, outside) == {1, 2}
    assert "RSS uses queue 2" in set_(name, "--channels 2", expect=1).err
    set_(name, "--channels 3")
    assert sprayed_queues(virtio_net, outside) == {1, 2}
    set_(name, "--rss-udp-ports off")
    assert (udp_ports(name), len(sprayed_queues(virtio_net, outside))) == (set(), 1)
    set_(name, "--channels 2 --rss-queues 1")
    assert sprayed_queues(virtio_net, outside) == {1}
    for _ in range(4):
        napictl("undo")
    assert everything(name) == before
    # The kernel would refuse this, had the table been put back as a set one.
    sh(f"ethtool -L {name} combined 2")
    sh(f"ethtool -L {name} combined 4")
    assert sprayed_queues(virtio_net, outside) == {0, 1, 2, 3}


@pytest.mark.parametrize("driver", ["virtio_net", "vmxnet3"])
def test_the_daemon_keeps_rss_and_undo_restores_an_admins_table(request, driver):
    name = request.getfixturevalue(driver).name
    sh(f"ethtool -X {name} weight 1 0 2 5")
    before = everything(name)
    set_(name, "--rss-queues 0-1" + " --rss-udp-ports off" * (driver == "virtio_net"))
    tuned = everything(name)
    assert (set(table(name)), udp_ports(name)) == ({0, 1}, set())
    with running_daemon(interval="3600"):
        sh(f"ethtool -X {name} default")  # as a driver that forgets would
        flap(name)
        eventually(lambda: everything(name) == tuned)
    napictl("undo")
    assert everything(name) == before
    sh(f"ethtool -X {name} default")


def test_what_a_driver_lacks_is_refused_beforehand(virtio_net, e1000e, vmxnet3):
    for nic, options in (
        (e1000e, "--rss-queues 0"),
        (e1000e, "--rss-udp-ports on"),
        (vmxnet3, "--rss-udp-ports on"),
        (virtio_net, "--queues 1 --ports tcp/80"),
    ):
        assert "its driver" in set_(nic.name, f"{options} --dry-run", expect=1).err


@simulated
def test_a_port_has_its_queue_alone_and_the_daemon_keeps_it(sim):
    before = everything(SIM)
    set_(SIM, "--queues 2 --ports tcp/6379")
    set_(SIM, "--rss-udp-ports on")
    tuned = everything(SIM)
    assert (list(rules(SIM).values()), udp_ports(SIM)) == ([(6379, 2)] * 2, {4, 6})
    for address in (NEAR, NEAR6):
        assert connected_queues(sim, address, 6379) == {2}
        assert connected_queues(sim, address, 6380) == {0, 1, 3}
    with running_daemon(interval="3600"):
        sh(f"ethtool -K {SIM} ntuple off")  # which drops the rules
        sh(f"ethtool -X {SIM} default")
        sh(f"ethtool -N {SIM} rx-flow-hash udp6 sd")
        flap(SIM)
        eventually(lambda: everything(SIM) == tuned)
    napictl("undo")
    napictl("undo")
    assert everything(SIM) == before
    assert list(Path("/run/napictl/flow-rules").glob("*/*")) == []


@simulated
@pytest.mark.parametrize("dedicated", [False, True])
def test_a_stalled_server_delays_pings_unless_its_queue_is_dedicated(sim, dedicated):
    """Without UDP ports in the hash, RSS puts one host's requests and pings on the same queue."""
    client = sim(type=socket.SOCK_DGRAM)
    with ExitStack() as stack:
        [server] = udp_sockets(stack, [echo.PORT])
        client.sendto(b"1", (NEAR, echo.PORT))
        server.recv(1)
        [queue] = queues_of(SIM, [server])
        options = "--defer-hard-irqs 100 --gro-flush-timeout 200ms --irq-suspend-timeout 600s"
        set_(SIM, f"--queues {queue} {options}" + f" --ports udp/{echo.PORT}" * dedicated)
        epoll = stack.enter_context(select.epoll())
        fcntl.ioctl(epoll, echo.EPIOCSPARAMS, struct.pack("IHBB", 0, echo.BUDGET, True, 0))
        epoll.register(server, select.EPOLLIN)
        client.sendto(b"2", (NEAR, echo.PORT))
        assert epoll.poll(30) and server.recv(1) == b"2"  # and then it stalls
        client.sendto(b"3", (NEAR, echo.PORT))
        ping = f"ip netns exec far ping -q -c10 -i0.05 -W2 {NEAR}".split()
        said = subprocess.run(ping, capture_output=True, text=True).stdout
        assert f" {10 * dedicated} received" in said
        assert select.select([server], [], [], 1)[0] == []  # its own queue is still suspended
        assert epoll.poll(30) and server.recv(1) == b"3"


@simulated
def test_an_admins_rules_survive(sim):
    sh(f"ethtool -K {SIM} ntuple on")
    sh(f"ethtool -N {SIM} flow-type tcp4 dst-port 22 action 1")
    before = everything(SIM)
    assert rules(SIM) == ADMINS_RULE
    assert "already steers" in set_(SIM, "--queues 3 --ports tcp/22", expect=1).err
    assert "flow rule 31 leads to queue 1" in set_(SIM, "--channels 1", expect=1).err
    for way_back in (["undo"], ["set", SIM, "--ports", "none"], ["reset", SIM]):
        set_(SIM, "--queues 3 --ports tcp/6379")
        assert rules(SIM) == ADMINS_RULE | {30: (6379, 3), 29: (6379, 3)}
        napictl(*way_back)
        assert everything(SIM) == before


@simulated
def test_a_rule_that_an_admin_puts_in_place_of_ours_survives_with_ntuple(sim):
    set_(SIM, "--queues 3 --ports tcp/6379")
    sh(f"ethtool -N {SIM} flow-type tcp4 dst-port 22 action 1 loc 31")
    napictl("undo")
    assert everything(SIM)[2:] == (ADMINS_RULE, "on")


@pytest.fixture
def profile(tmp_path):
    (path := tmp_path / "all.toml").write_text(section(SIM, ALL_KEYS))
    return path


def with_channels():
    return everything(SIM), len(knobs.rx_napis(SIM))


@simulated
def test_a_failure_of_any_write_leaves_the_nic_as_it_was(sim, profile):
    before = with_channels()
    for failing in itertools.count(1):
        (DEBUGFS / "fail_write").write_text(str(failing))
        if not napictl("apply", profile, expect=None).code:
            break
        assert with_channels() == before
    assert ((DEBUGFS / "fail_write").read_text(), failing > 7) == ("1\n", True)


@simulated
def test_undo_knows_its_rules_after_a_kill_at_any_write(sim, profile):
    (DEBUGFS / "picks_location").write_text("1")  # so a claim can't name it beforehand
    before, real = with_channels(), ethtool.ioctl
    for last in itertools.count():
        if not (child := os.fork()):
            writes = itertools.count()

            def dying(*arguments, write, writes=writes, last=last):
                answer = real(*arguments, write=write)
                return os._exit(9) if write and next(writes) == last else answer

            ethtool.ioctl = dying
            try:
                os._exit(napictl("apply", profile).code)
            finally:
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        napictl("undo")
        assert with_channels() == before
        if code != 9:
            break
    assert (code, last > 5) == (0, True)


@simulated
def test_enable_dedicates_a_queue_to_redis(sim):
    with steered.redis() as server, ExitStack() as stack:
        before = everything(SIM)
        clients = [stack.enter_context(sim()) for _ in range(24)]

        def feeds():
            for client in clients:
                client.settimeout(30)
                client.sendall(b"PING\r\n")
                assert client.recv(99) == b"+PONG\r\n"
            return [len(napis) for napis in server.feeds().values()]

        for client in clients:
            client.connect((NEAR, 6379))
        assert feeds() == [4]
        done = napictl("enable", *server.named, "--json").json
        assert (done["way"], [row["queue"] for row in done["workers"]]) == ("ports", [3])
        assert (feeds(), set(table(SIM))) == ([1], {0, 1, 2})
        assert [suspend for *_, suspend in timings(SIM)] == [0, 0, 0, 20_000_000]
        assert all(server.preferring().values())
        napictl("undo")
        assert (everything(SIM), feeds()) == (before, [4])
