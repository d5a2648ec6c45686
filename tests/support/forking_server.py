"""A server with a listener for each worker, whose reuseport group is in no obvious order.

forking_server.py WORKERS [own-program | udp]
"""

import ctypes
import os
import select
import socket
import struct
import sys


def listen(port):
    return socket.create_server(
        ("", port), family=socket.AF_INET6, reuse_port=True, dualstack_ipv6=True
    )


def serve(*sockets):
    epoll, known = select.epoll(), {sock.fileno(): sock for sock in sockets}
    for sock in sockets:
        epoll.register(sock, select.EPOLLIN)
    while True:
        for sock in (known[fd] for fd, _ in epoll.poll()):
            try:
                if sock in sockets:
                    client = sock.accept()[0]
                    known[client.fileno()] = client
                    epoll.register(client, select.EPOLLIN)
                elif sock.recv(4096):
                    sock.send(b"done")
                else:
                    sock.close()
            except OSError:
                sock.close()


def main(workers, oddity=None):
    # As the first one closes, the last takes its place: in one group, but not in the other.
    first, groups = listen(80), [[listen(port) for _ in range(int(workers))] for port in (80, 81)]
    first.close()
    if oddity == "own-program":  # classic BPF that gives all to the second listener
        code = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 1))
        groups[1][0].setsockopt(socket.SOL_SOCKET, 51, struct.pack("HP", 1, ctypes.addressof(code)))
    if oddity == "udp":
        groups.append([socket.socket(type=socket.SOCK_DGRAM) for _ in groups[0]])
        for sock in groups[-1]:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
            sock.bind(("", 53))
    for own in zip(*groups, strict=True):
        if not os.fork():
            serve(*own)
    os.wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
