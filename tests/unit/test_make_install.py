import os
import re
import subprocess
import sys

import pytest

from napictl import __version__
from tests.support.running import ROOT, napictl


def make(*arguments):
    command = ["make", "--silent", f"PYTHON={sys.executable}", *arguments]
    environment = {name: value for name, value in os.environ.items() if name != "MAKEFLAGS"}
    options = {"cwd": ROOT, "env": environment, "umask": 0o077}
    return subprocess.run(command, capture_output=True, text=True, **options)


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a stage")
    assert make("install", f"DESTDIR={folder}", "PREFIX=/usr").returncode == 0
    return folder


def test_a_staged_install_has_everything_and_activates_nothing(staged):
    modules = {f"usr/lib/napictl/{p.relative_to(ROOT)}" for p in ROOT.glob("napictl/**/*.py")}
    assert files_in(staged) >= modules | {
        "usr/bin/napictl",
        "usr/lib/systemd/system/napictl.service",
        "usr/lib/systemd/system/napictl@.service",
        "usr/lib/systemd/system-generators/napictl-irqbalance",
        "usr/libexec/napictl/irqbalance-policy",
        "usr/share/bash-completion/completions/napictl",
        "usr/share/doc/napictl/README.md",
        "usr/share/doc/napictl/docs/undo.md",
        "usr/share/man/man5/napictl.conf.5",
        "usr/share/man/man8/napictl.8",
        "usr/share/napictl/reach-apps.conf",
    }
    assert not [name for name in files_in(staged) if re.search(r"napictl(\.service)?\.d/", name)]
    assert {path.stat().st_mode & 0o777 for path in staged.rglob("*")} == {0o644, 0o755}


def test_the_units_name_installed_programs_and_never_the_stage(staged):
    units = "".join(p.read_text() for p in staged.glob("usr/lib/systemd/**/*") if p.is_file())
    assert not re.search("@[a-z]+@", units + (staged / "usr/bin/napictl").read_text())
    assert str(staged) not in units
    programs = set(re.findall(r"=/(usr/[\w/-]*napictl[\w/-]*)", units)) - {"usr/share/napictl"}
    assert len(programs) == 2
    assert all(os.access(staged / program, os.X_OK) for program in programs)


def test_the_examples_are_valid(staged):
    examples = list(staged.glob("usr/share/doc/napictl/examples/*.toml"))
    assert examples
    assert napictl("check", *examples).err == ""


def test_the_command_runs_its_own_copy_and_uninstall_takes_only_ours(tmp_path):
    foreign = tmp_path / "lib/systemd/system/irqbalance.service.d/other.conf"
    stale = tmp_path / "lib/napictl/napictl/of_an_older_version.py"
    obsolete = foreign.with_name("10-napictl.conf")
    for path in (foreign, stale, obsolete):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert make("install", f"PREFIX={tmp_path}").returncode == 0
    assert not stale.exists() and not obsolete.exists()
    with open(tmp_path / "lib/napictl/napictl/__init__.py", "a") as module:
        module.write('__version__ += "+installed"\n')
    version = subprocess.check_output([tmp_path / "bin/napictl", "--version"], text=True)
    assert version == f"napictl {__version__}+installed\n"
    script = subprocess.check_output([tmp_path / "bin/napictl", "completion", "zsh"])
    assert script == (tmp_path / "share/zsh/site-functions/_napictl").read_bytes()
    assert make("uninstall", f"PREFIX={tmp_path}").returncode == 0
    assert files_in(tmp_path) == {str(foreign.relative_to(tmp_path))}
    assert not list(tmp_path.rglob("napictl"))


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("PREFIX=relative", "absolute path"),
        ("PREFIX=/two words", "absolute path"),
        ("PYTHON=no-such-python", "set PYTHON"),
    ],
)
def test_bad_variables_install_nothing(tmp_path, argument, cause):
    done = make("install", f"DESTDIR={tmp_path}/", argument)
    assert (done.returncode, cause in done.stderr, files_in(tmp_path)) == (2, True, set())


def test_missing_packages_are_named(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    done = make("install", f"PREFIX={tmp_path}/usr", f"PYTHON={tmp_path}/bare/bin/python")
    assert "apt install python3-click" in done.stderr
    assert not (tmp_path / "usr").exists()
