"""The sockets that another process's epoll instance watches. None is read from or changed."""

import glob
import os
import re
import socket
from typing import NamedTuple

from napictl.host.processes import Process, read_file

_SO_INCOMING_NAPI_ID = {"parisc": 0x4031, "parisc64": 0x4031, "sparc64": 0x3A}.get(
    os.uname().machine, 56
)


class Watched(NamedTuple):
    fd: int  # in the process that added it
    inode: int


def descriptor_count(pid: int) -> int:
    try:
        return os.stat(f"/proc/{pid}/fd").st_size
    except OSError:
        return 0


def watched_sockets(pid: int, epoll_fd: int) -> list[Watched]:
    """The kernel locks the instance while it lists them, which holds up its epoll_wait."""
    with socket.socket(socket.AF_UNIX) as own:
        sockfs = os.minor(os.fstat(own.fileno()).st_dev)
    pattern = rf"^tfd: +(\d+) .* ino:([0-9a-f]+) sdev:{sockfs:x}$"
    lines = re.findall(pattern, read_file(f"/proc/{pid}/fdinfo/{epoll_fd}"), re.M)
    return [Watched(int(fd), int(inode, 16)) for fd, inode in lines]


def may_borrow_sockets(pid: int) -> bool:
    """A borrowed socket takes the borrower's net_cls class id and net_prio index, for good."""
    ours = _socket_cgroups("/proc/thread-self/cgroup")
    if not ours:  # neither cgroup v1 controller is mounted
        return True
    return all(_socket_cgroups(path) == ours for path in glob.glob(f"/proc/{pid}/task/*/cgroup"))


def _socket_cgroups(path: str) -> list[str]:
    return re.findall(r"^\d+:[^:]*\bnet_(?:cls|prio)\b.*", read_file(path), re.M)


def incoming_napi(process: Process, watched: Watched) -> int | None:
    """The NAPI of the socket's last packet, or 0 for none; None if the process lacks it."""
    with process.borrowed(watched.fd, f"socket:[{watched.inode}]") as copy:
        if copy is None:
            return None
        wrapper = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, copy)
        try:
            return wrapper.getsockopt(socket.SOL_SOCKET, _SO_INCOMING_NAPI_ID)
        except OSError:
            return 0
        finally:
            wrapper.detach()
