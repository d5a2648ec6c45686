import pytest

from tests.support import memory


@pytest.fixture
def host(monkeypatch, tmp_path):
    """A MemoryHost, which every command then works on."""
    return memory.install(monkeypatch, tmp_path)


@pytest.fixture
def write_profile(host, tmp_path):
    def write(text, name="50-test.toml"):
        (tmp_path / "napictl.d" / name).write_text(text)

    return write
