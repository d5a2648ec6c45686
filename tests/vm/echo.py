"""A UDP echo server that prefers busy polling, and a client that saturates it.

python3 -m tests.vm.echo serve ADDRESS
python3 -m tests.vm.echo load ADDRESS...
"""

import contextlib
import fcntl
import math
import os
import select
import socket
import struct
import sys
import time

PORT = 7777
EPIOCSPARAMS = 0x40088A01
BUDGET = 64
# Below the budget, so that one poll fetches them all.
IN_FLIGHT = 48
LOST_AFTER = 1.0
# Makes the server the bottleneck, with a backlog that outlasts a hiccup of the client.
SERVICE_SECONDS = 0.0005


def serve(address, seconds=math.inf, service_seconds=0):
    """Echo through a new epoll instance, and return the number of packets."""
    echoed = 0
    deadline = time.monotonic() + seconds
    with socket.socket(type=socket.SOCK_DGRAM) as sock, select.epoll() as epoll:
        sock.bind((address, PORT))
        sock.setblocking(False)
        fcntl.ioctl(epoll, EPIOCSPARAMS, struct.pack("IHBB", 0, BUDGET, True, 0))
        epoll.register(sock, select.EPOLLIN)
        while time.monotonic() < deadline:
            if epoll.poll(min(seconds, 3600)):
                served = time.monotonic() + service_seconds
                while time.monotonic() < served:
                    pass
                sock.sendto(*sock.recvfrom(64))
                echoed += 1
    return echoed


def load(addresses):
    """Answer every echo with a new request, so that each server always has a backlog."""
    heard = dict.fromkeys(addresses, -math.inf)
    tags = {}
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.settimeout(LOST_AFTER / 4)
        while True:
            # Links and servers may come and go.
            with contextlib.suppress(OSError):
                data, server = sock.recvfrom(64)
                heard[server[0]] = time.monotonic()
                # A request given up for lost may turn up, and must not add to those in flight.
                if data == tags.get(server[0]):
                    sock.sendto(data, server)
            for address in addresses:
                if time.monotonic() - heard[address] > LOST_AFTER:
                    heard[address], tags[address] = time.monotonic(), os.urandom(8)
                    with contextlib.suppress(OSError):
                        for _ in range(IN_FLIGHT):
                            sock.sendto(tags[address], (address, PORT))


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        match sys.argv[1:]:
            case ["serve", address]:
                serve(address, service_seconds=SERVICE_SECONDS)
            case ["load", *addresses] if addresses:
                load(addresses)
            case _:
                sys.exit(__doc__)
