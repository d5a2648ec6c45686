"""QEMU from trixie-backports, unpacked with its libraries and never installed.

Older ones have races between virtual CPUs that crash or hang a guest: see docs/dev/lab.md.
"""

from functools import cache
from pathlib import Path

from tests.lab.apt import PrivateApt
from tests.lab.cache import cached, digest
from tests.lab.shell import run


@cache
def command() -> list[str]:
    apt = PrivateApt("trixie-backports")
    packages = apt.resolve_all("qemu-system-x86")

    def unpack(product: Path) -> None:
        apt.download(packages, product)
        for deb in product.glob("*.deb"):
            run("dpkg-deb", "--extract", deb, product)
            deb.unlink()

    usr = cached("qemu", digest(*packages), unpack) / "usr"
    libraries = usr / "lib/x86_64-linux-gnu"
    return [
        *("env", f"QEMU_MODULE_DIR={libraries}/qemu"),
        *(f"{libraries}/ld-linux-x86-64.so.2", "--library-path", str(libraries)),
        f"{usr}/bin/qemu-system-x86_64",
        *(word for name in ("qemu", "seabios") for word in ("-L", f"{usr}/share/{name}")),
    ]
