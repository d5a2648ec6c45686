"""Programs to reach into, and clients in a namespace of their own behind a veth pair."""

import ast
import os
import select
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.namespaces import mount, sh
from tests.support.running import eventually

SERVER, CLIENT = "10.9.0.1", "10.9.0.2"
IN_CLIENT = ("nsenter", "--net=/run/netns/client")
OFF, PREFERRING = (0, 0, 0), (0, 64, 1)  # usecs, budget and prefer

_PUPPET = """
import ctypes, fcntl, os, resource, select, socket, struct, sys, threading, time
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
kept, listeners, hushed, talker = [], [], threading.Event(), None

def keep(thing):
    kept.append(thing)
    return thing

def epoll():
    return ctypes.CDLL(None).epoll_create1(0)

def watch(epfd, sock):
    event = struct.pack("I12x", select.EPOLLIN)
    assert ctypes.CDLL(None).epoll_ctl(epfd, 1, keep(sock).fileno(), event) == 0

def get(fd):
    return struct.unpack("IHBx", fcntl.ioctl(fd, 0x80088A02, bytes(8)))

def put(fd, *values):
    fcntl.ioctl(fd, 0x40088A01, struct.pack("IHBx", *values))

def listen(family=socket.AF_INET):
    global listener
    dual = family == socket.AF_INET6
    listener = socket.create_server(("", 0), backlog=4096, family=family, dualstack_ipv6=dual)
    listeners.append(listener)
    return listener.getsockname()[1]

def accept(epfd, count):
    for _ in range(count):
        sock = listener.accept()[0]
        sock.recv(1, socket.MSG_PEEK)
        watch(epfd, sock)

def connect(address, count):
    for _ in range(count):
        keep(socket.create_connection(address)).send(b"hello")

def chatter():
    "Until hush(), every kept socket that has a peer sends, so that a brief sample sees it."
    def run():
        os.nice(-20)
        while not hushed.wait(0.01 + len(kept) / 20000):
            for sock in kept[:]:
                try:
                    sock.send(b".", socket.MSG_DONTWAIT)
                except (OSError, AttributeError):
                    pass
    global talker
    if not talker:
        hushed.clear()
        talker = threading.Thread(target=run, daemon=True)
        talker.start()

def hush():
    global talker
    hushed.set()
    talker = talker.join()
    while any(fcntl.ioctl(s, 0x5411, bytes(4)) != bytes(4) for s in kept):  # SIOCOUTQ
        time.sleep(0.01)

def fork():
    "The child takes over the conversation once the parent has left."
    gone, here = os.pipe()
    if child := os.fork():
        return child
    os.close(here)
    os.read(gone, 1)
    return os.getpid()

print(None, flush=True)
while line := sys.stdin.readline():
    print(repr(eval(line)), flush=True)
"""


class Puppet:
    """A process that evaluates what it is told, and so reports its own parameters."""

    def __init__(self, *prefix):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([*prefix, sys.executable, "-S", "-c", _PUPPET], **pipes)
        self.pid = self.process.pid
        self.answer()

    def __call__(self, expression):
        self.tell(expression)
        return self.answer()

    def tell(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def answer(self):
        assert select.select([self.process.stdout], [], [], 120)[0], "the puppet hangs"
        return ast.literal_eval(self.process.stdout.readline())

    def leave_to_child(self):
        """After fork(): end the parent, and talk to the child."""
        self.tell("os._exit(0)")
        self.process.wait()
        self.pid = self.answer()

    def serve(self, client, connections, address=SERVER, family="socket.AF_INET"):
        """A new epoll instance that watches this many busy connections; returns its descriptor."""
        fd, port = self(f"epoll(), listen({family})")
        self.tell(f"accept({fd}, {connections})")
        client(f"connect({address, port}, {connections}), chatter()")
        self.answer()
        return fd

    def close(self):
        self.process.stdin.close()
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()


def reported_napis(puppet, sockets="kept"):
    """Its sockets by their own SO_INCOMING_NAPI_ID."""
    return Counter(puppet(f"[s.getsockopt(socket.SOL_SOCKET, 56) for s in {sockets}]"))


def add_client_link(queues=1):
    """v0 is here and has NAPIs; its peer is in the namespace `client`."""
    sizes = f"numrxqueues {queues} numtxqueues {queues}"
    sh("ip netns add client")
    sh(f"ip link add v0 {sizes} type veth peer name v1 {sizes} netns client")
    sh("ethtool -K v0 gro on")
    sh("nsenter --net=/run/netns/client ethtool -K v1 tso off")  # or veth bypasses the NAPI
    for ip, name, address in (("ip", "v0", SERVER), ("ip -n client", "v1", CLIENT)):
        sh(f"{ip} address add {address}/24 dev {name}")
        sh(f"{ip} link set {name} up")
    sh("ip link set lo up")


def list_as_unit(path, *pids):
    """What systemd's cgroup tree would say, in a private mount: tests here run without systemd."""
    if not os.path.ismount("/sys/fs/cgroup"):
        mount("tmpfs", "/sys/fs/cgroup")
    folder = Path("/sys/fs/cgroup", path)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "cgroup.procs").write_text("".join(f"{pid}\n" for pid in pids))


@contextmanager
def started(*command, port=None):
    """A process and its children, for this block; with a port, once that is listened on."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, process_group=0)
    try:
        eventually(lambda: not port or sh(f"ss -Hltn sport = {port}") or process.poll())
        assert process.poll() is None, f"{command} has ended"
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _counter(file, name):
    lines = [line.split() for line in Path("/proc/thread-self/net", file).read_text().splitlines()]
    [row] = [number for number, words in enumerate(lines) if name in words]
    return int(lines[row + 1][lines[row].index(name)])


def received():
    return _counter("snmp", "InReceives")


def busy_polled_share(packets):
    """Of this namespace's next so many packets. The order of the reads can only lower it."""
    first, polled = received(), _counter("netstat", "BusyPollRxPackets")
    eventually(lambda: received() - first >= packets)
    return (_counter("netstat", "BusyPollRxPackets") - polled) / (received() - first)
