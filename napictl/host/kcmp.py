"""Which descriptors, in whichever processes, are one open file."""

import ctypes
import os
import sys
from collections.abc import Iterable
from functools import cmp_to_key

from napictl.model import Descriptor

_NUMBERS = {
    **dict.fromkeys(("aarch64", "loongarch64", "riscv64"), 272),
    "ppc64le": 354,
    "s390x": 343,
    "x86_64": 312,
}
_NUMBER = _NUMBERS.get(os.uname().machine) if sys.maxsize > 2**32 else None
_KCMP_FILE = 0
_ORDER = {0: 0, 1: -1, 2: 1}

_libc = ctypes.CDLL(None)


def same_files(descriptors: Iterable[Descriptor]) -> list[list[Descriptor]]:
    """One sorted group for each open file. Where the kernel doesn't tell, each stands alone."""
    groups: list[list[Descriptor]] = []
    for descriptor in sorted(descriptors, key=cmp_to_key(_compare)):
        if groups and _compare(groups[-1][0], descriptor) == 0:
            groups[-1].append(descriptor)
        else:
            groups.append([descriptor])
    return sorted(sorted(group) for group in groups)


def _compare(a: Descriptor, b: Descriptor) -> int:
    if _NUMBER is not None:
        arguments = (_NUMBER, a.pid, b.pid, _KCMP_FILE, a.fd, b.fd)
        if (result := _libc.syscall(*map(ctypes.c_long, arguments))) in _ORDER:
            return _ORDER[result]
    return -1 if a < b else 1
