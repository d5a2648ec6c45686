"""Assembling and loading small eBPF programs, and reading their maps. Needs no compiler or BTF."""

import ctypes
import mmap
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, Self

from napictl.host.syscalls import bpf


class Register(int):
    """A register's number, as opposed to a constant."""


R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, FP = map(Register, range(11))
# An opcode is a sum of these, as in the kernel's Documentation/bpf/standardization.
LD, LDX, ST, STX, ALU, JMP, ALU64 = 0, 1, 2, 3, 4, 5, 7
W, H, B, DW = 0, 0x08, 0x10, 0x18
IND, MEM, ATOMIC = 0x40, 0x60, 0xC0
X = 0x08  # the operand is `src`, not `imm`
ADD, SUB, MUL, OR, AND, LSH, RSH, MOV = 0, 0x10, 0x20, 0x40, 0x50, 0x60, 0x70, 0xB0
JA, JEQ, JSET, JNE, JSGE, CALL, EXIT, JLT, JLE = 0, 0x10, 0x40, 0x50, 0x70, 0x80, 0x90, 0xA0, 0xB0
# Offsets in struct __sk_buff.
SKB_PKT_TYPE, SKB_PRIORITY, SKB_IFINDEX, SKB_NAPI_ID = 4, 32, 40, 84

_MAP_CREATE, _MAP_UPDATE_ELEM, _PROG_LOAD, _MAP_LOOKUP_BATCH = 0, 2, 5, 24
_PROG_GET_NEXT_ID, _PROG_GET_FD_BY_ID, _MAP_GET_FD_BY_ID, _OBJ_GET_INFO_BY_FD = 11, 13, 14, 15
_RAW_TRACEPOINT_OPEN = 17
_HASH = _PSEUDO_MAP_FD = _MAP_LOOKUP_ELEM = 1
_ARRAY, _MMAPABLE = 2, 1 << 10
SOCKET_FILTER, RAW_TRACEPOINT = 1, 17  # types of programs
_NAME = b"napictl"  # as bpftool shows it


class Insn(NamedTuple):
    """One eBPF instruction, as in struct bpf_insn."""

    code: int
    dst: int = 0
    src: int = 0
    off: int | str = 0  # a jump names a label
    imm: int = 0


Code = Iterable[Insn | str]  # a string labels the next instruction


def assemble(code: Code) -> bytes:
    """Return the bytecode of these instructions, with each jump's label resolved."""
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


def alu(operation: int, register: Register, operand: int) -> Insn:
    """Return the 64-bit arithmetic instruction, whose operand is a register or a constant."""
    if isinstance(operand, Register):
        return Insn(ALU64 | operation | X, register, operand)
    return Insn(ALU64 | operation, register, imm=operand)


def jump(condition: int, register: Register, operand: int, label: str) -> Insn:
    """Return the conditional jump, whose operand is a register or a constant."""
    if isinstance(operand, Register):
        return Insn(JMP | condition | X, register, operand, label)
    return Insn(JMP | condition, register, off=label, imm=operand)


def call(helper: int) -> Insn:
    """Return the instruction that calls one of the kernel's helpers, with R1 to R5."""
    return Insn(JMP | CALL, imm=helper)


def stack_pointer(register: Register, at: int) -> Code:
    """Return the instructions that point a register at an offset in the stack frame."""
    return alu(MOV, register, FP), alu(ADD, register, at)


def _buffer(layout: str, *fields: object) -> "ctypes.Array[ctypes.c_char]":
    return ctypes.create_string_buffer(packed := struct.pack(layout, *fields), len(packed))


