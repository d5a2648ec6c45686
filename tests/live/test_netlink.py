"""Requests through pyroute2, above all where its own sockets would get them wrong."""

import errno
import gc
import os
import signal
import socket
import subprocess
import sys
import threading

import pytest
from pyroute2.netlink import nlmsg

from napictl.core.errors import Interrupted
from napictl.host import netdev, netlink, signals
from napictl.host.live import LiveHost
from napictl.host.sockets import ESTABLISHED, LISTEN, InetSocket, inet_sockets
from tests.support import rawnetlink
from tests.support.namespaces import add_veth, sh
from tests.support.running import napictl

SO_COOKIE = 57


@pytest.fixture
def host(namespaces):
    with LiveHost() as opened:
        yield opened


def on_datagram(monkeypatch, number, action):
    """Run `action` inside pyroute2's receive loop, as it parses the datagram of this number."""
    parse, seen = netlink._DatagramMarshal.parse, []

    def parse_and_act(*arguments):
        seen.append(arguments)
        if len(seen) == number:
            action()
        return parse(*arguments)

    monkeypatch.setattr(netlink._DatagramMarshal, "parse", parse_and_act)
    return seen


def loads_pyroute2(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "napictl", *arguments]
    return " pyroute2" in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_only_a_live_host_loads_pyroute2(v0, tmp_path):
    sh("ip link add vx0 up type vxlan id 1 dstport 4789 dev v0")
    recording = tmp_path / "host.json"
    recording.write_text(napictl("snapshot").out)
    assert loads_pyroute2("show")
    assert not loads_pyroute2("show", "--help")
    assert not loads_pyroute2("show", "--all", "--from", recording, "vx0")
    assert not loads_pyroute2("set", v0, "--preset", "defer20", "--dry-run", "--from", recording)


def test_a_dump_of_4000_napis_is_whole(host):
    add_veth(queues=4000)
    assert len({napi["id"] for napi in host.netlink("napi")}) == 4000


@pytest.mark.parametrize("dump", [netdev.napis, netdev.queue_statistics])
def test_a_failed_dump_is_an_error_and_not_an_empty_list(host, dump):
    """Only the second one's NLMSG_DONE carries an attribute."""
    with pytest.raises(OSError) as caught:
        dump(host, 9999)
    assert caught.value.errno == errno.ENODEV


def test_the_kernels_own_words_are_passed_on(host, v0):
    napi_id = rawnetlink.napis(v0)[0]["id"]
    with pytest.raises(OSError, match=r"integer out of range \(Numerical result out of range\)"):
        host.netlink_set("napi", {"id": napi_id, "defer-hard-irqs": 2**31})


@pytest.mark.parametrize("value", [2**32 - 1, 2**32, 2**64 - 1])
def test_a_uint_has_either_width(host, v0, value):
    napi_id = rawnetlink.napis(v0)[0]["id"]
    host.netlink_set("napi", {"id": napi_id, "gro-flush-timeout": value})
    assert rawnetlink.timings(v0)[0] == (0, value, 0)
    assert {n["id"]: n["gro-flush-timeout"] for n in host.netlink("napi")}[napi_id] == value


def test_the_policy_names_each_setting_with_its_limit(host):
    policy = {entry["name"]: entry for entry in host.netlink("napi-set-policy")}
    assert policy["defer-hard-irqs"]["max"] == 2**31 - 1
    assert {"gro-flush-timeout", "irq-suspend-timeout"} <= policy.keys()


def test_an_interrupted_dump_is_repeated(host, monkeypatch):
    for number in range(50):  # for several datagrams
        add_veth(f"a{number}", f"b{number}", queues=1)
    on_datagram(monkeypatch, 1, lambda: sh("ip link del a0"))
    names = {link["name"] for link in host.netlink("link")}
    assert "a49" in names and "a0" not in names


