"""Which NAPI each flow's packets come from, as a packet socket's filter sees them.

The filter counts packets in a map and accepts none, so only addresses and ports leave the kernel.
It runs where IP takes a packet: once, above any bond, bridge or VLAN, again for a tunnel's inner
packet, and never for a sent one.
"""

import errno
import socket
import struct
import threading
from contextlib import ExitStack, closing
from typing import Self

from napictl.core.errors import Failure
from napictl.core.sockets import LOOPBACK, NO_NAPI, Flow
from napictl.host import bpf
from napictl.host.bpf import (
    FP,
    JMP,
    MEM,
    MOV,
    R0,
    R1,
    R2,
    R3,
    R4,
    R6,
    R7,
    R8,
    Code,
    Insn,
    alu,
    call,
    jump,
)
from napictl.host.netlink import LiveNamespace
from napictl.host.syscalls import bind_to_every_device

MOST_FLOWS = 16384

_ETH_P_IP, _ETH_P_IPV6, _LOOPBACK_IFINDEX = 0x0800, 0x86DD, 1
_SO_ATTACH_BPF, _IP_BIND_ADDRESS_NO_PORT = 50, 24
_MAP_UPDATE_ELEM, _SKB_LOAD_BYTES, _NOEXIST = 2, 26, 1
_FRAGMENT, _OTHER_EXTENSIONS, _MOST_EXTENSIONS = 44, (0, 43, 60), 3

# The map's key and value, and where the filter builds them on its stack.
_KEY, _COUNT = struct.Struct("IIHHI32s"), struct.Struct("Q")
_NAPI, _IFINDEX, _PROTOCOL, _ADDRESS_SIZE, _PORTS, _ADDRESSES = -48, -44, -40, -38, -36, -32
_ONE = -56


class PacketSampler:
    """Samples a namespace's received packets, from the start of a `with` block.

    It stops after `seconds`, whatever the block does meanwhile.
    """

    def __init__(self, host: LiveNamespace, seconds: float) -> None:
        self._host = host
        self._taps = ExitStack()
        self._timer = threading.Timer(seconds, self._taps.close)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                self._map = stack.enter_context(closing(bpf.HashMap.new(_KEY, _COUNT, MOST_FLOWS)))
                stack.enter_context(self._taps)
                self._tap(_ETH_P_IP, _ipv4_header())
                self._tap(_ETH_P_IPV6, _ipv6_header())
            except OSError as error:
                raise _refusal(error) from None
            self._timer.start()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._timer.join()
        self._taps.close()
        self._map.close()

    def _tap(self, ethertype: int, header: Code) -> None:
        """Open a packet socket that counts the packets of one EtherType in the map."""
        with self._host.inside():  # with no protocol yet, or packets would queue up unfiltered
            tap = self._taps.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, 0))
        with bpf.loaded(bpf.SOCKET_FILTER, _filter(header, self._map)) as program:
            tap.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_BPF, program)
        bind_to_every_device(tap, ethertype)

    def flows(self) -> list[Flow]:
        """Wait for the sample's end, and list its flows. One from two NAPIs is listed twice."""
        self._timer.join()
        flows = []
        for (napi, ifindex, protocol, size, ports, addresses), (packets,) in self._map.items():
            remote, local = (
                (addresses[:size], ports >> 16),
                (addresses[size:][:size], ports & 0xFFFF),
            )
            napi = napi or (LOOPBACK if ifindex == _LOOPBACK_IFINDEX else NO_NAPI)
            flows.append(Flow(protocol, local, remote, napi, packets))
        return flows


def is_local(host: LiveNamespace, address: bytes) -> bool:
    """True if packets to this address stay in the namespace, as a socket can then bind to it."""
    family = socket.AF_INET if len(address) == 4 else socket.AF_INET6
    with host.inside():
        probe = socket.socket(family)
    with probe:
        try:
            probe.setsockopt(socket.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, 1)
            probe.bind((socket.inet_ntop(family, address), 0))
        except OSError as error:
            return error.errno != errno.EADDRNOTAVAIL
    return True


def _refusal(error: OSError) -> Failure:
    if error.errno in (errno.EPERM, errno.EACCES):
        return Failure(
            "no permission to sample packets, which takes CAP_NET_RAW and CAP_BPF",
            "run napictl as root, where no sandbox, lockdown or security module forbids bpf()",
        )
    return Failure(
        f"cannot sample packets: {error.strerror}",
        "use a 64-bit kernel with CONFIG_BPF_SYSCALL and CONFIG_PACKET, and no sandbox",
    )


