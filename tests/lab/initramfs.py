"""The initramfs: busybox, the `init` script, and the modules that reach the disks."""

import lzma
import shutil
from pathlib import Path

from tests.lab.shell import LAB, run

BOOT_MODULES = ["virtio_pci", "virtio_blk", "ext4", "9pnet_virtio", "9p"]


def build(kernel: Path, archive: Path) -> None:
    tree = archive.with_suffix(".tree")
    (tree / "modules").mkdir(parents=True)
    shutil.copy("/bin/busybox", tree)
    shutil.copy(LAB / "init", tree)
    for position, module in enumerate(_modules_in_load_order(kernel)):
        data = module.read_bytes()
        plain = lzma.decompress(data) if module.suffix == ".xz" else data
        (tree / f"modules/{position:02}-{module.name.split('.')[0]}.ko").write_bytes(plain)
    names = "".join(f"{path.relative_to(tree)}\n" for path in sorted(tree.rglob("*")))
    run("cpio", "--create", "--format=newc", "-O", archive, cwd=tree, stdin=names)
    shutil.rmtree(tree)


def _modules_in_load_order(kernel: Path) -> list[Path]:
    found: list[Path] = []
    for release in kernel.glob("lib/modules/*"):
        modprobe = ["modprobe", "--config=/dev/null", "--show-depends", "--all"]
        steps = run(*modprobe, f"--dirname={kernel}", "-S", release.name, *BOOT_MODULES)
        lines = [line for line in steps.splitlines() if line.startswith("insmod ")]
        found += [Path(line.removeprefix("insmod ").strip()) for line in lines]
    return list(dict.fromkeys(found))
