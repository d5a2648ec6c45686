"""The eBPF programs that measure polls, and the record that they keep for each watched NAPI.

Each begins by looking up the NAPI's id, and ends there for any other. Then R6 points at the NAPI,
and R8 at its record. One CPU polls a NAPI at a time, so they take no lock.
"""

import os
from ctypes import c_int32
from typing import NamedTuple

from napictl.core.polls import BUCKETS, STEPS, SUMS, UNIT_BITS, Polls
from napictl.host import bpf
from napictl.host.bpf import (
    ADD,
    DW,
    FP,
    JEQ,
    JLE,
    JLT,
    JNE,
    JSET,
    JSGE,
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
    R9,
    SUB,
    Code,
    Insn,
    Register,
    alu,
    call,
    jump,
)
from napictl.host.napi_struct import Offsets

_KTIME_GET_NS, _GET_CURRENT_PID_TGID, _PROBE_READ_KERNEL, _GET_NS_CURRENT_PID_TGID = 5, 14, 113, 120
_SCHED, _IN_BUSY_POLL = 1 << 0, 1 << 6  # in a NAPI's state
_RELATIVE, _PINNED = 1, 2  # in a timer's mode
_INITIAL_PID_NAMESPACE = 0xEFFFFFFC
_SCRATCH, _STATE, _NODE = -8, -16, -24  # on the stack
_END: Code = "end", alu(MOV, R0, 0), Insn(bpf.JMP | bpf.EXIT)


class State(NamedTuple):
    """The start of a NAPI's record. The sums of `Polls` follow it. Every field has 64 bits."""

    defers: int = 0  # these two are given
    late_after_ns: int = 0
    longest_ns: int = 0  # the reader clears it
    polled_at: int = 0
    is_masked: int = 0  # since then
    timer: int = 0  # its address
    started_at: int = 0  # when the timer last was
    started_by: int = 0  # before the present wait was late; the PID is the upper half
    blamed: int = 0  # what that was when a late wait last ended
    alerts: int = 0  # rises when a late wait ends with packets, or is prolonged


OFFSETS = {name: 8 * n for n, name in enumerate(State._fields + Polls._fields[:SUMS])}
RECORD_SIZE = OFFSETS["histogram"] + 8 * BUCKETS


