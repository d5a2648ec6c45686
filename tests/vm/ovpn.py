"""Sets up the kernel's ovpn driver as OpenVPN 2.7 would, with fixed keys and no handshake."""

import socket

from napictl.host.netlink import GENERIC, Message, Netlink

PEER_NEW, KEY_NEW = 1, 6
PEER_ID, AES_GCM = 1, 1
_KEY = {1: ("key", "bytes"), 2: ("nonce-tail", "bytes")}
_PEER = {
    1: ("id", "uint"),
    2: ("remote-ipv4", "bytes"),
    3: ("remote-ipv6", "bytes"),
    5: ("remote-port", "be16"),
    6: ("socket", "uint"),
}
_KEYS = {
    1: ("peer", "uint"),
    2: ("slot", "uint"),
    3: ("id", "uint"),
    4: ("cipher", "uint"),
    5: ("encrypt", _KEY),
    6: ("decrypt", _KEY),
}
_OVPN = Message({1: ("ifindex", "uint"), 2: ("peer", _PEER), 3: ("keys", _KEYS)})


def add_peer(name, sock, remote=None, port=1194):
    """The peer lasts as long as the socket. A TCP socket is connected, and takes no remote."""
    peer = {"id": PEER_ID, "socket": sock.fileno()}
    if remote:
        key = "remote-ipv6" if sock.family == socket.AF_INET6 else "remote-ipv4"
        peer |= {key: socket.inet_pton(sock.family, remote), "remote-port": port}
    key = {"key": bytes(range(32)), "nonce-tail": bytes(range(8))}
    keys = {"peer": PEER_ID, "slot": 0, "id": 0, "cipher": AES_GCM, "encrypt": key, "decrypt": key}
    generic = Netlink(GENERIC)
    try:
        device = {"ifindex": socket.if_nametoindex(name)}
        generic.call("ovpn", PEER_NEW, _OVPN, device | {"peer": peer})
        generic.call("ovpn", KEY_NEW, _OVPN, device | {"keys": keys})
    finally:
        generic.close()
