"""Where this kernel keeps the fields of `struct napi_struct` that measuring polls reads."""

import re
import struct
from functools import cache
from pathlib import Path
from typing import NamedTuple

from napictl.core.errors import Failure

_BTF, _SYMBOLS = Path("/sys/kernel/btf/vmlinux"), Path("/proc/kallsyms")
_STRUCT = 4  # the kind of type, as in the kernel's Documentation/bpf/btf.rst
_MEMBER = struct.Struct("III")  # its name, its type, and its offset in bits


class Offsets(NamedTuple):
    """Each field's offset in bytes, under the kernel's name for it."""

    state: int
    defer_hard_irqs_count: int
    napi_id: int
    timer: int


# `make kernel-deb` builds without BTF. No option moves these fields, and a guest's test holds them.
_IN_THE_SERIES = Offsets(state=16, defer_hard_irqs_count=28, napi_id=292, timer=296)
_ONLY_IN_THE_SERIES = b" napi_busy_loop_suspended\n"


def offsets() -> Offsets:
    """Return the offsets in the running kernel. Raises Failure if it doesn't tell them."""
    if (members := _members()) is None:
        raise Failure(
            f"the kernel doesn't describe its types in {_BTF}",
            "use a kernel with CONFIG_DEBUG_INFO_BTF, as distributions' are, or napictl's series",
        )
    if missing := [name for name in Offsets._fields if name not in members]:
        raise Failure(f"this kernel's napi_struct has no {missing[0]}", "use a newer napictl")
    return Offsets(*(members[name] for name in Offsets._fields))


@cache
def _members() -> dict[str, int] | None:
    if _BTF.exists():
        return members_of(_BTF.read_bytes(), "napi_struct")
    is_series = _SYMBOLS.exists() and _ONLY_IN_THE_SERIES in _SYMBOLS.read_bytes()
    return _IN_THE_SERIES._asdict() if is_series else None


def members_of(btf: bytes, name: str) -> dict[str, int]:
    """Return the offset of each member of a struct; none if the BTF lacks it.

    It searches for the struct's record, as walking a kernel's 150,000 types takes too long.
    """
    header, types_at, types_size, strings_at = struct.unpack_from("4x4I", btf)
    types, strings = header + types_at, header + strings_at
    if (before_name := btf.find(b"\0%s\0" % name.encode(), strings)) < 0:
        return {}
    reference = re.compile(re.escape(struct.pack("I", before_name + 1 - strings)))
    for found in reference.finditer(btf, types, types + types_size):
        info, body = struct.unpack_from("I", btf, found.end())[0], found.end() + 8
        if found.start() % 4 == 0 and info >> 24 & 0x1F == _STRUCT:
            members = _MEMBER.iter_unpack(btf[body : body + _MEMBER.size * (info & 0xFFFF)])
            return {
                btf[strings + at : btf.index(0, strings + at)].decode(): (bits & 0xFFFFFF) // 8
                for at, _, bits in members
            }
    return {}
