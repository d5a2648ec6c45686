"""The reuseport program that gives each new connection to the listener of its NAPI.

Its map holds all that napictl knows of a group, and its name tells which group that is. Both end
with the group's last socket, so nothing is stored elsewhere.
"""

import errno
import socket
import struct
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

from napictl.core.errors import Failure, NoAccess
from napictl.core.model import Descriptor
from napictl.core.presets import DEFERRAL_PRESET
from napictl.core.sockets import Listener
from napictl.host import bpf, procfs
from napictl.host.bpf import FP, JMP, MEM, MOV, R0, R1, R2, R6, Code, Insn, alu
from napictl.host.listeners import has_class, read_listeners, remote_connections
from napictl.host.netlink import LiveNamespace
from napictl.host.probes import probing
from napictl.host.processes import ProcessHandle

_SO_ATTACH_REUSEPORT_EBPF, _SO_DETACH_REUSEPORT_BPF = 52, 68
# A packet of priority _PROBE + i goes to socket i. Any other index is out of range, for which the
# kernel falls back to its hash: so loopback clients still spread over all listeners.
_PROBE = 0x6E610000
# A NAPI id leads to a socket's index and inode. A key with _EARLY set is the cookie of a connection
# that was there before the program.
_KEY, _VALUE, _EARLY = struct.Struct("Q"), struct.Struct("II"), 1 << 63
_ROOM = 4096  # for the connections that open while the map is made


class _SteeringMap(NamedTuple):
    """The contents of a steering program's map."""

    routes: dict[int, tuple[int, int]]  # a socket's index and inode, by NAPI id
    early: set[int]  # the cookies of the connections from before the program


def read_steering(host: LiveNamespace, listener: Listener) -> dict[int, int] | None:
    """Map each steered socket, by inode, to its NAPI; None without napictl's program."""
    table = _read_map(host, listener)
    return table and {inode: napi for napi, (_, inode) in table.routes.items()}


def early_connections(host: LiveNamespace, listener: Listener, drained: deque[int]) -> list[int]:
    """List the inodes of the connections from before the steering; 0 for one not yet accepted.

    `drained` gets a cookie of each such set that has closed, so that the daemon need not list a
    server's connections at every round.
    """
    table = _read_map(host, listener)
    if not (table and table.early) or max(table.early) in drained:
        return []
    left = [own.inode for own in remote_connections(host, listener) if own.cookie in table.early]
    if not left:
        drained.append(max(table.early))
    return left


def set_steering(host: LiveNamespace, holder: Descriptor, napis: Sequence[int]) -> None:
    """Give each socket of a reuseport group a NAPI, in the order of their inodes.

    Without any NAPI, detach the program.
    """
    link = host.readlink(f"/proc/{holder.pid}/fd/{holder.fd}")
    for listener in read_listeners(host):
        if link in {f"socket:[{inode}]" for inode in listener.inodes}:
            with _explained_errors():
                if napis:
                    _attach(host, listener, holder, napis)
                elif _read_map(host, listener):
                    _set_option(holder, listener, _SO_DETACH_REUSEPORT_BPF, 0)


def _attach(
    host: LiveNamespace, listener: Listener, holder: Descriptor, napis: Sequence[int]
) -> None:
    """Attach a new program, probe for each socket's index in the group, and fill the map."""
    earlier, name = _read_map(host, listener), _program_name(host, listener)
    _require_no_class(host, listener, holder)
    size = len(listener.inodes) + 2 * len(remote_connections(host, listener)) + _ROOM
    with probing(host, listener) as prober, closing(bpf.HashMap.new(_KEY, _VALUE, size)) as table:
        if earlier is None and prober.has_program():
            raise Failure(
                f"the server has a reuseport program of its own on {listener}",
                "napictl never replaces one; turn it off in the server, "
                f"or use --preset {DEFERRAL_PRESET}",
            )
        with bpf.loaded(bpf.SOCKET_FILTER, _program(table), name) as program:
            _set_option(holder, listener, _SO_ATTACH_REUSEPORT_EBPF, program)
        order = [prober.receiver(_PROBE + index) for index in range(len(listener.inodes))]
        if sorted(order) != list(listener.inodes):
            raise Failure(f"the listeners on {listener} are changing", "run the command again")
        for inode, napi in zip(listener.inodes, napis, strict=False):
            table.put((napi,), (order.index(inode), inode))
        early = {own.cookie for own in remote_connections(host, listener)}
        if earlier and _inodes_by_napi(earlier) == [
            i for _, i in sorted(zip(napis, listener.inodes, strict=False))
        ]:
            early &= earlier.early  # only the NAPIs' ids are new, so the rest suit their workers
        for cookie in sorted(early)[: size - len(order)]:
            table.put((cookie | _EARLY,), (0, 0))


