"""Fixtures for the tests that reach into other processes."""

import pytest

from tests.support.programs import IN_CLIENT, Puppet, add_client_link


@pytest.fixture
def puppets(namespaces):
    """Starts a Puppet, behind the given command."""
    running = []

    def start(*prefix):
        running.append(Puppet(*prefix))
        return running[-1]

    yield start
    for puppet in running:
        puppet.close()


@pytest.fixture
def puppet(puppets):
    return puppets()


@pytest.fixture
def client(puppets, request):
    """A Puppet beyond v0, which has one queue unless the fixture's parameter gives more."""
    add_client_link(getattr(request, "param", 1))
    return puppets(*IN_CLIENT)
