"""A guest's two disks: a Debian 12 root, and a copy of the checkout."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path

from tests.lab import apt
from tests.lab.cache import cached, digest
from tests.lab.shell import CHECKOUT, LAB, run

PACKAGES = LAB / "guest-packages.txt"
SETUP = LAB / "setup-root"


def root() -> Path:
    return cached("root", digest(PACKAGES, SETUP), _build_root) / "root.img"


def _build_root(product: Path) -> None:
    tree = product / "tree"
    run(
        # In its own mount namespace, a killed mmdebstrap leaves no mount of /dev in the cache.
        *("unshare", "--mount", "mmdebstrap", "--variant=apt"),
        f"--include={','.join(PACKAGES.read_text().split())}",
        *(f"--aptopt={option}" for option in apt.acquire_options()),
        "--dpkgopt=force-unsafe-io",
        *("bookworm", str(tree), *apt.sources()),
    )
    run("chroot", tree, "/bin/sh", stdin=SETUP.read_text())
    _make_image(tree, product / "root.img", "2G")


@cache
def checkout() -> Path:
    """What git doesn't ignore, byte-compiled: an emulated CPU compiles slowly.

    All guests of a run get the same copy, whatever is edited meanwhile.
    """
    folder = Path(tempfile.mkdtemp(prefix="napictl-lab-"))
    atexit.register(shutil.rmtree, folder)
    image = folder / "checkout.img"
    tree = image.with_suffix(".tree")
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in run("git", "-c", f"safe.directory={CHECKOUT}", *listing, cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(CHECKOUT / name, tree / name, follow_symlinks=False)
    # Debian's Python is the guest's version. A syntax error is left for the tests to report.
    compile_all = "import compileall; compileall.compile_dir('.', ddir='/src', quiet=2)"
    run("/usr/bin/python3", "-I", "-c", compile_all, cwd=tree)
    _make_image(tree, image, "256M")
    return image


def _make_image(tree: Path, image: Path, size: str) -> None:
    run("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", tree, image, size)
    shutil.rmtree(tree)
