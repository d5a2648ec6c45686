import os
import signal
import socket
import subprocess
import sys

import pytest
from pyroute2.netlink import nlmsg

from napictl.host.live import LiveHost
from napictl.host.sockets import ESTABLISHED, LISTEN, InetSocket, inet_sockets
from tests.support.daemons import add_canary, running_daemon, two_rounds
from tests.support.namespaces import sh
from tests.support.running import napictl

SO_COOKIE = 57
VXLAN = "ip link add vx0 up type vxlan id 1 dstport 4789 dev v0"


def loads_pyroute2(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "napictl", *arguments]
    return " pyroute2" in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_only_a_tunnel_makes_show_and_set_load_pyroute2(v0):
    assert not loads_pyroute2("show")
    sh(VXLAN)
    assert not loads_pyroute2("show", v0)
    assert not loads_pyroute2("set", v0, "--preset", "suspend20")
    assert loads_pyroute2("show", "vx0")


def test_the_daemon_keeps_a_plain_nic_without_pyroute2():
    add_canary()
    with running_daemon(env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}) as daemon:
        two_rounds()
        daemon.process.terminate()
        imports = daemon.process.communicate()[1]
    assert " napictl.host.netlink" in imports and " pyroute2" not in imports


def test_ctrl_c_inside_pyroute2_is_no_traceback(v0, monkeypatch):
    sh(VXLAN)
    monkeypatch.setattr(nlmsg, "decode_nlas", lambda *_: os.kill(os.getpid(), signal.SIGINT))
    assert napictl("show", "vx0", expect=1).err.startswith("error: interrupted by SIGINT")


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
        assert listener == InetSocket(*known, listener.attributes)
        assert listener.mark == 0x1234
        connected = inet_sockets(host, socket.IPPROTO_TCP, [ESTABLISHED])
        assert sorted((s.local_port, s.remote, s.remote_port, s.device) for s in connected) == [
            (8000, address, 9000, 1),
            (9000, address, 8000, None),
        ]
        assert len(list(inet_sockets(host, socket.IPPROTO_TCP, range(32)))) == 3
        assert list(inet_sockets(host, socket.IPPROTO_UDP, range(32))) == []
