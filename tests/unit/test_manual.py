import re

import click
import pytest

from napictl.cli.root import SUMMARIES, root
from napictl.profile.load import APP_KEYS, DEVICE_KEYS, MATCH_KEYS, QUEUE_KEYS, load_profile
from tests.support.manual import mandoc, page_text, section, words
from tests.support.running import ROOT


def commands():
    for verb in SUMMARIES:
        command = root.get_command(click.Context(root), verb)
        inner = getattr(command, "commands", {"": command})
        yield from ((f"{verb} {name}".strip(), leaf) for name, leaf in inner.items())


@pytest.mark.parametrize("page", ["napictl.8", "napictl.conf.5"])
def test_the_pages_are_clean(page):
    done = mandoc("-T", "lint", "-W", "warning", page)
    assert (done.returncode, done.stdout) == (0, "")


def test_every_command_and_option_is_documented():
    text = page_text("napictl.8")
    common = words(section(text, "COMMON OPTIONS"))
    for name, command in commands():
        flags = {flag for p in command.params if isinstance(p, click.Option) for flag in p.opts}
        assert flags - common - words(section(text, name)) == set(), name


def test_every_exit_code_is_documented():
    assert re.findall(r"^ +(\d) ", section(page_text("napictl.8"), "EXIT STATUS"), re.M) == list(
        "01234"
    )


@pytest.mark.parametrize(
    ("heading", "keys"),
    [
        ("[[device]]", DEVICE_KEYS + MATCH_KEYS),
        ("[[device.queue]]", QUEUE_KEYS),
        ("[[app]]", APP_KEYS),
    ],
)
def test_every_profile_key_is_documented(heading, keys):
    source = (ROOT / "man/napictl.conf.5").read_text().partition(f".Ss {heading}\n")[2]
    items = re.findall(r"^\.It Ic (.*)", source.partition(".Ss ")[0], re.M)
    assert {key for item in items for key in item.split(" , ")} == set(keys)


def test_every_profile_in_the_docs_is_valid(tmp_path):
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    profiles = [
        p for page in pages for p in re.findall(r"```toml\n(.*?)```", page.read_text(), re.S)
    ]
    profiles += re.findall(
        r"indent\n(\[\[.*?)\.Ed", (ROOT / "man/napictl.conf.5").read_text(), re.S
    )
    assert profiles
    for text in profiles:
        (path := tmp_path / "example.toml").write_text(text)
        assert load_profile([str(path)]).warnings == ()
