"""kernel/apply, on the files that the patches touch in Debian's source."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

KERNEL = Path(__file__).parents[2] / "kernel"
TARBALL = Path("/usr/src/linux-source-6.12.tar.xz")
EXTRAS = ["vsock-zerocopy", "guest-memfd"]


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    if not TARBALL.exists():
        pytest.skip("needs linux-source-6.12")
    listed = subprocess.check_output([KERNEL / "list", "main", *EXTRAS], text=True).splitlines()
    text = "".join(Path(patch).read_text() for patch in listed)
    added = re.findall(r"^--- /dev/null\n\+\+\+ b/(.*)", text, re.M)
    names = {*re.findall(r"^--- a/(.*)", text, re.M)}.difference(added)
    folder = tmp_path_factory.mktemp("linux")
    members = (f"linux-source-6.12/{name}" for name in names)
    subprocess.run(
        ["tar", "-xf", TARBALL, "--strip-components=1", *members], cwd=folder, check=True
    )
    return folder


@pytest.fixture
def tree(pristine, tmp_path):
    return shutil.copytree(pristine, tmp_path / "linux")


def apply(tree, *series):
    return subprocess.run([KERNEL / "apply", tree, *series], capture_output=True, text=True)


def contents(tree):
    return {path: path.read_bytes() for path in tree.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "series", [[], EXTRAS[:1], EXTRAS[1:], ["main", *EXTRAS], [*EXTRAS, "main"]], ids=" ".join
)
def test_each_series_applies_alone_and_with_the_others_but_only_on_request(tree, series):
    assert apply(tree, *series).stderr == ""
    signs = {
        "main": "tools/testing/selftests/net/irq_suspend.py",
        "vsock-zerocopy": "net/vmw_vsock/vsock_rx_map.c",
        "guest-memfd": "arch/x86/mm/direct_map.c",
    }
    assert {name for name, file in signs.items() if (tree / file).exists()} == set(
        series or ["main"]
    )


@pytest.mark.parametrize(
    ("series", "told"), [("mainline", "does not apply"), ("x", "no series 'x'")]
)
def test_a_series_that_fails_leaves_the_tree_as_it_was(tree, series, told):
    before, done = contents(tree), apply(tree, "guest-memfd", series)
    assert done.returncode and told in done.stderr
    assert contents(tree) == before
