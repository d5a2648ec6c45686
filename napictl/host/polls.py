"""Measuring chosen NAPIs' polls at the kernel's tracepoints. It all ends with our process."""

import errno
import os
import struct
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import compress
from mmap import mmap
from operator import ne, sub
from pathlib import Path

from napictl.core.errors import Failure, NoAccess
from napictl.core.polls import SUMS, Polls, Task, WatchedNapi
from napictl.host import bpf
from napictl.host.napi_struct import offsets
from napictl.host.poll_programs import OFFSETS, RECORD_SIZE, Programs, State

_NUMBER = struct.Struct("I")
_STATE, _SUMS = struct.Struct(f"{len(State._fields)}Q"), struct.Struct(f"{SUMS - 1}Q")
_LONGEST = OFFSETS["longest_ns"]
_LOCKDOWN = "/sys/kernel/security/lockdown"
_NOTHING = Polls()


class _Record:
    """One NAPI's record in the shared memory, and what it held when it was last read."""

    def __init__(self, memory: mmap, index: int, napi: WatchedNapi) -> None:
        self._memory, self._at = memory, index * RECORD_SIZE
        self._state, self._sums = State(napi.defers, napi.late_ns), (0,) * SUMS
        _STATE.pack_into(memory, self._at, *self._state)

    def read(self, now: int) -> Polls:
        """Return what has happened since the previous call."""
        memory, at, earlier = self._memory, self._at, self._state
        state = self._state = State._make(_STATE.unpack_from(memory, at))
        if state == earlier and not state.is_masked:
            return _NOTHING
        memory[at + _LONGEST : at + _LONGEST + 8] = bytes(8)
        histogram = memory[at + OFFSETS["histogram"] : at + RECORD_SIZE]
        sums = (
            *_SUMS.unpack_from(memory, at + _STATE.size),
            int.from_bytes(histogram, sys.byteorder),
        )
        increases, self._sums = map(sub, sums, self._sums), sums
        ongoing = max(now - state.polled_at, 0) if state.is_masked else 0
        is_held = (
            bool(state.is_masked)
            and state.started_at != earlier.started_at
            and state.started_at - state.polled_at >= state.late_after_ns > 0
        )
        task = state.started_by if is_held else state.blamed
        suspender = Task(*divmod(task, 1 << 32)) if task else None
        return Polls._make((*increases, state.longest_ns, ongoing, is_held, suspender))


class LivePollMeter:
    """The running host's implementation of `PollMeter`."""

    def __init__(self, memory: mmap, napis: Sequence[WatchedNapi]) -> None:
        self._records = {napi.id: _Record(memory, n, napi) for n, napi in enumerate(napis)}
        self._memory, self._alerts = memory, [0] * len(napis)

    def read(self, napis: Iterable[int] | None = None) -> dict[int, Polls]:
        now = time.monotonic_ns()  # first, so that being preempted lengthens no wait
        records = self._records
        return {napi: records[napi].read(now) for napi in (records if napis is None else napis)}

    def late(self) -> set[int]:
        with memoryview(self._memory) as memory:
            alerts = memory.cast("Q")[OFFSETS["alerts"] // 8 :: RECORD_SIZE // 8].tolist()
        earlier, self._alerts = self._alerts, alerts
        return set(compress(self._records, map(ne, alerts, earlier)))


@contextmanager
def metering(napis: Sequence[WatchedNapi], counts_timers: bool) -> Iterator[LivePollMeter]:
    """Measure these NAPIs' polls during the block. Raises Failure if that is impossible."""
    with ExitStack() as stack:
        try:
            size = len(napis) or 1
            indexes = stack.enter_context(closing(bpf.HashMap.new(_NUMBER, _NUMBER, size)))
            records = stack.enter_context(closing(bpf.SharedArray(RECORD_SIZE, size)))
            meter = LivePollMeter(records.memory, napis)
            for index, napi in enumerate(napis):
                indexes.put((napi.id,), (index,))
            programs = Programs(offsets(), indexes, records)
            for program, is_needed in (
                (programs.napi_poll, bool(napis)),
                (programs.hrtimer_start, any(napi.late_ns for napi in napis)),
                (programs.hrtimer_expire_entry, counts_timers and bool(napis)),
            ):
                with bpf.loaded(bpf.RAW_TRACEPOINT, program()) as fd:
                    if is_needed:
                        stack.callback(os.close, bpf.attach(fd, program.__name__))
        except OSError as error:
            raise _refusal(error) from None
        yield meter


def _refusal(error: OSError) -> Failure:
    if _is_locked_down():
        return Failure(
            "the kernel's lockdown forbids tracing it",
            "boot with lockdown=integrity in place of lockdown=confidentiality",
        )
    if error.errno in (errno.EPERM, errno.EACCES):
        return NoAccess(
            "no permission to trace polls, which takes CAP_BPF and CAP_PERFMON",
            "run napictl as root, where no sandbox or security module forbids bpf()",
        )
    if error.errno in (errno.EINVAL, errno.ENOENT, errno.ENOSYS):
        return Failure(
            "the kernel runs no program on its tracepoint napi_poll",
            "use a 64-bit kernel with CONFIG_BPF_EVENTS",
        )
    return Failure(f"cannot trace polls: {error.strerror}", "run the command again")


def _is_locked_down() -> bool:
    return os.access(_LOCKDOWN, os.R_OK) and "[confidentiality]" in Path(_LOCKDOWN).read_text()
