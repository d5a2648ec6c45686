"""Asking `doctor`, and doing as it says."""

import shlex
import subprocess

from tests.support.running import napictl


def findings(*arguments):
    """By id. Checks that the exit code agrees with the severities."""
    result = napictl("doctor", "--json", *arguments, expect=None)
    assert result.code in (0, 3), result
    listed = result.json["findings"]
    assert result.code == (3 if any(f["severity"] != "info" for f in listed) else 0)
    return {finding["id"]: finding for finding in reversed(listed)}


def faults(*arguments):
    """The errors and warnings, but for the one that any preset raises under a light load."""
    found = findings(*arguments).items()
    return {key: f for key, f in found if f["severity"] != "info" and key != "empty-polls"}


def run_fix(finding):
    for command in finding["fix"].split(" && "):
        if command.startswith("napictl "):
            napictl(*shlex.split(command)[1:])
        else:
            subprocess.run(command, shell=True, check=True, stdout=subprocess.DEVNULL)


def raised_and_mended(finding_id, *arguments):
    """Returns the finding, once its fix has cleared it."""
    finding = findings(*arguments)[finding_id]
    run_fix(finding)
    assert finding_id not in findings(*arguments)
    return finding
