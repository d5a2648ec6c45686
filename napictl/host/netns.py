"""Network namespaces: finding one, and working inside it without moving the process there."""

import glob
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from napictl.core.errors import BadInput, Failure, quoted, suggest

NAMED = "/run/netns"
_OWN = "/proc/thread-self/ns/net"
_SO_NETNS_COOKIE = 71


def open_named(name: str) -> int:
    """Open a namespace by its name, by a path, or by a PID if none has that for a name."""
    if not name or ("/" in name and name[0] not in "./") or name in (".", ".."):
        hint = "see 'ip netns list', or give a PID or a path that starts with /"
        raise BadInput(f"{quoted(name)} is not a namespace's name", hint)
    path = name if "/" in name else f"{NAMED}/{name}"
    if name.isascii() and name.isdigit() and not os.path.exists(path):
        path = f"/proc/{name}/ns/net"
    try:
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except PermissionError:
        raise _no_permission() from None
    except OSError:
        names = [os.path.basename(path) for path in glob.glob(f"{NAMED}/*")]
        hint = suggest(name, names, "see 'ip netns list'")
        raise Failure(f"there is no network namespace {quoted(name)}", hint) from None


def _no_permission() -> Failure:
    return Failure("no permission to enter the network namespace", "run napictl as root")


@contextmanager
def inside(fd: int | None) -> Iterator[None]:
    """Run the block in a namespace. Sockets opened there stay there."""
    if fd is None:
        yield
        return
    from napictl.host.syscalls import enter_network_namespace

    with open(_OWN, "rb") as home:
        try:
            enter_network_namespace(fd)
        except PermissionError:
            raise _no_permission() from None
        except OSError as error:
            raise Failure(
                f"cannot enter the network namespace: {error.strerror}",
                "its file may be stale, or no network namespace's; see 'ip netns list'",
            ) from None
        try:
            yield
        finally:
            enter_network_namespace(home.fileno())


def identity() -> str:
    """Return the identity of this thread's namespace: its inode number and its cookie.

    Inode numbers are reused, but a cookie (Linux 5.14) never is.
    """
    cookie = 0
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        raw = probe.getsockopt(socket.SOL_SOCKET, _SO_NETNS_COOKIE, 8)
        cookie = int.from_bytes(raw, sys.byteorder)
    return f"{os.stat(_OWN).st_ino}.{cookie}"


def inode_in(namespace: str) -> int:
    """Return the inode number in what `identity` gives."""
    return int(namespace.partition(".")[0])


def inode_of(pid: int) -> int | None:
    """Return the inode number of a process's namespace; None if it has ended or is hidden."""
    try:
        return os.stat(f"/proc/{pid}/ns/net").st_ino
    except OSError:
        return None


def find(wanted: str) -> int | None:
    """Open the namespace with this identity; None if no name and no process holds it."""
    inode = inode_in(wanted)
    for pattern in (f"{NAMED}/*", f"/proc/1/root{NAMED}/*", "/proc/[0-9]*/ns/net"):
        for path in glob.iglob(pattern):
            with suppress(OSError):
                if os.stat(path).st_ino == inode:
                    with open(path, "rb") as candidate, inside(candidate.fileno()):
                        return os.dup(candidate.fileno()) if identity() == wanted else None
    return None
