"""The part of the kinds' contract that depends on where a device holds a setting.

Each check takes a MemoryHost and one option with a value for it that eth1 doesn't have yet.
"""

import tempfile
from typing import NamedTuple

import pytest

from napictl.core.settings import Setting
from napictl.discover.survey import Survey
from napictl.registry import kind_of
from tests.support.running import napictl


class Sample(NamedTuple):
    setting: Setting
    value: str

    def set(self, *selection, expect=0):
        option = f"--{self.setting.name}"
        return napictl("set", "eth1", option, self.value, *selection, expect=expect)

    def set_somewhere(self, host):
        """On one queue only, if each has its own value."""
        before = self.held(host)
        self.set(*(("--queues", "1") if is_of_a_part(before) else ()))
        assert self.held(host) != before

    def held(self, host):
        """Its value on each ("rx", N) or ("tx", N), or on None for the whole device."""
        survey = Survey(host)
        places = survey.places(survey.select(["eth1"]).devices[0], self.setting.name)
        return {at.queue_type and (at.queue_type, at.queue): value for at, _, value in places}


def is_of_a_part(held):
    return None not in held


def shows_where_it_is_held(host, sample):
    sample.set_somewhere(host)
    [device] = napictl("show", "eth1", "--all", "--json").json["devices"]
    key, queues = sample.setting.json_key, device["queues"]
    napis = {napi["id"]: napi for napi in device["napis"]}
    holders = [
        (None, device),
        *(((queue["type"], queue["id"]), queue) for queue in queues),
        *((("rx", queue["id"]), napis[queue["napi"]]) for queue in queues if queue["type"] == "rx"),
    ]
    assert {where: item[key] for where, item in holders if key in item} == sample.held(host)
    assert (sample.setting.column or sample.setting.name) in napictl("show", "eth1", "--all").out


def survives_an_export(host, sample):
    sample.set_somewhere(host)
    tuned = sample.held(host)
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        print(napictl("export", "eth1").out, file=file, flush=True)
        napictl("undo")
        napictl("apply", file.name)
    assert sample.held(host) == tuned


def changes_only_what_is_selected(host, sample):
    before = sample.held(host)
    for selection in (("--queues", 1), ("--napi", host.nics["eth1"].napis[1]["id"])):
        if not is_of_a_part(before):
            assert "is for the whole device" in sample.set(*selection, expect=2).err
        elif (sample.setting.name, selection[0]) == ("ports", "--napi"):
            assert "needs a queue" in sample.set(*selection, expect=1).err
        else:
            sample.set(*selection)
            changed = {where for where, value in sample.held(host).items() - before.items()}
            assert [number for _, number in changed] == [1]
            napictl("undo")
        assert sample.held(host) == before


def is_refused_where_it_is_missing(host, sample):
    selections = [("--queues", "1")] if is_of_a_part(sample.held(host)) else []
    selections += [] if sample.setting.name == "ports" else [()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kind_of(sample.setting.name), "read", lambda *arguments: ())
        for selection in selections:
            cause = sample.set(*selection, expect=1).err
            assert any(word in cause for word in (sample.setting.name, "flow rules", "NAPI thread"))


CHECKS = (
    shows_where_it_is_held,
    survives_an_export,
    changes_only_what_is_selected,
    is_refused_where_it_is_missing,
)
