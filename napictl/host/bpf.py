"""Assembling and loading small eBPF programs, and reading their maps. Needs no compiler or BTF."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from napictl.host.syscalls import bpf

R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, FP = range(11)
# An opcode is a sum of these, as in the kernel's Documentation/bpf/standardization.
LD, LDX, ST, STX, JMP, ALU64 = 0, 1, 2, 3, 5, 7
W, H, B, DW = 0, 0x08, 0x10, 0x18
IND, MEM, ATOMIC = 0x40, 0x60, 0xC0
X = 0x08  # the operand is `src`, not `imm`
ADD, AND, LSH, MOV = 0, 0x50, 0x60, 0xB0
JA, JEQ, JSET, JNE, CALL, EXIT = 0, 0x10, 0x40, 0x50, 0x80, 0x90
# Offsets in struct __sk_buff.
SKB_PKT_TYPE, SKB_IFINDEX, SKB_NAPI_ID = 4, 40, 84

_MAP_CREATE, _PROG_LOAD, _MAP_LOOKUP_BATCH = 0, 5, 24
_HASH = _SOCKET_FILTER = _PSEUDO_MAP_FD = 1
_NAME = b"napictl"  # as bpftool shows it


class Insn(NamedTuple):
    code: int
    dst: int = 0
    src: int = 0
    off: int | str = 0  # a jump names a label
    imm: int = 0


Code = Iterable[Insn | str]  # a string labels the next instruction


def assemble(code: Code) -> bytes:
    insns: list[Insn] = []
    labels = {}
    for item in code:
        if isinstance(item, str):
            labels[item] = len(insns)
        else:
            insns.append(item)
    packed = b""
    for after, (opcode, dst, src, off, imm) in enumerate(insns, 1):
        registers = src << 4 | dst if sys.byteorder == "little" else dst << 4 | src
        offset = labels[off] - after if isinstance(off, str) else off
        packed += struct.pack("BBhi", opcode, registers, offset, imm)
    return packed


@contextmanager
def socket_filter(code: Code) -> Iterator[int]:
    """The loaded program's descriptor. A socket that it is attached to keeps it loaded."""
    program = assemble(code)
    insns, terms = ctypes.create_string_buffer(program), ctypes.create_string_buffer(b"GPL")
    addresses = map(ctypes.addressof, (insns, terms))
    attr = struct.pack("IIQQ24x16s", _SOCKET_FILTER, len(program) // 8, *addresses, _NAME)
    fd = bpf(_PROG_LOAD, ctypes.create_string_buffer(attr, len(attr)))
    try:
        yield fd
    finally:
        os.close(fd)


class HashMap:
    """Allocated in full at once. When it is full, new keys are refused."""

    def __init__(self, key: struct.Struct, value: struct.Struct, size: int) -> None:
        self._layouts, self._size = (key, value), size
        attr = struct.pack("4I12x16s", _HASH, key.size, value.size, size, _NAME)
        self._fd = bpf(_MAP_CREATE, ctypes.create_string_buffer(attr, len(attr)))

    def close(self) -> None:
        os.close(self._fd)

    def load_into(self, register: int) -> Code:
        return Insn(LD | DW, register, _PSEUDO_MAP_FD, imm=self._fd), Insn(0)

    def items(self) -> list[tuple[tuple[Any, ...], ...]]:
        """Each key and its value, unpacked."""
        cursor = ctypes.c_uint64()
        arrays = [ctypes.create_string_buffer(each.size * self._size) for each in self._layouts]
        addresses = map(ctypes.addressof, (cursor, *arrays))
        request = struct.pack("8x3QII", *addresses, self._size, self._fd)
        attr = ctypes.create_string_buffer(request, len(request))
        with suppress(FileNotFoundError):  # how the kernel says that it reached the end
            bpf(_MAP_LOOKUP_BATCH, attr)
        [count] = struct.unpack_from("I", attr, 32)
        columns = (
            layout.iter_unpack(array.raw[: layout.size * count])
            for layout, array in zip(self._layouts, arrays, strict=True)
        )
        return list(zip(*columns, strict=True))
