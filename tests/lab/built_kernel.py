"""Kernels that the lab compiles."""

import os
import re
import shutil
from pathlib import Path

from tests.lab.cache import CACHE, cached, digest
from tests.lab.shell import LAB, LabError, run
from tests.lab.source import Source

ENVIRONMENT = [
    f"CCACHE_DIR={CACHE / 'ccache'}",
    # With relative paths, the trees share the objects that no patch has touched.
    f"CCACHE_BASEDIR={CACHE}",
    "CCACHE_DEPEND=1",  # or a miss is preprocessed twice, which adds a quarter
    "KBUILD_BUILD_TIMESTAMP=@0",
    "KBUILD_BUILD_USER=lab",
    "KBUILD_BUILD_HOST=lab",
    # The variables of a make that called the lab are not meant for the kernel.
    "MAKEFLAGS=",
]


def build(name: str, source: Source, *fragments: str) -> Path:
    request = "".join((LAB / fragment).read_text() for fragment in fragments)
    source_key = source.key()

    def compile_into(product: Path) -> None:
        source.update(source_key)
        objects = source.tree.with_name(Path(fragments[-1]).stem)
        _configure(objects, request)
        _make(objects, f"-j{len(os.sched_getaffinity(0))}", "bzImage")
        shutil.copy(objects / "arch/x86/boot/bzImage", product / "vmlinuz")
        shutil.copy(objects / ".config", product / "config")

    compiler = run("gcc", "--version")
    return cached(name, digest(source_key, request, compiler, Path(__file__)), compile_into)


def dropped_options(request: str, config: str) -> list[str]:
    """Return the requested lines that Kconfig did not honour."""
    setting = re.compile(r"^(CONFIG_\w+)=(.*)$", re.MULTILINE)
    actual = dict(setting.findall(config))
    unset = re.findall(r"^# (CONFIG_\w+) is not set$", request, re.MULTILINE)
    wanted = dict(setting.findall(request)) | dict.fromkeys(unset, "n")
    return [f"{name}={value}" for name, value in wanted.items() if actual.get(name, "n") != value]


def _configure(objects: Path, request: str) -> None:
    _make(objects, "tinyconfig")
    config = objects / ".config"
    config.write_text(config.read_text() + request)
    _make(objects, "olddefconfig")
    if dropped := dropped_options(request, config.read_text()):
        raise LabError(f"Kconfig dropped {', '.join(dropped)}")


def _make(objects: Path, *arguments: str) -> None:
    make = ["make", "--silent", f"O={objects}", "CC=ccache gcc"]
    run("env", *ENVIRONMENT, *make, *arguments, cwd=objects.with_name("src"))
