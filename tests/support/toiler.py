"""An epoll server that is busy for reasons of its own. It runs as a script, and speaks HTTP.

toiler.py SECONDS_OF_CPU_A_REQUEST [user|system]

The second argument adds a thread that never sleeps, and spends that kind of CPU time.
"""

import hashlib
import os
import select
import socket
import sys
import threading
import time

REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\ndone"


def toil(kind):
    """Both kinds of call release the GIL."""
    block, zeros = bytearray(1 << 24), os.open("/dev/zero", os.O_RDONLY)
    while True:
        if kind == "user":
            hashlib.sha256(block)
        else:
            os.readv(zeros, [block])


def serve(cost):
    listener, epoll, clients = socket.create_server(("", 80)), select.epoll(), {}
    epoll.register(listener, select.EPOLLIN)
    while True:
        for fd, _ in epoll.poll():
            if fd == listener.fileno():
                # All of them: a backlog would be ready at every wait, and really starve the queue.
                while select.select([listener], [], [], 0)[0]:
                    sock = listener.accept()[0]
                    clients[sock.fileno()] = sock
                    epoll.register(sock, select.EPOLLIN)
            elif not answer(clients[fd], cost):
                clients.pop(fd).close()


def answer(sock, cost):
    try:
        if not sock.recv(65536):
            return False
        done = time.thread_time() + cost
        while time.thread_time() < done:
            sum(range(5000))
        return sock.send(REPLY)
    except ConnectionError:
        return False


if __name__ == "__main__":
    for kind in sys.argv[2:]:
        threading.Thread(target=toil, args=[kind], daemon=True).start()
    serve(float(sys.argv[1]))