def test_a_signal_during_a_dump_stops_us_and_leaves_the_socket_usable(host, monkeypatch):
    add_veth(queues=4000)
    host.netlink("napi-set-policy")
    on_datagram(monkeypatch, 3, lambda: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Interrupted), signals.raised():
        host.netlink("napi")
    assert len(host.netlink("napi")) == 4000


def test_ctrl_c_while_pyroute2_decodes_is_no_traceback(v0, monkeypatch):
    monkeypatch.setattr(nlmsg, "decode_nlas", lambda *_: os.kill(os.getpid(), signal.SIGINT))
    assert napictl("show", expect=1).err.startswith("error: interrupted by SIGINT")


def test_a_socket_leaves_the_pipe_of_signals_alone(v0):
    with signals.piped(signal.SIGHUP) as pipe:
        with LiveHost() as host:
            host.netlink("napi")
            signal.raise_signal(signal.SIGHUP)
        signal.raise_signal(signal.SIGHUP)
        assert pipe.read() == [signal.SIGHUP] * 2


def test_requests_leave_no_objects_behind(host, v0):
    def objects_after(rounds):
        for _ in range(rounds):
            host.netlink("napi")
            host.netlink("link", 1)
            host.netlink("link", 9999)
        gc.collect()
        return len(gc.get_objects())

    settled = objects_after(300)  # pyroute2 remembers its last 255 sequence numbers
    assert objects_after(300) - settled < 100


def test_a_closed_host_leaves_no_descriptor_or_thread(v0):
    before = sorted(os.listdir("/proc/self/fd")), threading.active_count()
    with LiveHost() as host, host.events():
        host.netlink("link")
        host.listeners()
    assert (sorted(os.listdir("/proc/self/fd")), threading.active_count()) == before


def test_a_socket_works_in_a_detached_child(v0):
    script = """if True:
        from napictl.host import live, timer
        with live.LiveHost() as host:
            host.netlink("napi")
            timer.detach()
            print(len(host.netlink("napi")))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "4\n"


def test_notifications_go_on_after_an_overflow(host, v0):
    ifindex = socket.if_nametoindex(v0)
    storm = "".join(f"link set v0 mtu {1400 + n % 2}\n" for n in range(500))
    with host.events() as events:
        subprocess.run(["ip", "-batch", "-"], input=storm, text=True, check=True)
        assert events.wait(5).overflow
        host.netlink_set("channels", {"ifindex": ifindex, "rx-count": 2})
        assert ifindex in events.wait(5).links
        sh("ip link set lo up")
        assert 1 in events.wait(5).links


@pytest.mark.parametrize(
    ("family", "address", "wildcard"),
    [(socket.AF_INET, "127.0.0.1", "0.0.0.0"), (socket.AF_INET6, "::1", "::")],
)
def test_sockets_are_listed_by_state(family, address, wildcard):
    sh("ip link set lo up")
    with LiveHost() as host, socket.socket(family) as server, socket.socket(family) as client:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 0x1234)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        server.bind((address, 8000))
        server.listen()
        client.bind((address, 9000))
        client.connect((address, 8000))
        inode = os.fstat(server.fileno()).st_ino
        address, wildcard = (socket.inet_pton(family, text) for text in (address, wildcard))
        [listener] = inet_sockets(host, socket.IPPROTO_TCP, [LISTEN])
        cookie = int.from_bytes(server.getsockopt(socket.SOL_SOCKET, SO_COOKIE, 8), sys.byteorder)
        known = address, 8000, wildcard, 0, 1, cookie, inode
        assert listener == InetSocket(*known, listener.reply)
        assert listener.attribute("mark") == 0x1234
        connected = inet_sockets(host, socket.IPPROTO_TCP, [ESTABLISHED])
        assert sorted((s.local_port, s.remote, s.remote_port, s.device) for s in connected) == [
            (8000, address, 9000, 1),
            (9000, address, 8000, None),
        ]
        assert len(list(inet_sockets(host, socket.IPPROTO_TCP, range(32)))) == 3
        assert list(inet_sockets(host, socket.IPPROTO_UDP, range(32))) == []
