"""Kinds and drivers that exist only for one test."""

import importlib
from contextlib import contextmanager

import pytest

from napictl import registry
from napictl.cli import set as set_verb
from napictl.profile import load
from tests.support.memory_server import ServerHost


@contextmanager
def registered(kind):
    """As if the kind were in KINDS. Options and profile keys are fixed on import, so reload."""
    registry.KINDS.append(kind)
    try:
        with pytest.MonkeyPatch.context() as patch:
            for setting in kind.settings:
                patch.setitem(registry._BY_NAME, setting.name, (kind, setting))
            for module in (set_verb, load):
                importlib.reload(module)
            yield kind
    finally:
        registry.KINDS.remove(kind)
        for module in (set_verb, load):
            importlib.reload(module)


def with_driver(host, name, driver):
    """Bind one of a MemoryHost's NICs to another driver."""
    host._symlinks[f"{host.nics[name].path.rsplit('/', 2)[0]}/driver"] = f"../drivers/{driver}"


class RateHost(ServerHost):
    """eth1's TX queues have a tx_maxrate, and eth0's don't."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        nic = self.nics["eth1"]
        self.rate_files = [f"{nic.path}/queues/tx-{n}/tx_maxrate" for n in range(len(nic.napis))]
        for path in self.rate_files:
            self.put(path, 0)

    def rates(self):
        return [self.read_int(path) for path in self.rate_files[: self.nics["eth1"].count]]

    def values(self):
        return super().values() | {"rates": self.rates()}
