"""The guides' links lead somewhere, and their commands are ones that napictl and make take."""

import re
import shlex

import click
import pytest

from napictl.cli.root import root
from tests.support.running import ROOT

GUIDES = sorted(ROOT.glob("docs/*.md"))
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("kernel/**/README.md")]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)

each_page = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda p: str(p.relative_to(ROOT)))


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def typed(page, program):
    """The arguments of each of its commands in the shell examples."""
    for language, block in FENCED.findall(page.read_text()):
        lines = block.replace("\\\n", " ").splitlines()
        if language == "console":
            lines = [line[2:] for line in lines if line.startswith(("# ", "$ "))]
        for line in lines if language in ("sh", "console") else ():
            for arguments in re.findall(rf"(?:^|&& ){program} ([^&|>]*)", line):
                yield shlex.split(arguments, comments=True)


def command_of(arguments):
    command, context = root, click.Context(root)
    while isinstance(command, click.Group) and arguments:
        command, arguments = command.get_command(context, arguments[0]), arguments[1:]
        assert command, "no such command"
    return command, arguments


@each_page
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_guide_and_they_are_few():
    listed = re.findall(r"^\| \d+\. \[.*?\]\((.*?)\)", (ROOT / "README.md").read_text(), re.M)
    assert sorted(ROOT / link for link in listed) == GUIDES
    assert len(GUIDES) <= 12


@each_page
def test_napictl_takes_every_example(page):
    for arguments in typed(page, "napictl"):
        command, rest = command_of(arguments)
        command.make_context("napictl", rest)


@each_page
def test_every_command_in_the_text_has_the_options_that_it_names(page):
    for text in re.findall(r"`napictl ([a-z][^`]*)`", prose(page)):
        command, rest = command_of(text.split())
        known = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in rest if word.startswith("--")} <= known, text


@each_page
def test_make_has_every_target(page):
    rules = "".join(path.read_text() for path in (ROOT / "Makefile", *ROOT.glob("[!.]*/**/*.mk")))
    named = [words[0] for words in typed(page, "make")]
    named += re.findall(r"`make ([a-z-]+)", prose(page))
    assert set(named) <= set(re.findall(r"^([a-z-]+):", rules, re.M))
