"""Turning Unity's stream of reports, agent by agent, into joint steps of several arenas."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lightning_marl.adapters.simulator import Frame
from lightning_marl.adapters.unity.behaviours import AgentId, AgentReport, Array, Behaviour, Cast
from lightning_marl.errors import RunError

if TYPE_CHECKING:
    from lightning_marl.adapters.unity.player import Player

SURVEY_STEPS = 20  # the longest period of Unity's Decision Requester, so every agent that has one has asked by then


@dataclass
class _Seat:
    behaviour: Behaviour
    arena: int
    last: AgentReport
    alive: bool = True
    heard: bool = False
    reward: float = 0.0
    ending: AgentReport | None = None  # of its part in the arena's episode; the agent itself may have started again


def survey(engine: "Player", parameters: Mapping[str, float]) -> dict[Behaviour, int]:
    """The most agents of each behaviour that play at once, early in a scene."""
    roll, most = _Roll(engine, parameters), Counter[str]()
    roll.wait(lambda: bool(roll.counts), lambda: "no agent asked for a decision")
    for _ in range(SURVEY_STEPS):
        if not roll.counts:  # an empty scene may never send again
            break
        most |= roll.counts
        roll.hear(engine.step({}))
    return {engine.behaviours[name]: count for name, count in most.items()}


class Arenas:
    """The arenas of one scene, in lockstep. Agents are known by id, as their rows change from message to message.

    Attributes:
        resets: how many there have been.
    """

    def __init__(self, engine: "Player", cast: Cast) -> None:
        self.engine, self.cast, self.resets = engine, cast, 0
        self._seats: list[_Seat] = []
        self._seated: dict[AgentId, _Seat] = {}
        self._warned = False

    def reset(self, parameters: Mapping[str, float]) -> None:
        """Restart the whole scene, and deal each behaviour's ids to the arenas in consecutive blocks."""
        roll, wanted = _Roll(self.engine, parameters), self.cast.counts

        def mismatch() -> str:
            return f"a reset gave the agents {dict(roll.counts)}, but the scene began with {dict(wanted)}"

        roll.wait(lambda: roll.counts >= wanted, mismatch)
        if roll.counts != wanted:
            raise RunError(f"in Unity, {mismatch()}.")
        for seat in self.cast.seats:
            if (found := self.engine.behaviours[seat.name]) != seat:
                raise RunError(f"Unity now has {found}, but the scene began with {seat}.")
        # Agents that joined since the first reset have high ids, and sorting again would move them to other arenas.
        kept = {k: seat.last.agent for k, seat in enumerate(self._seats) if seat.last.agent in roll.requests}
        others = sorted(roll.requests.keys() - kept.values())
        queues = {name: iter([agent for agent in others if agent.behaviour == name]) for name in wanted}
        self._seats = [
            _Seat(behaviour, k // len(self.cast.seats), roll.requests[kept.get(k) or next(queues[behaviour.name])])
            for k, behaviour in enumerate(self.cast.seats * self.cast.arenas)
        ]
        self._seated = {seat.last.agent: seat for seat in self._seats}
        self.resets += 1

    def step(self, actions: Array) -> Frame:
        """Play `[arena, seat, ...]` until every living agent has asked again or ended. Rewards on the way add up."""
        chosen = list(zip(self._seats, (action for row in actions for action in row), strict=True))
        playing = [seat for seat in self._seats if seat.alive]
        for seat in self._seats:
            seat.heard, seat.reward = False, 0.0
        deadline = time.monotonic() + self.engine.timeout
        while True:
            late = time.monotonic() > deadline
            self._hear(self.engine.step({seat.last.agent: action for seat, action in chosen if seat.alive}))
            if not (silent := [seat.last.agent for seat in playing if not seat.heard]):
                break
            if late:
                raise RunError(
                    f"in Unity, agent {silent[0].number} of {silent[0].behaviour} neither asked for a decision nor "
                    f"ended within {self.engine.timeout:g} s. All agents must act at every step, not in turns."
                )
            if any(seat.alive and seat.heard for seat in playing):
                self._warn_of_rhythms()
        frame = self.view()
        frame.reward.flat[:] = [seat.reward for seat in self._seats]
        frame.terminated.flat[:] = [
            bool(seat.heard and seat.ending and not seat.ending.interrupted) for seat in self._seats
        ]
        frame.ended[:] = ~frame.present.any(1)
        return frame

    def resume_ended(self) -> bool:
        """Begin a new episode in each ended arena whose agents have all asked again. Returns whether anyone plays."""
        waiting = {seat.arena for seat in self._seats if seat.alive or seat.last.ended}
        for seat in self._seats:
            if seat.arena not in waiting:
                seat.alive, seat.ending = True, None
        return any(seat.alive for seat in self._seats)

    def view(self) -> Frame:
        """An agent that has ended shows its final observation."""
        frame = Frame.blank(self.cast.layout, self.cast.arenas)
        for place, seat in zip(np.ndindex(frame.present.shape), self._seats, strict=True):
            report, frame.present[place] = seat.ending or seat.last, seat.alive
            frame.observation[place][: len(report.observation)] = report.observation
            if report.legal is not None:
                frame.legal[place][: len(report.legal)] = report.legal
        return frame

    def _hear(self, reports: list[AgentReport]) -> None:
        # Known agents go first, so that no newcomer takes the seat of one that is starting again.
        known = [report for report in reports if report.agent in self._seated]
        new = [report for report in reports if report.agent not in self._seated and not report.ended]
        for report in known + sorted(new, key=lambda report: report.agent):
            seat = self._seated.get(report.agent) or self._take_seat(report)
            seat.last = report
            if seat.alive:
                seat.heard, seat.reward = True, seat.reward + report.reward
                if report.ended:
                    seat.alive, seat.ending = False, report

    def _take_seat(self, report: AgentReport) -> _Seat:
        """A vacant one: by preference in the newcomer's own group, and then in an arena that has ended."""
        agent, running = report.agent, {seat.arena for seat in self._seats if seat.alive}
        vacant = [seat for seat in self._seats if seat.last.ended and seat.behaviour.name == agent.behaviour]
        if not vacant:
            raise RunError(
                f"in Unity, agent {agent.number} of {agent.behaviour} joined with no seat vacant. "
                f"A scene cannot grow beyond the agents that it began with, {dict(self.cast.counts)}."
            )
        seat = min(vacant, key=lambda seat: (seat.last.group != report.group, seat.arena in running))
        del self._seated[seat.last.agent]
        self._seated[agent] = seat
        return seat

    def _warn_of_rhythms(self) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                "The agents in Unity do not all ask for decisions together. Those that ask early repeat their action, "
                "and the next one reaches them late. Give them all one Decision Period and Decision Step.",
                stacklevel=2,
            )


class _Roll:
    """Resets a scene, and keeps the latest request of each agent that is playing."""

    def __init__(self, engine: "Player", parameters: Mapping[str, float]) -> None:
        self.engine = engine
        self.requests: dict[AgentId, AgentReport] = {}
        self.hear(engine.reset(parameters))

    @property
    def counts(self) -> Counter[str]:
        return Counter(agent.behaviour for agent in self.requests)

    def hear(self, reports: list[AgentReport]) -> None:
        for report in reports:
            self.requests[report.agent] = report
            if report.ended:
                del self.requests[report.agent]

    def wait(self, ready: Callable[[], bool], problem: Callable[[], str]) -> None:
        deadline = time.monotonic() + self.engine.timeout
        while not ready():
            if time.monotonic() > deadline:
                raise RunError(f"in Unity, {problem()} (after {self.engine.timeout:g} s).")
            self.hear(self.engine.step({}))
