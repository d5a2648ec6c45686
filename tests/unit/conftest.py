import pytest

from tests.support import memory
from tests.support.memory_traffic import TrafficHost


@pytest.fixture(autouse=True)
def own_journal(monkeypatch, tmp_path_factory):
    """No unit test reads or makes this machine's journal, even one that forgets `host`."""
    monkeypatch.setattr(
        "napictl.state.folder.FOLDER", tmp_path_factory.getbasetemp() / "no/journal"
    )


@pytest.fixture
def host(monkeypatch, tmp_path):
    """A MemoryHost, which every command then works on."""
    return memory.install(monkeypatch, tmp_path)


@pytest.fixture
def busy_host(monkeypatch, tmp_path):
    """A TrafficHost, on which sleeping takes no time. A module names it `host` to use it."""
    memory.Clock(monkeypatch)
    return memory.install(monkeypatch, tmp_path, TrafficHost())


@pytest.fixture
def write_profile(host, tmp_path):
    def write(text, name="50-test.toml"):
        (tmp_path / "napictl.d" / name).write_text(text)

    return write
