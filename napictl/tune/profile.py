"""The profile that `tune --output` writes."""

import os
from collections.abc import Sequence
from pathlib import Path

from napictl.core.errors import BadInput
from napictl.core.keys import AppKey, UnitKey
from napictl.core.polling import EPOLL_SETTINGS, NAPI_SETTINGS
from napictl.core.presets import parse_preset
from napictl.core.settings import Setting
from napictl.discover.survey import Survey
from napictl.engine.export import app_match, matches_for, unnamable
from napictl.profile.store import present_text
from napictl.profile.write import Keys, toml_table
from napictl.render.profile import left_out
from napictl.tune.candidates import Setup
from napictl.tune.results import Candidate

_SIGNATURE = "# Chosen by napictl tune"


def require_writable(path: Path) -> None:
    """Raise BadInput if the path is unwritable, or holds a file that `tune` didn't write."""
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise BadInput(f"--output: cannot create a file in {folder}", "name a writable folder")
    if (text := present_text(str(path))) and not text.startswith(_SIGNATURE):
        raise BadInput(
            f"--output: {path} exists, and is not a profile that tune wrote",
            "name another file, or remove that one",
        )


def choice_text(survey: Survey, setup: Setup, choice: Candidate, goal: str) -> str:
    """Return the text of a profile that puts the chosen candidate in force."""
    keys, sections = _preset_keys(choice, NAPI_SETTINGS), []
    for match, device in matches_for(survey, setup.devices):
        if not match:
            sections.append(left_out([unnamable(device)]))
            continue
        sections.append(toml_table("device", {"match": match, **({} if setup.queues else keys)}))
        if setup.queues:
            sections.append(toml_table("device.queue", {"ids": setup.queues.text, **keys}))
    if setup.app:
        sections.append(
            _app_section(setup.app, {**_preset_keys(choice, EPOLL_SETTINGS), **setup.intent})
        )
    return "\n".join([f"{_SIGNATURE} --goal {goal}.\n", *sections])


def _preset_keys(choice: Candidate, settings: Sequence[Setting]) -> Keys:
    """Return a section's keys: the preset's name, and the values that --scale changed."""
    usual = parse_preset(choice.preset).values
    scaled = {name: value for name, value in choice.only(settings).items() if value != usual[name]}
    return {"preset": choice.preset, **scaled}


def _app_section(key: AppKey, keys: Keys) -> str:
    """Return the [[app]] section. For a PID, which no profile can name, it is commented out."""
    if isinstance(key, UnitKey):
        return toml_table("app", {**app_match(key), **keys})
    example = toml_table("app", {"unit": "NAME.service", **keys}).splitlines(keepends=True)
    advice = "A profile cannot name a PID. Give the program's unit, and remove these marks:\n"
    return "".join(f"# {line}" for line in (advice, *example))