@contextmanager
def loaded(kind: int, code: Code, name: bytes = _NAME) -> Iterator[int]:
    """Load a program, and yield its descriptor. What it is attached to keeps it loaded."""
    program = assemble(code)
    insns, terms = ctypes.create_string_buffer(program), ctypes.create_string_buffer(b"GPL")
    addresses = map(ctypes.addressof, (insns, terms))
    fd = bpf(_PROG_LOAD, _buffer("IIQQ24x16s", kind, len(program) // 8, *addresses, name))
    try:
        yield fd
    finally:
        os.close(fd)


def attach(program: int, tracepoint: str) -> int:
    """Run a program at a raw tracepoint, until the returned descriptor is closed."""
    name = ctypes.create_string_buffer(tracepoint.encode())
    return bpf(_RAW_TRACEPOINT_OPEN, _buffer("QI4x", ctypes.addressof(name), program))


class _Map:
    def __init__(self, fd: int) -> None:
        self._fd = fd

    def close(self) -> None:
        """Close our descriptor. A program that uses the map keeps it alive."""
        os.close(self._fd)

    def load_into(self, register: int) -> Code:
        """Return the instructions that load this map into a register."""
        return Insn(LD | DW, register, _PSEUDO_MAP_FD, imm=self._fd), Insn(0)

    def lookup(self, missing: str) -> Code:
        """Yield the instructions that point R0 at the value of R2's key, or jump to `missing`."""
        yield from (*self.load_into(R1), call(_MAP_LOOKUP_ELEM), jump(JEQ, R0, 0, missing))


class SharedArray(_Map):
    """An eBPF array whose values are in `memory`, so that reading them takes no system call."""

    def __init__(self, value_size: int, size: int) -> None:
        attr = _buffer("5I8x16s", _ARRAY, 4, value_size, size, _MMAPABLE, _NAME)
        super().__init__(bpf(_MAP_CREATE, attr))
        try:
            self.memory = mmap.mmap(self._fd, value_size * size)
        except OSError:
            super().close()
            raise

    def close(self) -> None:
        self.memory.close()
        super().close()


class HashMap(_Map):
    """An eBPF hash map. It is allocated in full at once, and refuses new keys when full."""

    def __init__(self, fd: int, key: struct.Struct, value: struct.Struct, size: int) -> None:
        super().__init__(fd)
        self._layouts, self._size = (key, value), size

    @classmethod
    def new(cls, key: struct.Struct, value: struct.Struct, size: int) -> Self:
        """Create a map with room for `size` keys."""
        attr = _buffer("4I12x16s", _HASH, key.size, value.size, size, _NAME)
        return cls(bpf(_MAP_CREATE, attr), key, value, size)

    def put(self, key: tuple[int, ...], value: tuple[int, ...]) -> None:
        """Add a key, or replace its value."""
        pairs = zip(self._layouts, (key, value), strict=True)
        buffers = [_buffer(layout.format, *fields) for layout, fields in pairs]
        bpf(_MAP_UPDATE_ELEM, _buffer("IQQ8x", self._fd, *map(ctypes.addressof, buffers)))

    def items(self) -> list[tuple[tuple[Any, ...], ...]]:
        """List each key with its value, both unpacked."""
        cursor = ctypes.c_uint64()
        arrays = [ctypes.create_string_buffer(each.size * self._size) for each in self._layouts]
        addresses = map(ctypes.addressof, (cursor, *arrays))
        attr = _buffer("8x3QII", *addresses, self._size, self._fd)
        with suppress(FileNotFoundError):  # how the kernel says that it reached the end
            bpf(_MAP_LOOKUP_BATCH, attr)
        [count] = struct.unpack_from("I", attr, 32)
        columns = (
            layout.iter_unpack(array.raw[: layout.size * count])
            for layout, array in zip(self._layouts, arrays, strict=True)
        )
        return list(zip(*columns, strict=True))


def map_of_program(name: bytes, key: struct.Struct, value: struct.Struct) -> HashMap | None:
    """Open the only map of the loaded program with this name, if any. Needs CAP_SYS_ADMIN."""
    map_id = ctypes.c_uint32()
    for number in sorted(_program_ids(), reverse=True):
        info = _buffer("52xIQ16x", 1, ctypes.addressof(map_id))
        with suppress(FileNotFoundError):  # unloaded meanwhile
            os.close(_open(_PROG_GET_FD_BY_ID, number, info))
            if info.raw[64:].rstrip(b"\0") == name:
                fd = _open(_MAP_GET_FD_BY_ID, map_id.value, info := _buffer("20x"))
                return HashMap(fd, key, value, *struct.unpack_from("I", info, 16))
    return None


def _program_ids() -> Iterator[int]:
    number = 0
    with suppress(FileNotFoundError):
        while True:
            bpf(_PROG_GET_NEXT_ID, attr := _buffer("I4x", number))
            [number] = struct.unpack_from("I", attr, 4)
            yield number


def _open(command: int, number: int, info: "ctypes.Array[ctypes.c_char]") -> int:
    """Open a program or a map by its id, and fill `info` from its struct bpf_*_info."""
    fd = bpf(command, _buffer("I", number))
    bpf(_OBJ_GET_INFO_BY_FD, _buffer("IIQ", fd, len(info), ctypes.addressof(info)))
    return fd
