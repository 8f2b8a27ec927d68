"""Processes that each train a share of one run's seeds, and report, save and stop at the same steps."""

import pickle
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from lightning_marl.errors import Interrupted, RunError

T = TypeVar("T")
GIVING_UP = "giving up"
LOST = "a process that trained some of the seeds has ended, perhaps for want of memory."


class Lockstep:
    """One process's end of the talk. All must make the same calls in turn, until one gives up.

    Args:
        links: the leader's connection to each other process, or another's to the leader.
    """

    def __init__(self, links: Sequence[Connection] = (), leads: bool = True) -> None:
        self.links, self.leads, self._has_given_up = links, leads, False

    def gather(self, topic: str, value: T) -> list[T]:
        """The leader gets every process's value, its own first. The others get none, and do not wait."""
        if self.leads:
            return [value, *(self.receive(link, topic) for link in self.links)]
        self.send(self.links[0], topic, value)
        return []

    def greatest(self, value: int) -> int:
        values = self.gather("vote", value)
        if not self.leads:
            return int(self.receive(self.links[0], "vote"))
        for link in self.links:
            self.send(link, "vote", max(values))
        return max(values)

    def give_up(self, stop_signal: int, error: BaseException) -> None:
        """Have the others raise too. Afterwards they can still `gather` what they rescue."""
        self._has_given_up = True
        for link in self.links:
            self.send(link, GIVING_UP, (stop_signal, f"{type(error).__name__}: {error}"))

    def send(self, link: Connection, topic: str, value: object) -> None:
        try:  # `Connection.send` would move tensors to shared memory.
            link.send_bytes(pickle.dumps((topic, value)))
        except OSError:
            if not self._has_given_up:
                self.receive(link, "")  # This raises, with the reason if the other process gave one as it left.

    def receive(self, link: Connection, topic: str) -> Any:
        while True:
            try:
                found, value = pickle.loads(link.recv_bytes())
            except (EOFError, OSError) as error:
                raise RunError(LOST) from error
            if found == topic:
                return value
            if found == GIVING_UP and not self._has_given_up:
                raise Interrupted(value[0], Path()) if value[0] else RunError(value[1])
