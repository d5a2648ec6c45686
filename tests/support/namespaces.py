"""Throw-away network and mount namespaces for the test process itself."""

import ctypes
import os
import shlex
import subprocess
from contextlib import contextmanager

CLONE_FS, CLONE_NEWNS, CLONE_NEWNET = 0x200, 0x20000, 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def sh(command):
    """Run a command without a shell and return its output."""
    done = subprocess.run(shlex.split(command), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done.stdout


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def mount(kind, target, options=""):
    _check(_libc.mount(kind.encode(), target.encode(), kind.encode(), 0, options.encode()))


@contextmanager
def _same_folders():
    """Entering a mount namespace moves a process to its root, even out of a chroot."""
    folder, root = os.getcwd(), os.open("/", os.O_DIRECTORY)
    try:
        yield
    finally:
        if not os.path.samestat(os.fstat(root), os.stat("/")):
            os.fchdir(root)
            os.chroot(".")
        os.close(root)
        os.chdir(folder)


@contextmanager
def private_namespaces():
    """A network of its own, with its sysfs, an empty /run and none of the host's profiles."""
    with (
        open("/proc/self/ns/net") as network,
        open("/proc/self/ns/mnt") as mounts,
        _same_folders(),
    ):
        _check(_libc.unshare(CLONE_NEWNS | CLONE_NEWNET))
        try:
            recursive_private = 0x4000 | 0x40000
            _check(_libc.mount(b"none", b"/", None, recursive_private, None))
            mount("sysfs", "/sys")
            for path in ("/run", "/etc/napictl.d", "/usr/lib/napictl.d"):
                if os.path.isdir(path):
                    mount("tmpfs", path, "mode=755")
            yield
        finally:
            _check(_libc.unshare(CLONE_FS))  # a thread that is still exiting would fail setns
            _check(_libc.setns(network.fileno(), CLONE_NEWNET))
            _check(_libc.setns(mounts.fileno(), CLONE_NEWNS))


def add_veth(name="v0", peer="v1", queues=4):
    """A pair that is up; `name` has one NAPI for each queue, and `peer` has none."""
    sizes = f"numrxqueues {queues} numtxqueues {queues}"
    sh(f"ip link add {name} {sizes} type veth peer name {peer} {sizes}")
    sh(f"ethtool -K {name} gro on")
    sh(f"ip link set {name} up")
    sh(f"ip link set {peer} up")


def flap(name):
    sh(f"ip link set {name} down")
    sh(f"ip link set {name} up")
