"""QEMU from bookworm-backports, unpacked and never installed. Debian 12's supplies its libraries.

Debian 12's own 7.2 may go on running its translation of code that another CPU has patched, as
Linux does at every boot. On a busy host, that now and then crashes or hangs a guest.
"""

from functools import cache
from pathlib import Path

from tests.lab.apt import PrivateApt
from tests.lab.cache import cached, digest
from tests.lab.shell import run


@cache
def command() -> list[str]:
    apt = PrivateApt("bookworm-backports")
    packages = apt.resolve("qemu-system-x86", follow="qemu-system-|seabios")

    def unpack(product: Path) -> None:
        apt.download(packages, product)
        for deb in product.glob("*.deb"):
            run("dpkg-deb", "--extract", deb, product)
            deb.unlink()

    usr = cached("qemu", digest(*packages), unpack) / "usr"
    firmware = (word for name in ("qemu", "seabios") for word in ("-L", f"{usr}/share/{name}"))
    return [f"{usr}/bin/qemu-system-x86_64", *firmware]