def _inodes_by_napi(table: _SteeringMap) -> list[int]:
    return [inode for _, (_, inode) in sorted(table.routes.items())]


def _program(table: bpf.HashMap) -> Code:
    """Yield the program, which returns the index of the socket for a packet's NAPI or probe."""
    yield alu(MOV, R6, R1)
    yield Insn(bpf.LDX | MEM, R0, R6, bpf.SKB_NAPI_ID)
    yield Insn(bpf.STX | MEM | bpf.DW, FP, R0, -_KEY.size)
    yield from (*bpf.stack_pointer(R2, -_KEY.size), *table.lookup("other"))
    yield from (Insn(bpf.LDX | MEM, R0, R0), Insn(JMP | bpf.EXIT))
    yield "other"
    yield Insn(bpf.LDX | MEM, R0, R6, bpf.SKB_PRIORITY)
    yield from (alu(bpf.ADD, R0, -_PROBE), Insn(JMP | bpf.EXIT))


def _program_name(host: LiveNamespace, listener: Listener) -> bytes:
    """Return the name by which a listener's program is found again."""
    group = host.namespace, listener.address, listener.port, listener.device
    return b"napictl%08x" % zlib.crc32(repr(group).encode())


def _read_map(host: LiveNamespace, listener: Listener) -> _SteeringMap | None:
    """Read the map of a listener's program; None if napictl doesn't steer it."""
    try:
        with _explained_errors():
            found = bpf.map_of_program(_program_name(host, listener), _KEY, _VALUE)
    except NoAccess:
        if listener.inodes[1:]:
            raise
        return None  # a lone socket gets every connection anyway
    if found is None:
        return None
    with closing(found):
        items = found.items()
    return _SteeringMap(
        {key: (index, inode) for (key,), (index, inode) in items if key < _EARLY},
        {key - _EARLY for (key,), _ in items if key >= _EARLY},
    )


def _set_option(holder: Descriptor, listener: Listener, option: int, value: int) -> None:
    """Set an option on one of a listener's sockets, which is borrowed for that one call."""
    with ProcessHandle.open(holder.pid, holder.started) as handle:
        if handle is not None:
            with handle.borrowed(holder.fd, [f"socket:[{i}]" for i in listener.inodes]) as copy:
                if copy is not None:
                    borrowed = socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0, copy)
                    try:
                        with suppress(FileNotFoundError):  # nothing to detach any more
                            borrowed.setsockopt(socket.SOL_SOCKET, option, value)
                    finally:
                        borrowed.detach()
                    return
    raise Failure(f"the server has just closed a listener on {listener}", "run the command again")


def _require_no_class(host: LiveNamespace, listener: Listener, holder: Descriptor) -> None:
    """Refuse a listener with a net_cls class, which borrowing its socket would erase.

    The kernel gives a borrowed socket the borrower's class, and connections inherit it.
    """
    cgroups = procfs.cgroups(host, holder.pid)
    in_class = any("net_cls" in controllers and path != "/" for controllers, path in cgroups)
    if in_class and has_class(host, listener):
        raise Failure(
            f"steering {listener} would erase its net_cls class",
            f"classify its traffic in another way, or use --preset {DEFERRAL_PRESET}",
        )


@contextmanager
def _explained_errors() -> Iterator[None]:
    """Turn an OSError in the block into a Failure with its next step."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.EPERM, errno.EACCES, errno.EAFNOSUPPORT):
            raise NoAccess(
                "no permission to steer connections, which takes CAP_SYS_ADMIN and CAP_NET_RAW",
                "run napictl as root, where no sandbox or security module forbids bpf()",
            ) from None
        raise Failure(
            f"cannot steer connections: {error.strerror}",
            "use a 64-bit kernel with CONFIG_BPF_SYSCALL",
        ) from None
