"""What a guest needs to test kernel/extras: their selftests, and a guest of its own to nest.

`python3 -m tests.lab.extras` builds it, and prints its folder.
"""

import os
import re
import shutil
from pathlib import Path

from tests.lab.cache import cached, digest, empty_directory
from tests.lab.shell import LAB, run
from tests.lab.source import EXTRAS

_KVM_SELFTESTS = [
    "guest_memfd_test",
    "x86_64/private_mem_conversions_test",
    "x86_64/private_mem_direct_map_test",
    "x86_64/private_mem_kvm_exits_test",
]
_QEMU = Path("/usr/bin/qemu-system-x86_64")
_FIRMWARE = [
    "/usr/share/seabios/bios-256k.bin",
    "/usr/share/qemu/linuxboot_dma.bin",
    "/usr/share/qemu/kvmvapic.bin",
]
_NESTED_INIT = LAB / "nested-init"


def tools() -> Path:
    key = EXTRAS.key()

    def build(product: Path) -> None:
        EXTRAS.update(key)
        _build_selftests(product)
        _pack_nested_guest(product)
        _copy_qemu(empty_directory(product / "qemu"))

    return cached("extras-tools", digest(key, Path(__file__), _NESTED_INIT), build)


def _build_selftests(product: Path) -> None:
    tree, work = EXTRAS.tree, EXTRAS.tree.with_name("selftests")
    make = ["env", "MAKEFLAGS=", "make", "--silent", f"-j{len(os.sched_getaffinity(0))}"]
    run(*make, f"O={work}", "headers", cwd=tree)
    include = f"-I{work}/usr/include"
    programs = [work / name for name in _KVM_SELFTESTS]
    kvm = tree / "tools/testing/selftests/kvm"
    run(*make, f"OUTPUT={work}", f"KHDR_INCLUDES={include}", *programs, cwd=kvm)
    for program in programs:
        run("strip", "-o", product / program.name, program)
    source = tree / "tools/testing/vsock/vsock_rx_map_test.c"
    flags = ["-O2", "-Wall", "-Werror", "-D_GNU_SOURCE", "-static", include]
    run("gcc", *flags, "-o", product / source.stem, source)


def _pack_nested_guest(product: Path) -> None:
    tree = empty_directory(product / "nested")
    (tree / "tmp").mkdir()
    shutil.copy("/bin/busybox", tree)
    shutil.copy(product / "vsock_rx_map_test", tree)
    shutil.copy(_NESTED_INIT, tree / "init")
    archive, names = product / "nested.cpio", "\n".join(os.listdir(tree))
    run("cpio", "--create", "--format=newc", "-O", archive, cwd=tree, stdin=names)
    shutil.rmtree(tree)


def _copy_qemu(folder: Path) -> None:
    """The guest root has none. Debian's will do, as it only has to drive KVM."""
    for file in (_QEMU, *_FIRMWARE, *re.findall(r"=> (/\S+)", run("ldd", _QEMU))):
        shutil.copy(file, folder)


if __name__ == "__main__":
    print(tools())
