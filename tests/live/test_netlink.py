import os
import socket

import pytest

from napictl.host.live import LiveHost
from napictl.host.sockets import ESTABLISHED, LISTEN, InetSocket, inet_sockets
from tests.support.namespaces import sh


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
        assert inet_sockets(host, socket.IPPROTO_TCP, [LISTEN]) == [
            InetSocket(family, LISTEN, address, 8000, wildcard, 0, 1, 0x1234, inode)
        ]
        connected = inet_sockets(host, socket.IPPROTO_TCP, [ESTABLISHED])
        assert sorted((s.local_port, s.remote, s.remote_port, s.device) for s in connected) == [
            (8000, address, 9000, 1),
            (9000, address, 8000, None),
        ]
        assert len(inet_sockets(host, socket.IPPROTO_TCP)) == 3
        assert inet_sockets(host, socket.IPPROTO_UDP) == []
