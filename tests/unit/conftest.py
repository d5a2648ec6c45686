import pytest

from tests.support import memory
from tests.support.memory_traffic import TrafficHost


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
