import re
import shutil
import subprocess

import pytest

from tests.support.running import ROOT


def mandoc(*arguments):
    if not shutil.which("mandoc"):
        pytest.skip("needs mandoc")
    return subprocess.run(["mandoc", *arguments], capture_output=True, text=True, cwd=ROOT / "man")


def page_text(page):
    return re.sub(".\b", "", mandoc("-T", "ascii", "-O", "width=1000", page).stdout)


def section(text, heading):
    """The text under a heading or a subheading, up to the next of its rank or above."""
    indent = "" if heading.isupper() else "   "
    ending = r"^\S" if heading.isupper() else r"^ {0,3}\S"
    found = re.search(rf"^{indent}{re.escape(heading)}(?: .*)?\n((?s:.*?))(?={ending})", text, re.M)
    assert found, f"no heading {heading}"
    return found[1]


def words(text):
    return set(re.findall(r"[\w-]+", text))
