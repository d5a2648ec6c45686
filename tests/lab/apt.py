"""Packages from the Debian mirror that the machine is configured with."""

import re
import time
from pathlib import Path

from tests.lab.cache import CACHE, digest, lock
from tests.lab.shell import LAB, LabError, run, say

LISTS_MAX_AGE = 24 * 3600


def install_host_packages() -> None:
    wanted = (LAB / "host-packages.txt").read_text().split()
    known = run("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n")
    installed = {line.split()[0] for line in known.splitlines() if line.endswith(" installed")}
    missing = [package for package in wanted if package not in installed]
    if missing or not _configured("Origin: Debian"):
        say(f"installing {' '.join(missing) or 'package lists'}")
        run("apt-get", "update")
        apt_get = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        run(*apt_get, "install", "--yes", "--no-install-recommends", *missing)


def _configured(*filters: str) -> list[list[str]]:
    query = ["indextargets", "--format", "$(REPO_URI) $(RELEASE)", "Created-By: Packages"]
    return [line.split() for line in sorted(set(run("apt-get", *query, *filters).splitlines()))]


def sources(suite: str | None = None) -> list[str]:
    """Return the machine's own Debian sources, or another suite from the same mirror."""
    archive = _configured("Origin: Debian", "Label: Debian")
    if not archive:
        raise LabError("apt knows no Debian mirror: run `python3 -m tests.lab install`")
    if suite:
        # Backports depend on their release.
        suites = dict.fromkeys((suite, suite.removesuffix("-backports")))
        return [f"deb {archive[0][0]} {name} main" for name in suites]
    security = _configured("Origin: Debian", "Label: Debian-Security")
    return [f"deb {uri} {release} main" for uri, release in archive + security]


def acquire_options() -> list[str]:
    """Return the machine's download settings, for an apt that doesn't read its files."""
    lines = run("apt-config", "dump", "Acquire").splitlines()
    return [line for line in lines if re.match(r"Acquire::(https?::|Check-|Retries)", line)]


class PrivateApt:
    """Package lists of the lab's own, so that the machine's never learn of another suite."""

    def __init__(self, suite: str | None) -> None:
        state = CACHE / "apt" / (suite or "machine")
        settings = {
            "Dir::Etc::SourceList": state / "sources.list",
            "Dir::Etc::SourceParts": "-",
            "Dir::Etc::Preferences": "-",
            "Dir::Etc::PreferencesParts": "-",
            "Dir::State::Lists": state / "lists",
            "Dir::State::Status": "/dev/null",
            "Dir::Cache": state,
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Acquire::Languages": "none",
            "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled": "false",
            "Acquire::Retries": "3",
            "APT::Default-Release": suite or "",
        }
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        listed = "\n".join(sources(suite)) + "\n"
        stamp = state / f"updated-{digest(listed)}"
        if not stamp.exists() or time.time() - stamp.stat().st_mtime > LISTS_MAX_AGE:
            with lock():
                (state / "lists/partial").mkdir(parents=True, exist_ok=True)
                (state / "sources.list").write_text(listed)
                run("apt-get", *self._options, "--error-on=any", "update")
                stamp.touch()

    def resolve(self, package: str, follow: str) -> list[str]:
        """Return `name=version` for a package and its dependencies that match `follow`."""
        record = run("apt-cache", *self._options, "--no-all-versions", "show", package)
        fields = dict(re.findall(r"^(\w+): (.*)$", record, re.MULTILINE))
        found = {f"{package}={fields['Version']}"}
        for dependency in fields.get("Depends", "").split(", "):
            if re.match(follow, dependency):
                found.update(self.resolve(dependency.split()[0], follow))
        return sorted(found)

    def resolve_all(self, package: str) -> list[str]:
        """Return `name=version` for a package and all that it needs."""
        simulate = ["--simulate", "--no-install-recommends", "install", package]
        steps = run("apt-get", *self._options, *simulate)
        return sorted(map("=".join, re.findall(r"^Inst (\S+) \((\S+)", steps, re.MULTILINE)))

    def download(self, packages: list[str], into: Path) -> None:
        run("apt-get", *self._options, "download", *packages, cwd=into)