class Programs(NamedTuple):
    """The programs of one measurement. Each is named after its raw tracepoint."""

    offsets: Offsets
    indexes: bpf.HashMap  # into `records`, by NAPI id
    records: bpf.SharedArray

    def napi_poll(self) -> Code:
        """Yield the program that runs after each poll. R7 has its packets, and R9 their wait."""
        yield from (_argument(R6, 0), _argument(R7, 1), _argument(R0, 2))
        yield jump(JEQ, R0, 0, "end")  # without a budget it is netpoll, which only sends
        yield from self._find_record()
        yield from _end_wait()
        yield from self._begin_wait()
        yield from _count_poll()
        yield from _count_wait()
        yield from _count_in_histogram()
        yield from _END

    def hrtimer_start(self) -> Code:
        """Yield the program that notes who starts a NAPI's timer, as suspending it does.

        It also finds a NAPI that was starved before we came, and so is never polled.
        """
        yield from (_argument(R7, 0), _argument(R0, 1), alu(bpf.OR, R0, _RELATIVE))
        yield jump(JNE, R0, _PINNED | _RELATIVE, "end")
        yield from self._find_record_of_timer()
        yield from (_load(R0, "timer"), jump(JEQ, R0, 0, "ours"), jump(JNE, R0, R7, "end"))
        yield "ours"
        yield from (_load(R0, "started_at"), _load(R9, "polled_at"), jump(JLE, R0, R9, "counted"))
        yield from _add("timer_restarts", 1)
        yield "counted"
        yield from (call(_KTIME_GET_NS), _store("started_at", R0), jump(JNE, R9, 0, "waiting"))
        yield from (alu(MOV, R9, R0), _store("polled_at", R9))
        yield from (_load(R1, "defers"), _store("is_masked", R1))
        yield "waiting"
        # The poll that ends a late wait starts the timer too, in whichever task it interrupts.
        yield from (alu(SUB, R0, R9), _load(R1, "late_after_ns"), jump(JSGE, R0, R1, "late"))
        yield from (*_current_task(), _store("started_by", R0), _go_to("end"))
        yield "late"
        yield from (_load(R0, "is_masked"), jump(JEQ, R0, 0, "end"), *_add("alerts", 1))
        yield from _END

    def hrtimer_expire_entry(self) -> Code:
        """Yield the program that counts how often a NAPI's timer fires."""
        yield from (_argument(R7, 0), *self._find_record_of_timer())
        yield from (_load(R0, "timer"), jump(JNE, R0, R7, "end"), *_add("timer_polls", 1))
        yield from _END

    def _find_record(self) -> Code:
        yield from _read_napi(self.offsets.napi_id, 4, _SCRATCH)
        yield from (*bpf.stack_pointer(R2, _SCRATCH), *self.indexes.lookup("end"))
        yield from (alu(MOV, R2, R0), *self.records.lookup("end"), alu(MOV, R8, R0))

    def _find_record_of_timer(self) -> Code:
        """Yield `_find_record` for the timer in R7. One that is no NAPI's may match by chance."""
        yield from (alu(MOV, R6, R7), alu(SUB, R6, self.offsets.timer), *self._find_record())

    def _begin_wait(self) -> Code:
        """Yield the instructions that note whether this poll has left the IRQ masked.

        It has if another poll is under way or due, or if the NAPI defers and its timer is pending.
        """
        yield from _read_napi(self.offsets.timer, 8, _NODE)  # first, as it sets _SCHED on firing
        yield from _read_napi(self.offsets.state, 8, _STATE)
        yield from (alu(MOV, R1, R6), alu(ADD, R1, self.offsets.timer), _store("timer", R1))
        yield from (_from_stack(R0, _STATE), jump(JSET, R0, _SCHED, "masked"))
        # A timer begins with its parent in the tree of pending ones, or else with its own address.
        yield from (_from_stack(R0, _NODE), jump(JEQ, R0, R1, "unmasked"))
        yield from (_load(R0, "defers"), jump(JNE, R0, 0, "masked"))
        # It may have begun to defer since we were told.
        yield from _read_napi(self.offsets.defer_hard_irqs_count, 4, _SCRATCH)
        yield from (_from_stack(R0, _SCRATCH, bpf.W), jump(JNE, R0, 0, "masked"))
        yield "unmasked"
        yield from (*_add("unmaskings", 1), alu(MOV, R0, 0), _go_to("noted"))
        yield "masked"
        yield alu(MOV, R0, 1)
        yield "noted"
        yield _store("is_masked", R0)


def _end_wait() -> Code:
    """Yield the instructions that put the wait which this poll ends into R9."""
    yield from (call(_KTIME_GET_NS), _load(R1, "polled_at"), _store("polled_at", R0))
    yield from (alu(MOV, R9, R0), alu(SUB, R9, R1))
    yield from (_load(R0, "is_masked"), jump(JEQ, R0, 0, "no wait"))
    # It is negative if the next poll, on another CPU, has overtaken this one's tracepoint.
    yield jump(JSGE, R9, 0, "waited")
    yield "no wait"
    yield alu(MOV, R9, 0)
    yield "waited"


def _count_poll() -> Code:
    """Yield the instructions that count this poll, and end unless it found packets."""
    yield from (_from_stack(R0, _STATE), jump(JSET, R0, _IN_BUSY_POLL, "busy"))
    yield from (jump(JNE, R7, 0, "packets"), *_add("empty_polls", 1), _go_to("end"))
    yield "busy"
    yield from (*_add("busy_polls", 1), jump(JEQ, R7, 0, "end"), *_add("busy_packets", R7))
    yield "packets"
    yield from (*_add("packets", R7), *_add("polls_with_packets", 1))


