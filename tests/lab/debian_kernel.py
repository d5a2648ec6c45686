"""Debian's binary kernels, unpacked and never installed."""

import shutil
import struct
from functools import cache
from pathlib import Path

from tests.lab.apt import PrivateApt
from tests.lab.cache import cached, digest, empty_directory
from tests.lab.shell import run

# Newer kernels come in several packages, all named after the version.
PARTS = r"linux-(image|binary|modules|base)-\d"
# No guest has such hardware, and these are most of depmod's work.
UNUSED = ["sound", "net/wireless", "drivers/gpu", "drivers/media", "drivers/net/wireless"]


@cache  # asking apt takes seconds
def fetch(name: str, meta_package: str, suite: str | None = None) -> Path:
    apt = PrivateApt(suite)
    packages = apt.resolve(meta_package, follow=PARTS)

    def build(product: Path) -> None:
        work = empty_directory(product / "work")
        apt.download(packages, work)
        for deb in work.glob("*.deb"):
            run("dpkg-deb", "--extract", deb, work)
        _arrange(work, product)
        shutil.rmtree(work)

    return cached(name, digest(*packages, Path(__file__)), build)


def _arrange(unpacked: Path, product: Path) -> None:
    image = next(path for path in unpacked.rglob("vmlinuz*") if path.is_file())
    _decompress(image, product / "vmlinuz")
    modules = next(unpacked.glob("**/lib/modules/*/kernel")).parent
    for directory in UNUSED:
        shutil.rmtree(modules / "kernel" / directory, ignore_errors=True)
    (product / "lib/modules").mkdir(parents=True)
    modules.rename(product / "lib/modules" / modules.name)
    run("depmod", "--basedir", product, modules.name)


def _decompress(image: Path, target: Path) -> None:
    """Extract the ELF kernel, which QEMU boots by PVH: unpacking it in the guest takes seconds.

    The offsets are those of Documentation/arch/x86/boot.rst. The payload ends with its size.
    """
    data = image.read_bytes()
    offset, length = struct.unpack_from("<II", data, 0x248)
    start = (data[0x1F1] + 1) * 512 + offset
    payload = data[start : start + length - 4]
    tool, suffix = ("xz", ".xz") if payload.startswith(b"\xfd7zXZ") else ("zstd", ".zst")
    target.with_suffix(suffix).write_bytes(payload)
    run(tool, "--decompress", target.with_suffix(suffix))
    target.with_suffix(suffix).unlink(missing_ok=True)
