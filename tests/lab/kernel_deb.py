"""Makes the kernel `packaged`: what a guest has in /boot once it has installed our package."""

import shlex
import sys

from tests.lab.boot import boot
from tests.lab.built_kernel import ENVIRONMENT
from tests.lab.cache import empty_directory, lock
from tests.lab.kernels import KERNELS, PACKAGED
from tests.lab.plan import Guest
from tests.lab.shell import run
from tests.lab.source import KERNEL, SERIES

# The lab's modules are a read-only share, where the package wants a folder.
_INSTALL = """
outside sh -c 'cp "$0" "$LAB_EXCHANGE/image.deb"' {deb}
rm /usr/lib/modules
apt-get install --yes /exchange/image.deb
dpkg --verify $(dpkg-deb --field /exchange/image.deb Package)
cp /boot/vmlinuz-*-napi /exchange/vmlinuz
outside sh -c 'cp "$LAB_EXCHANGE/vmlinuz" "$0"' {folder}
"""


def main() -> int:
    config = KERNELS["series"]() / "config"
    with lock():
        # Beside the lab's own trees, ccache has most of its objects.
        environment = [*ENVIRONMENT, "CC=ccache gcc", f"TMPDIR={SERIES.tree.parents[1]}"]
        run("env", *environment, KERNEL / "build-deb", config, empty_directory(PACKAGED))
    [deb] = PACKAGED.glob("linux-image-*.deb")
    script = _INSTALL.format(deb=shlex.quote(str(deb)), folder=shlex.quote(str(PACKAGED)))
    verdict = boot(Guest("6.12"), {"command": ["sh", "-ec", script]})
    print(*verdict.failures, sep="\n")
    return bool(verdict.failures)


if __name__ == "__main__":
    sys.exit(main())
