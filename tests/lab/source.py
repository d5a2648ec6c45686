"""Debian's Linux 6.12 source with the series applied, and the lab's own patch."""

import shutil
from pathlib import Path

from tests.lab.cache import CACHE, digest, empty_directory
from tests.lab.shell import CHECKOUT, LAB, LabError, run

TARBALL = Path("/usr/src/linux-source-6.12.tar.xz")
SERIES = CHECKOUT / "kernel"
LAB_PATCH = LAB / "netdevsim.patch"
# A fixed path, so that make and ccache recognise their earlier work.
TREE = CACHE / "linux/src"
STAMP = TREE.with_suffix(".key")


def key() -> str:
    if not (SERIES / "series").exists():
        raise LabError(f"{SERIES / 'series'} is missing")
    version = run("dpkg-query", "--show", "linux-source-6.12")
    patches = [*sorted(SERIES.glob("*.patch")), LAB_PATCH]
    return digest(version, SERIES / "series", SERIES / "apply", *patches)


def is_current(wanted: str) -> bool:
    return STAMP.exists() and STAMP.read_text() == wanted


def update(wanted: str) -> None:
    """Make TREE the source whose key is `wanted`. The caller holds the lock.

    The series goes onto a fresh tree, so nothing of an earlier one can linger. Only the files
    that then differ are copied over, so make rebuilds no more than it must.
    """
    if is_current(wanted):
        return
    fresh = empty_directory(TREE.with_name("fresh"))
    run("tar", "--extract", "--strip-components=1", "--file", TARBALL, cwd=fresh)
    run(SERIES / "apply", fresh)
    run("patch", "-p1", "--batch", "--no-backup-if-mismatch", "--input", LAB_PATCH, cwd=fresh)
    if key() != wanted:
        raise LabError("the series changed during the run: start again")
    STAMP.unlink(missing_ok=True)
    if TREE.exists():
        run("rsync", "--recursive", "--links", "--perms", "--checksum", "--delete",
            f"{fresh}/", TREE)  # fmt: skip
        shutil.rmtree(fresh)
    else:
        fresh.rename(TREE)
    STAMP.write_text(wanted)
