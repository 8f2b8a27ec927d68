import os

import pytest

from tests.training.faults.forks import Fork, hold_network


@pytest.fixture
def fork(tmp_path_factory):
    """Starts processes, and ends those that outlive the test."""
    logs, started = tmp_path_factory.mktemp("logs"), []

    def start(function, *arguments, environment=None, network=None):
        variables = {**os.environ, **{name: str(value) for name, value in (environment or {}).items()}}
        started.append(Fork(logs / f"{len(started)}.txt", function, arguments, variables, network))
        return started[-1]

    yield start
    for process in started:
        process.end()


@pytest.fixture
def network(fork):
    """A network with only loopback, as torchrun's store listens on every interface. Its ports are all free."""
    holder = fork(hold_network)
    holder.wait_until(lambda: holder.output)
    return holder.pid
