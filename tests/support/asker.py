"""A client for the set-ups in harms.py. It needs only the standard library, and runs as a script.

asker.py ask|flood|churn PROTOCOL ADDRESS SECONDS [CONNECTIONS [PAUSE [BURST]]]
asker.py visit|probe PROTOCOL ADDRESS SECONDS PAUSE
"""

import json
import os
import select
import signal
import socket
import sys
import threading
import time

# The port, a request, and how its reply ends.
PROTOCOLS = {
    "http": (80, b"GET / HTTP/1.1\r\nHost: test\r\n\r\n", b"done"),
    "http-81": (81, b"GET / HTTP/1.1\r\nHost: test\r\n\r\n", b"done"),
    "memcached": (11211, b"get key\r\n", b"END\r\n"),
    "redis": (6379, b"GET key\r\n", b"\r\n"),
}


def ask(protocol, address, seconds, connections=1, pause=0, burst=0):
    """Keeps a request open on each connection, and prints the latencies in seconds.

    It pauses after each `burst` seconds. A request that is open at the end counts with its age.
    """
    port, request, ending = PROTOCOLS[protocol]
    idle = [socket.create_connection((address, port)) for _ in range(int(connections))]
    asked, latencies = {}, []
    now = time.monotonic()
    end, rest = now + seconds, now + burst
    while (now := time.monotonic()) < end:
        if pause and now >= rest and not asked:
            time.sleep(pause)
            now = time.monotonic()
            rest = now + burst
        while idle and (not pause or now <= rest):
            asked[idle[-1]] = time.monotonic()
            idle.pop().sendall(request)
        for sock in select.select(asked, [], [], max(0, end - now))[0]:
            reply = sock.recv(65536)
            assert reply, "the server closed the connection"
            if reply.endswith(ending):
                latencies.append(time.monotonic() - asked.pop(sock))
                idle.append(sock)
    print(json.dumps(latencies + [now - since for since in asked.values()]))


def visit(protocol, address, seconds, pause):
    """One request on a new connection after each pause. Prints the latencies in seconds."""
    port, request, _ = PROTOCOLS[protocol]
    end, latencies = time.monotonic() + seconds, []
    while (began := time.monotonic()) < end:
        with socket.create_connection((address, port)) as sock:
            time.sleep(0.001)  # a network's delay, in which the server accepts
            sock.sendall(request)
            assert sock.recv(65536)
        latencies.append(time.monotonic() - began)
        time.sleep(max(began + pause - time.monotonic(), 0))
    print(json.dumps(latencies))


def probe(_, address, seconds, pause):
    """Connects to a closed port at this pace, and prints how long the refusals took.

    As with pings, the kernel answers and the server has no part; but these go to every queue.
    It prints the times of those that were answered, and the ages of those that were not.
    """
    end, due, sent, times = time.monotonic() + seconds, 0, {}, []
    poller = select.epoll()
    os.nice(-20)
    while (now := time.monotonic()) < end:
        if now >= due:
            sock, due = socket.socket(), now + pause
            sock.setblocking(False)
            sent[sock.fileno()] = sock, time.monotonic()
            sock.connect_ex((address, 9))
            poller.register(sock, select.EPOLLOUT)
        for fd, _ in poller.poll(max(due - time.monotonic(), 0)):
            sock, began = sent.pop(fd)
            times.append(time.monotonic() - began)
            sock.close()
    print(json.dumps([times, [now - began for _, began in sent.values()]]))


def flood(protocol, address, seconds):
    """Pipelines requests. The socket's buffers feed the server even while we are preempted."""
    port, request, _ = PROTOCOLS[protocol]
    sock = socket.create_connection((address, port))

    def send():
        while True:
            sock.sendall(request * 10_000)

    def drain():
        while sock.recv(1 << 20):
            time.sleep(0.002)

    for job in (send, drain):
        threading.Thread(target=job, daemon=True).start()
    time.sleep(seconds)


def churn(protocol, address, seconds):
    """One request on each of ever new connections. At SIGTERM, prints the answered and the lost."""
    port, request, ending = PROTOCOLS[protocol]
    stop, outcomes = threading.Event(), []
    signal.signal(signal.SIGTERM, lambda *_: stop.set())

    def visit():
        while not stop.wait(0.002):
            try:
                with socket.create_connection((address, port), timeout=30) as sock:
                    sock.sendall(request.replace(b"Host", b"Connection: close\r\nHost"))
                    outcomes.append(sock.makefile("rb").read().endswith(ending))
            except OSError:
                outcomes.append(False)

    for thread in (threads := [threading.Thread(target=visit) for _ in range(8)]):
        thread.start()
    stop.wait(seconds)
    stop.set()
    for thread in threads:
        thread.join()
    print(json.dumps([outcomes.count(True), outcomes.count(False)]))


if __name__ == "__main__":
    modes = {mode.__name__: mode for mode in (ask, visit, probe, flood, churn)}
    modes[sys.argv[1]](*sys.argv[2:4], *map(float, sys.argv[4:]))