def _count_wait() -> Code:
    """Yield the instructions that count the wait of this poll's packets."""
    yield from (alu(MOV, R1, R9), alu(bpf.MUL, R1, R7), *_add("waited_ns", R1))
    yield from (_load(R0, "longest_ns"), jump(JLE, R9, R0, "shorter"), _store("longest_ns", R9))
    yield "shorter"
    yield from (_load(R0, "late_after_ns"), jump(JEQ, R0, 0, "early"), jump(JLT, R9, R0, "early"))
    yield from (*_add("late_waits", 1), *_add("late_ns", R9), *_add("alerts", 1))
    yield from (_load(R0, "started_by"), _store("blamed", R0))
    yield "early"


def _count_in_histogram() -> Code:
    """Yield the instructions that add the packets to their wait's bucket, which R1 counts up to.

    They halve the wait until it is under 2 * STEPS units. Each halving is worth STEPS buckets.
    """
    yield from (alu(bpf.RSH, R9, UNIT_BITS), alu(MOV, R1, 0))
    for bits in (16, 8, 4, 2, 1):
        yield jump(JLT, R9, STEPS << bits, f"under {bits}")
        yield from (alu(bpf.RSH, R9, bits), alu(ADD, R1, STEPS * bits))
        yield f"under {bits}"
    yield from (alu(ADD, R1, R9), jump(JLT, R1, BUCKETS, "bucket"), alu(MOV, R1, BUCKETS - 1))
    yield "bucket"
    yield from (alu(bpf.LSH, R1, 3), alu(ADD, R8, R1), *_add("histogram", R7))


def _current_task() -> Code:
    """Yield the instructions that put the running task into R0, by the ids that we know it by.

    Unless we are in the initial PID namespace, that is 0 for a task of any other than ours.
    """
    namespace = os.stat("/proc/self/ns/pid")
    if namespace.st_ino == _INITIAL_PID_NAMESPACE:
        yield call(_GET_CURRENT_PID_TGID)
        return
    device = os.major(namespace.st_dev) << 20 | os.minor(namespace.st_dev)
    for register, number in ((R1, device), (R2, namespace.st_ino)):
        yield Insn(bpf.ALU | MOV, register, imm=c_int32(number).value)
    yield from (*bpf.stack_pointer(R3, _SCRATCH), alu(MOV, R4, 8), call(_GET_NS_CURRENT_PID_TGID))
    yield from (_from_stack(R0, _SCRATCH + 4, bpf.W), alu(bpf.LSH, R0, 32))
    yield from (_from_stack(R1, _SCRATCH, bpf.W), alu(bpf.OR, R0, R1))


def _read_napi(offset: int, size: int, at: int) -> Code:
    """Yield the instructions that copy a field of the NAPI to the stack."""
    yield from (*bpf.stack_pointer(R1, at), alu(MOV, R2, size))
    yield from (alu(MOV, R3, R6), alu(ADD, R3, offset), call(_PROBE_READ_KERNEL))


def _add(field: str, operand: int) -> Code:
    """Return the instructions that add to a field of the record, by way of R0."""
    return _load(R0, field), alu(ADD, R0, operand), _store(field, R0)


def _load(register: Register, field: str) -> Insn:
    return Insn(bpf.LDX | MEM | DW, register, R8, OFFSETS[field])


def _store(field: str, register: Register) -> Insn:
    return Insn(bpf.STX | MEM | DW, R8, register, OFFSETS[field])


def _from_stack(register: Register, at: int, size: int = DW) -> Insn:
    return Insn(bpf.LDX | MEM | size, register, FP, at)


def _argument(register: Register, position: int) -> Insn:
    return Insn(bpf.LDX | MEM | DW, register, R1, 8 * position)


def _go_to(label: str) -> Insn:
    return Insn(bpf.JMP | bpf.JA, off=label)
