"""The programs of tests/lab/extras.py, as a guest gets and runs them."""

import functools
import shutil
import subprocess
from pathlib import Path

from tests.lab.events import EXCHANGE
from tests.lab.guest import outside

_TOOLS = Path("/run/extras")


@functools.cache
def tool(name):
    outside.run("sh", "-ec", f'cp -r "$(python3 -m tests.lab.extras)/{name}" "$LAB_EXCHANGE"')
    _TOOLS.mkdir(exist_ok=True)
    return Path(shutil.move(EXCHANGE / name, _TOOLS))


def run(name, *arguments):
    command = [tool(name), *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout)
    return done
