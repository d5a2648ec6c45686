"""An experiment's choice as a profile."""

from collections.abc import Sequence

from napictl.discover.survey import Survey
from napictl.presets import parse_preset
from napictl.render.profile import Keys, Section, describe_devices, key_lines, profile_text
from napictl.settings import EPOLL_SETTINGS, NAPI_SETTINGS, Setting
from napictl.tune.candidates import Scope, only
from napictl.tune.results import Candidate
from napictl.tune.saving import SIGNATURE


def choice_text(survey: Survey, scope: Scope, choice: Candidate, goal: str) -> str:
    keys, sections = _keys(choice, NAPI_SETTINGS), []
    for described in describe_devices(survey, scope.devices):
        if scope.queues is None:
            sections.append(profile_text([Section(described.match, keys, {}, [])]))
        else:
            block = _table("device.queue", {"ids": scope.queues.text, **keys})
            sections += [profile_text([Section(described.match, {}, {}, [])]), block]
    if scope.app:
        sections.append(_app(scope.app, _keys(choice, EPOLL_SETTINGS)))
    return "\n".join([f"{SIGNATURE} --goal {goal}.\n", *sections])


def _keys(choice: Candidate, settings: Sequence[Setting]) -> Keys:
    """The preset, and the values that --scale made differ from it."""
    usual = parse_preset(choice.preset).values
    scaled = {name: value for name, value in only(choice, settings).items() if value != usual[name]}
    return {"preset": choice.preset, **scaled}


def _app(key: str, keys: Keys) -> str:
    kind, _, name = key.partition(":")
    if kind == "unit":
        return _table("app", {"unit": name, **keys})
    example = _table("app", {"unit": "NAME.service", **keys}).splitlines(keepends=True)
    advice = "A profile cannot name a PID. Give the program's unit, and remove these marks:\n"
    return "".join(f"# {line}" for line in (advice, *example))


def _table(name: str, keys: Keys) -> str:
    return "".join(f"{line}\n" for line in (f"[[{name}]]", *key_lines(keys)))
