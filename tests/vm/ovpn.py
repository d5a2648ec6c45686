"""Sets up the kernel's ovpn driver as OpenVPN 2.7 would, with fixed keys and no handshake."""

import socket

from napictl.host.netlink import GENERIC, GenericMessage, Nest, Netlink, uints

PEER_NEW, KEY_NEW = 1, 6
PEER_ID, AES_GCM = 1, 1


class OvpnRequest(GenericMessage):
    nla_map = ((1, "ifindex", "uint"), (2, "peer", "Peer"), (3, "keys", "Keys"))

    class Peer(Nest):
        nla_map = (
            *uints({1: "id", 6: "socket"}),
            (2, "remote-ipv4", "cdata"),
            (3, "remote-ipv6", "cdata"),
            (5, "remote-port", "be16"),
        )

    class Keys(Nest):
        nla_map = (
            *uints({1: "peer", 2: "slot", 3: "id", 4: "cipher"}),
            (5, "encrypt", "Key"),
            (6, "decrypt", "Key"),
        )

        class Key(Nest):
            nla_map = ((1, "key", "cdata"), (2, "nonce-tail", "cdata"))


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
        generic.call("ovpn", PEER_NEW, OvpnRequest, device | {"peer": peer})
        generic.call("ovpn", KEY_NEW, OvpnRequest, device | {"keys": keys})
    finally:
        generic.close()
