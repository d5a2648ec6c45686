"""An exact number of packets for a veth, sent as raw frames from its peer."""

import socket
import struct
from contextlib import contextmanager
from pathlib import Path

from tests.support import rawnetlink
from tests.support.namespaces import add_veth, sh

PORT = 7000
PAYLOAD = bytes(100)


def _checksum(data):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return struct.pack("!H", 0xFFFF - total % 0xFFFF)


class Wire:
    """A veth with one NAPI, on which nothing arrives but what `send` sends."""

    def __init__(self, name, peer, subnet=1):
        if (ipv6 := Path("/proc/sys/net/ipv6/conf/default/disable_ipv6")).exists():
            ipv6.write_text("1")
        add_veth(name, peer, queues=1)
        self.name, self._peer = name, peer
        self.address, self.source = f"10.9.{subnet}.2", f"10.9.{subnet}.1"
        sh(f"ethtool -K {peer} tso off")  # or its packets would bypass the NAPI
        sh(f"ip address add {self.address}/24 dev {name}")
        self._mac = Path(f"/sys/class/net/{name}/address").read_text().replace(":", "")

    @contextmanager
    def masked_receiver(self):
        """A socket whose first packet has told it its NAPI, and left that masked for an hour."""
        with socket.socket(type=socket.SOCK_DGRAM) as receiver:
            receiver.bind((self.address, PORT))
            receiver.connect((self.source, PORT))
            receiver.settimeout(60)
            [napi] = rawnetlink.napis(self.name)
            rawnetlink.napi_set(napi["id"], defer_hard_irqs=2**30, gro_flush_timeout=3600 * 10**9)
            self.send(1)
            receiver.recv(1000)
            yield receiver

    def send(self, count):
        """UDP datagrams that GRO can merge."""
        addresses = socket.inet_aton(self.source) + socket.inet_aton(self.address)
        length = 8 + len(PAYLOAD)
        udp = struct.pack("!3H", PORT, PORT, length)
        udp += _checksum(addresses + struct.pack("!2H", 17, length) + udp + PAYLOAD) + PAYLOAD
        ethernet = bytes.fromhex(f"{self._mac} 020000000001 0800")
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as raw:
            for number in range(count):
                ip = struct.pack("!4H2B", 0x4500, 20 + length, number, 0x4000, 64, 17)
                frame = ethernet + ip + _checksum(ip + addresses) + addresses + udp
                raw.sendto(frame, (self._peer, 0))