def _filter(header: Code, counts: bpf.HashMap) -> Code:
    """Yield the program that counts a packet under its flow and NAPI.

    R6 is the packet. `header` leaves the next header's protocol in R8 and its offset in R7.
    """
    yield alu(MOV, R6, R1)
    yield Insn(bpf.LDX | MEM, R0, R6, bpf.SKB_PKT_TYPE)
    yield jump(bpf.JEQ, R0, socket.PACKET_OTHERHOST, "end")
    yield from (Insn(bpf.ST | MEM | bpf.DW, FP, off=at) for at in range(-_KEY.size, 0, 8))
    yield alu(MOV, R7, 0)
    yield from header
    yield jump(bpf.JEQ, R8, socket.IPPROTO_TCP, "ports")
    yield jump(bpf.JNE, R8, socket.IPPROTO_UDP, "end")
    yield "ports"
    yield Insn(bpf.STX | MEM | bpf.H, FP, R8, _PROTOCOL)
    yield _read(bpf.W, 0)
    yield Insn(bpf.STX | MEM, FP, R0, _PORTS)
    for field, at in ((bpf.SKB_NAPI_ID, _NAPI), (bpf.SKB_IFINDEX, _IFINDEX)):
        yield Insn(bpf.LDX | MEM, R0, R6, field)
        yield Insn(bpf.STX | MEM, FP, R0, at)

    key = bpf.stack_pointer(R2, -_KEY.size)
    yield from (*key, *counts.lookup("new flow"))
    yield alu(MOV, R1, 1)
    yield Insn(bpf.STX | bpf.ATOMIC | bpf.DW, R0, R1, imm=bpf.ADD)
    yield Insn(JMP | bpf.JA, off="end")
    yield "new flow"
    yield Insn(bpf.ST | MEM | bpf.DW, FP, off=_ONE, imm=1)
    yield from (*counts.load_into(R1), *key, *bpf.stack_pointer(R3, _ONE))
    yield from (alu(MOV, R4, _NOEXIST), call(_MAP_UPDATE_ELEM))
    yield from ("end", alu(MOV, R0, 0), Insn(JMP | bpf.EXIT))


def _ipv4_header() -> Code:
    yield from _addresses(12, 4)
    yield _read(bpf.H, 6)
    yield jump(bpf.JSET, R0, 0x1FFF, "end")  # only a first fragment has ports
    yield from (_read(bpf.B, 9), alu(MOV, R8, R0))
    yield from (_read(bpf.B, 0), alu(bpf.AND, R0, 0xF))
    yield from (alu(bpf.LSH, R0, 2), alu(MOV, R7, R0))


def _ipv6_header() -> Code:
    yield from _addresses(8, 16)
    yield from (_read(bpf.B, 6), alu(MOV, R8, R0), alu(MOV, R7, 40))
    for n in range(_MOST_EXTENSIONS):
        yield from (jump(bpf.JEQ, R8, k, f"skip {n}") for k in _OTHER_EXTENSIONS)
        yield jump(bpf.JNE, R8, _FRAGMENT, "transport")
        yield from (_read(bpf.H, 2), jump(bpf.JSET, R0, 0xFFF8, "end"))
        yield from (f"skip {n}", _read(bpf.B, 0), alu(MOV, R8, R0))
        yield from (_read(bpf.B, 1), alu(bpf.ADD, R0, 1))
        yield from (alu(bpf.LSH, R0, 3), alu(bpf.ADD, R7, R0))
    yield "transport"


def _addresses(offset: int, size: int) -> Code:
    """Yield the instructions that copy the source and destination addresses into the key."""
    yield Insn(bpf.ST | MEM | bpf.H, FP, off=_ADDRESS_SIZE, imm=size)
    yield from (alu(MOV, R1, R6), alu(MOV, R2, offset))
    yield from (*bpf.stack_pointer(R3, _ADDRESSES), alu(MOV, R4, 2 * size))
    yield call(_SKB_LOAD_BYTES)
    yield jump(bpf.JNE, R0, 0, "end")


def _read(size: int, offset: int) -> Insn:
    """Return the instruction that loads the packet's number at R7 + offset into R0.

    Past the packet's end, it makes the filter return 0.
    """
    return Insn(bpf.LD | bpf.IND | size, src=R7, imm=offset)
