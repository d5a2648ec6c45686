"""Debian's Linux sources, with our patches applied."""

import shutil
from pathlib import Path
from typing import NamedTuple

from tests.lab.apt import PrivateApt
from tests.lab.cache import CACHE, cached, digest, empty_directory
from tests.lab.shell import CHECKOUT, LAB, LabError, run

KERNEL = CHECKOUT / "kernel"
MAINLINE_SUITE = "trixie-backports"


class Source(NamedTuple):
    name: str
    series: tuple[str, ...] = ()  # as kernel/apply names them
    lab_patches: tuple[Path, ...] = ()
    mainline: bool = False  # or 6.12

    @property
    def tree(self) -> Path:
        """A fixed path, so that make and ccache recognise their earlier work."""
        return CACHE / "linux" / self.name / "src"

    def tarball(self) -> Path:
        """Fetching it takes the lock."""
        return _mainline_tarball() if self.mainline else Path("/usr/src/linux-source-6.12.tar.xz")

    def key(self) -> str:
        listed = run(KERNEL / "list", *self.series).splitlines() if self.series else []
        tarball = self.tarball()
        version = f"{tarball} {tarball.stat().st_size}"
        return digest(version, *map(Path, listed), *self.lab_patches)

    def update(self, wanted: str) -> None:
        """Make `tree` the source whose key is `wanted`. The caller holds the lock.

        The patches go onto a fresh tree, so nothing of earlier ones can linger. Only the files
        that then differ are copied over, so make rebuilds no more than it must.
        """
        stamp = self.tree.with_suffix(".key")
        if stamp.exists() and stamp.read_text() == wanted:
            return
        fresh = empty_directory(self.tree.with_name("fresh"))
        run("tar", "--extract", "--strip-components=1", "--file", self.tarball(), cwd=fresh)
        if self.series:
            run(KERNEL / "apply", fresh, *self.series)
        for patch in self.lab_patches:
            run("patch", "-p1", "--batch", "--no-backup-if-mismatch", "--input", patch, cwd=fresh)
        if self.key() != wanted:
            raise LabError("the series changed during the run: start again")
        stamp.unlink(missing_ok=True)
        if self.tree.exists():
            run("rsync", "--recursive", "--links", "--perms", "--checksum", "--delete",
                f"{fresh}/", self.tree)  # fmt: skip
            shutil.rmtree(fresh)
        else:
            fresh.rename(self.tree)
        stamp.write_text(wanted)


def _mainline_tarball() -> Path:
    apt = PrivateApt(MAINLINE_SUITE)
    packages = apt.resolve("linux-source", follow=r"linux-source-\d")

    def fetch(product: Path) -> None:
        work = empty_directory(product / "work")
        apt.download(packages, work)
        for deb in work.glob("*.deb"):
            run("dpkg-deb", "--extract", deb, work)
        next(work.glob("usr/src/linux-source-*.tar.xz")).rename(product / "linux.tar.xz")
        shutil.rmtree(work)

    return cached("mainline-source", digest(*packages), fetch) / "linux.tar.xz"


SERIES = Source("series", ("main",), (LAB / "netdevsim.patch",))
EXTRAS = Source("extras", ("main", "vsock-zerocopy", "guest-memfd"), SERIES.lab_patches)
