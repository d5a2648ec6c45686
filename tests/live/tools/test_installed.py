"""The package as users get it: outside the checkout, and built with no compiler."""

import os
import subprocess
import sys

import pytest

from tests.support.rawnetlink import SUSPEND20, timings
from tests.support.running import ROOT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, prerequisites, tmp_path_factory):
    """Set up before the test's namespace, from which no package index can be reached."""
    folder = tmp_path_factory.mktemp(request.param)
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {"CC": "false"}
    source = folder / "source"  # the files as they are now, committed or not
    listed = subprocess.check_output(["git", "ls-files", "-coz", "--exclude-standard"], cwd=ROOT)
    for name in os.fsdecode(listed).split("\0"):
        if (ROOT / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_bytes((ROOT / name).read_bytes())
    run(sys.executable, "-m", "venv", folder / "venv")
    pip = [folder / "venv/bin/pip", "--quiet"]
    if request.param == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, source, env=environment)
        [package] = folder.glob("napictl-*-py3-none-any.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "test"]):
            run(*git, *step)
        package = f"git+file://{source}"
    run(*pip, "install", package, env=environment)
    return lambda *arguments: run(folder / "venv/bin/napictl", *arguments, cwd="/", env=environment)


def test_it_changes_the_kernels_values(installed, v0):
    installed("set", v0, "--preset", "suspend20")
    assert timings(v0) == [SUSPEND20] * 4


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_it_has_the_completion_scripts(installed, shell):
    installed("completion", shell)
